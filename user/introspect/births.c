// SPDX-License-Identifier: MIT
#include "introspect/births.h"

#include "util/util.h"

/* One call changes at most this many births. Stopping early only leaves their times less exact. */
#define MAX_STEP 256

/* A sample's time is taken a little before its counter. */
#define MAX_READ_NS NSEC_PER_MSEC

static struct birth *birth_of(const struct births *births, uint64_t id)
{
	return (struct birth *)&births->ring[id % KEPT_BIRTHS];
}

static void advance(struct births *births, uint64_t counter, uint64_t to)
{
	if (!births->newest || counter - births->newest > MAX_STEP) {
		births->floor = births->newest = counter;
		births->floor_time = to;
	}
	while (births->newest < counter) {
		struct birth *birth = birth_of(births, ++births->newest);

		if (births->newest - births->floor > KEPT_BIRTHS) {
			births->floor++;
			births->floor_time = max_u64(births->floor_time, birth->by);
		}
		birth->after = births->newest_time;
		birth->by = to;
	}
}

void births_count(struct births *births, uint64_t counter, uint64_t from, uint64_t to)
{
	if (counter > births->newest)
		advance(births, counter, to);
	if (counter && counter < births->newest &&
	    from > births_born_by(births, counter + 1) + MAX_READ_NS)
		births->went_back = true;
	if (!counter || counter < births->floor)
		return;
	births->newest_time = max_u64(births->newest_time, from);

	for (uint64_t id = counter; id > births->floor && counter - id < MAX_STEP; id--) {
		if (id < counter && birth_of(births, id)->by <= to)
			break;
		birth_of(births, id)->by = min_u64(birth_of(births, id)->by, to);
	}
	for (uint64_t id = counter; id < births->newest && id - counter < MAX_STEP; id++) {
		if (birth_of(births, id + 1)->after >= from)
			break;
		birth_of(births, id + 1)->after = from;
	}
}

void births_set_root(struct births *births, uint64_t id, uint64_t root)
{
	/* The space may have been seen before the counter was. */
	if (id > births->floor && id - births->floor <= KEPT_BIRTHS + MAX_STEP) {
		birth_of(births, id)->root = root;
		birth_of(births, id)->root_of = id;
	}
}

uint64_t births_born_by(const struct births *births, uint64_t id)
{
	if (id > births->newest)
		return UINT64_MAX;
	return id <= births->floor ? births->floor_time : birth_of(births, id)->by;
}

uint64_t births_untaken_until(const struct births *births, uint64_t root, uint64_t *checked)
{
	if (*checked < births->floor || *checked > births->newest)
		return 0;
	for (; *checked < births->newest; ++*checked) {
		const struct birth *next = birth_of(births, *checked + 1);

		if (next->root_of != *checked + 1 || next->root == root)
			return next->after;
	}
	return births->newest_time;
}
