// SPDX-License-Identifier: MIT
#include "stats/losses.h"
#include "util/util.h"

struct memo {
	uint64_t time, estimated, bytes, count;
	uint64_t start_inverted; /* so that, like .end, it is a maximum that can begin at 0 */
	uint64_t end;
};

static int add_span(struct listener *listener, const struct span *span)
{
	struct memo *memo = listener_memo(listener, span->who);
	uint64_t time = span->end - span->start;

	memo->time += time;
	memo->estimated += span->estimated ? time : 0;
	memo->bytes += span->bytes;
	memo->count++;
	memo->start_inverted = max_u64(memo->start_inverted, ~span->start);
	memo->end = max_u64(memo->end, span->end);
	return 0;
}

static int collect(struct listener *listener, const struct identity *who, void *sums)
{
	struct losses *losses = container_of(listener, struct losses, listener);
	struct loss *loss = &losses->by_cause[who->cause];
	const struct memo *memo = sums;
	uint64_t start = ~memo->start_inverted;

	if (!memo->count)
		return 0;
	losses->total += memo->time;
	losses->estimated += memo->estimated;
	losses->bytes += memo->bytes;
	losses->start = losses->any ? min_u64(losses->start, start) : start;
	losses->end = max_u64(losses->end, memo->end);
	losses->any = true;
	if (who->where == WHERE_UNKNOWN) {
		losses->unattributed += memo->time;
		loss->time += memo->time;
		loss->bytes += memo->bytes;
		loss->count += memo->count;
	}
	return 0;
}

void losses_init(struct losses *losses)
{
	*losses = (struct losses){
		.listener = { add_span, .collect = collect, .memo_bytes = sizeof(struct memo),
			      .sums = true },
	};
}

void losses_restart(struct losses *losses)
{
	*losses = (struct losses){ .listener = losses->listener };
}
