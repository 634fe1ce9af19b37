// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "stats/stall_holders.h"
#include "util/util.h"

/* Where there are too many holders, this many of the longest stay apart. */
#define KEPT_APART (STALL_HOLDERS / 2)

/* The holders, longest first, and the group of each. */
struct ranking {
	struct holder **holders;
	struct identity *groups;
	size_t count;
};

/* Returns the first @apart as they are and the others joined, longest first; or NULL. */
static struct holder **join(const struct ranking *ranking, size_t apart, struct map *joined,
			    size_t *ret_count)
{
	for (size_t i = 0; i < ranking->count; i++) {
		const struct holder *holder = ranking->holders[i];

		if (holders_add(joined, i < apart ? holder->who : &ranking->groups[i], holder->time,
				holder->named_at))
			return NULL;
	}
	return holders_sorted(joined, ret_count);
}

/* A build in a neighbour is hundreds of processes, of which none alone outweighs a bystander. */
static int choose_culprit(struct stall *stall, const struct ranking *ranking)
{
	struct map joined = holders_new();
	size_t count, first = 0;
	struct holder **groups = join(ranking, 0, &joined, &count);

	if (groups) {
		const struct holder *chief = groups[0];

		while (!holders_are_same(&ranking->groups[first], chief->who))
			first++;
		if (2 * ranking->holders[first]->time >= chief->time)
			chief = ranking->holders[first];
		stall->culprit = (struct stall_holder){ *chief->who, chief->time };
	}
	map_clear(&joined);
	free(groups);
	return stall->culprit.time ? 0 : -ENOMEM;
}

static int list_holders(struct stall *stall, const struct ranking *ranking)
{
	struct stall_holder *rest = &stall->holders[STALL_HOLDERS - 1];
	size_t apart = ranking->count > STALL_HOLDERS ? KEPT_APART : STALL_HOLDERS, count = 0;
	struct map joined = holders_new();
	struct holder **list = join(ranking, apart, &joined, &count);

	for (size_t i = 0; list && i < count; i++) {
		if (i < STALL_HOLDERS)
			stall->holders[stall->holder_count++] =
				(struct stall_holder){ *list[i]->who, list[i]->time };
		else
			*rest = (struct stall_holder){ unknown_holder, rest->time + list[i]->time };
	}
	map_clear(&joined);
	free(list);
	return stall->holder_count ? 0 : -ENOMEM;
}

int stall_set_holders(struct stall *stall, struct map *holders)
{
	struct ranking ranking = {};
	int err = holders_complete(holders, stall->steal - stall->throttled);

	if (err || !map_count(holders))
		return err;
	ranking.holders = holders_sorted(holders, &ranking.count);
	ranking.groups = calloc(map_count(holders), sizeof(*ranking.groups));
	err = ranking.holders && ranking.groups ? 0 : -ENOMEM;
	for (size_t i = 0; i < ranking.count && !err; i++)
		ranking.groups[i] = holder_group_of(ranking.holders[i]->who);
	if (!err)
		err = choose_culprit(stall, &ranking);
	if (!err)
		err = list_holders(stall, &ranking);
	free(ranking.holders);
	free(ranking.groups);
	return err;
}
