// SPDX-License-Identifier: MIT
#include "stats/overview.h"
#include "util/util.h"

static int find_actor(struct overview *overview, const struct identity *who, uint64_t *ret)
{
	const struct row *row;

	if (who->where == WHERE_UNKNOWN) {
		*ret = ACTOR_FIRST_CAUSE + who->cause;
		return 0;
	}
	row = totals_get_row(&overview->totals, who);
	if (!row)
		return -ENOMEM;
	*ret = ACTOR_FIRST_ROW + row->number;
	return 0;
}

static int take_span(struct listener *listener, const struct span *span)
{
	struct overview *overview = container_of(listener, struct overview, listener);
	uint64_t *actor = listener_memo(listener, span->who);
	int err = *actor ? 0 : find_actor(overview, span->who, actor);

	return err ?: strips_add(&overview->cpus, span->cpu, span->start, span->end, *actor);
}

void overview_init(struct overview *overview)
{
	memset(overview, 0, sizeof(*overview));
	overview->listener.span = take_span;
	overview->listener.memo_bytes = sizeof(uint64_t);
	strips_init(&overview->cpus, OVERVIEW_SEGMENTS);
	totals_init(&overview->totals, BY_LEAF);
}

int overview_finish(struct overview *overview)
{
	return strips_shrink(&overview->cpus, OVERVIEW_SEGMENTS);
}

void overview_done(struct overview *overview)
{
	strips_done(&overview->cpus);
	totals_done(&overview->totals);
}
