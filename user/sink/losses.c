// SPDX-License-Identifier: MIT
#include "sink/losses.h"
#include "util/util.h"

static int add_span(struct listener *listener, const struct span *span)
{
	struct losses *losses = container_of(listener, struct losses, listener);
	uint64_t time = span->end - span->start;

	losses->total += time;
	losses->estimated += span->estimated ? time : 0;
	losses->bytes += span->bytes;
	losses->start = losses->spans++ ? min_u64(losses->start, span->start) : span->start;
	losses->end = max_u64(losses->end, span->end);

	if (unlikely(span->who->where == WHERE_UNKNOWN)) {
		struct loss *loss = &losses->by_cause[span->who->cause];

		losses->unattributed += time;
		loss->time += time;
		loss->bytes += span->bytes;
		loss->count++;
	}
	return 0;
}

void losses_init(struct losses *losses)
{
	*losses = (struct losses){ .listener.span = add_span };
}
