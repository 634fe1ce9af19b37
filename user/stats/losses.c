// SPDX-License-Identifier: MIT
#include "stats/losses.h"
#include "util/util.h"

static int add_span(struct listener *listener, const struct span *span)
{
	struct losses *losses = container_of(listener, struct losses, listener);
	struct loss *loss = &losses->by_cause[span->who->cause];
	uint64_t time = span->end - span->start;

	losses->total += time;
	losses->estimated += span->estimated ? time : 0;
	losses->bytes += span->bytes;
	losses->start = losses->any ? min_u64(losses->start, span->start) : span->start;
	losses->end = max_u64(losses->end, span->end);
	losses->any = true;
	if (span->who->where == WHERE_UNKNOWN) {
		losses->unattributed += time;
		loss->time += time;
		loss->bytes += span->bytes;
		loss->count++;
	}
	return 0;
}

/* Nothing in a run is lost, so it counts as one span. */
static int add_run(struct listener *listener, const struct span_run *run)
{
	const struct step *first = run->steps, *last = first + run->count;

	return add_span(listener, &(struct span){ .who = run_identity(run, 0),
						  .start = first->time,
						  .end = last->time,
						  .bytes = last->offset - first->offset,
						  .estimated = run->estimated });
}

void losses_init(struct losses *losses)
{
	*losses = (struct losses){ .listener.span = add_span, .listener.run = add_run };
}
