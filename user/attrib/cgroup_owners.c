// SPDX-License-Identifier: MIT
/* Follows what the kernel's ids of cgroups stand for, and which thread is in which. */
#include <errno.h>

#include "attrib/owner_tables.h"
#include "record/sink.h"

struct cgroup_id {
	uint64_t dump; /* the latest that has named it */
	uint32_t number;
	uint32_t level;
};

struct placement {
	int32_t pid;
	uint32_t cgroup;
};

uint32_t owners_cgroup(const struct owners *owners, struct viewpoint *view, uint64_t id)
{
	const struct cgroup_id *known = id ? table_find(&owners->cgroup_ids, view, &id) : NULL;

	return known ? known->number : 0;
}

uint32_t owners_cgroup_of_thread(const struct owners *owners, int32_t tid)
{
	const struct placement *place = map_find(&owners->placements, &tid);

	return place ? place->cgroup : 0;
}

/* A cgroup that a whole dump has not named had no thread. It is named again if it gets one. */
static int begin_dump(struct owners *owners, uint64_t dump)
{
	struct cgroup_id *known;

	map_for_each(&owners->cgroup_ids.latest, known) {
		if (known->dump >= owners->cgroup_dump)
			continue;
		cgroups_put(owners->cgroups, known->number);
		if (table_remove(owners, &owners->cgroup_ids, known))
			return -ENOMEM;
	}
	owners->cgroup_dump = dump;
	return 0;
}

static int learn_cgroup(struct owners *owners, const struct ptwho_cgroup *news)
{
	struct cgroup_id *known, parent = {};
	uint32_t number;

	if (news->dump > owners->cgroup_dump && begin_dump(owners, news->dump))
		return -ENOMEM;
	known = map_find(&owners->cgroup_ids.latest, &news->id);
	if (known) {
		known->dump = owners->cgroup_dump;
		return 0;
	}
	/* Without the record of its parent, its path is not known. */
	known = news->parent ? map_find(&owners->cgroup_ids.latest, &news->parent) : &parent;
	if (!known || known->level == PTWHO_MAX_CGROUP_LEVELS)
		return 0;
	parent = *known;
	number = cgroups_get(owners->cgroups, parent.number, news->name, sizeof(news->name));
	known = number ? table_edit(owners, &owners->cgroup_ids, &news->id) : NULL;
	if (!known)
		return -ENOMEM;
	*known = (struct cgroup_id){ owners->cgroup_dump, number, parent.level + 1 };
	return 0;
}

static int place(struct owners *owners, const struct ptwho_thread *thread, uint64_t cgroup)
{
	struct placement *place;

	if (!cgroup || !thread->tid)
		return 0;
	place = map_get(&owners->placements, &thread->tid);
	if (!place)
		return -ENOMEM;
	*place = (struct placement){ thread->pid, owners_cgroup(owners, NULL, cgroup) };
	return 0;
}

static void take_move(struct owners *owners, const struct ptwho_cgroup_move *move)
{
	struct placement *place;

	map_for_each(&owners->placements, place) {
		if (move_includes(move, place->pid,
				  *(const int32_t *)map_key(&owners->placements, place)))
			place->cgroup = owners_cgroup(owners, NULL, move->cgroup);
	}
}

static int follow_threads(struct owners *owners, const struct ptwho_record *record,
			  const void *payload)
{
	struct placement *dead;
	union {
		struct ptwho_placed_thread placed;
		struct ptwho_switch change;
		struct ptwho_cgroup_move move;
	} body;

	record_read(&body, sizeof(body), record, payload);
	switch (record->type) {
	case PTWHO_RECORD_THREAD:
	case PTWHO_RECORD_FORK:
		return place(owners, &body.placed.thread, body.placed.cgroup);
	case PTWHO_RECORD_SWITCH:
		dead = map_find(&owners->placements, &record->tid);
		if (dead && body.change.leave == PTWHO_LEAVE_DEAD)
			map_remove(&owners->placements, dead);
		return place(owners, &body.change.next, body.change.cgroup);
	case PTWHO_RECORD_CGROUP_MOVE:
		take_move(owners, &body.move);
		return 0;
	default:
		return 0;
	}
}

int cgroup_owners_put(struct owners *owners, const struct ptwho_record *record, const void *payload)
{
	struct ptwho_cgroup cgroup;

	if (record->type != PTWHO_RECORD_CGROUP)
		return owners->places_threads ? follow_threads(owners, record, payload) : 0;
	record_read(&cgroup, sizeof(cgroup), record, payload);
	return learn_cgroup(owners, &cgroup);
}

void cgroup_owners_init(struct owners *owners, struct cgroups *cgroups)
{
	owners->cgroups = cgroups;
	table_init(&owners->cgroup_ids, sizeof(uint64_t), sizeof(struct cgroup_id));
	owners->placements = MAP_OF(int32_t, struct placement);
}

void cgroup_owners_clear(struct owners *owners)
{
	const struct cgroup_id *known;

	map_for_each(&owners->cgroup_ids.latest, known)
		cgroups_put(owners->cgroups, known->number);
	map_clear(&owners->cgroup_ids.latest);
	map_clear(&owners->placements);
	owners->cgroup_dump = 0;
}
