// SPDX-License-Identifier: MIT
#include "sink/losses.h"
#include "util/util.h"

static void add_loss(struct losses *losses, const struct span *span)
{
	struct loss *loss = &losses->by_cause[span->who->cause];

	losses->unattributed += span->end - span->start;
	loss->time += span->end - span->start;
	loss->bytes += span->bytes;
	loss->count++;
}

static int add_spans(struct listener *listener, const struct span *spans, size_t count)
{
	struct losses *losses = container_of(listener, struct losses, listener);
	uint64_t estimated = 0, bytes = 0;

	if (!count)
		return 0;
	for (const struct span *span = spans; span < spans + count; span++) {
		estimated += (span->end - span->start) * span->estimated;
		bytes += span->bytes;
		if (unlikely(span->who->where == WHERE_UNKNOWN))
			add_loss(losses, span);
	}

	losses->total += spans[count - 1].end - spans->start;
	losses->estimated += estimated;
	losses->bytes += bytes;
	losses->start = losses->spans ? min_u64(losses->start, spans->start) : spans->start;
	losses->end = max_u64(losses->end, spans[count - 1].end);
	losses->spans += count;
	return 0;
}

void losses_init(struct losses *losses)
{
	*losses = (struct losses){ .listener.spans = add_spans };
}
