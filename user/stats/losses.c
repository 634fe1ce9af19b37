// SPDX-License-Identifier: MIT
#include "stats/losses.h"
#include "util/util.h"

struct memo {
	struct loss loss; /* if the identity is unknown */
	/* Of any identity's spans: a row of them goes to the memo of its first. */
	uint64_t total, estimated, bytes;
	uint64_t start_inverted; /* so that, like .end, it is a maximum that can begin at 0 */
	uint64_t end;
};

static int add_spans(struct listener *listener, const struct span *spans, size_t count)
{
	struct memo *memo = listener_memo(listener, spans->who);
	uint64_t total = 0, estimated = 0, bytes = 0;

	for (const struct span *span = spans; span < spans + count; span++) {
		uint64_t time = span->end - span->start;

		total += time;
		estimated += span->estimated ? time : 0;
		bytes += span->bytes;
		if (unlikely(span->who->where == WHERE_UNKNOWN)) {
			struct memo *own = listener_memo(listener, span->who);

			own->loss.time += time;
			own->loss.bytes += span->bytes;
			own->loss.count++;
		}
	}
	memo->total += total;
	memo->estimated += estimated;
	memo->bytes += bytes;
	memo->start_inverted = max_u64(memo->start_inverted, ~spans->start);
	memo->end = max_u64(memo->end, spans[count - 1].end);
	return 0;
}

static int collect(struct listener *listener, const struct identity *who, void *sums)
{
	struct losses *losses = container_of(listener, struct losses, listener);
	struct loss *loss = &losses->by_cause[who->cause];
	const struct memo *memo = sums;
	uint64_t start = ~memo->start_inverted;

	losses->unattributed += memo->loss.time;
	loss->time += memo->loss.time;
	loss->bytes += memo->loss.bytes;
	loss->count += memo->loss.count;
	if (!memo->start_inverted && !memo->end)
		return 0;
	losses->total += memo->total;
	losses->estimated += memo->estimated;
	losses->bytes += memo->bytes;
	losses->start = losses->any ? min_u64(losses->start, start) : start;
	losses->end = max_u64(losses->end, memo->end);
	losses->any = true;
	return 0;
}

void losses_init(struct losses *losses)
{
	*losses = (struct losses){
		.listener = { .spans = add_spans,
			      .collect = collect,
			      .memo_bytes = sizeof(struct memo),
			      .sums = true },
	};
}

void losses_restart(struct losses *losses)
{
	*losses = (struct losses){ .listener = losses->listener };
}
