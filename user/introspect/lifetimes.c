// SPDX-License-Identifier: MIT
#include "introspect/lifetimes.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "guest/names.h"
#include "util/util.h"

/* A space that has lost its name is kept this long, in case it is seen again. */
#define KEEP_NS NSEC_PER_SEC

/* A vCPU's time in its guest, from an entry to the next exit. */
struct run {
	uint64_t entered, exited;
	uint32_t cpu;
};

struct space {
	struct ptwho_guest_space name; /* its pid is -1 until its process is known */
	uint64_t named_at;	       /* when .name was last seen to be so */
	uint64_t renamed_at;	       /* when it changed after it was published, or 0 */
	uint64_t checked;	       /* no space up to this id can have taken its root */
	uint64_t end;		       /* the first time at which it is not certain */
	struct run first_run;	       /* ends in its first sample */
	struct run last_run;	       /* follows its last sample */
	/* If a stay has been published: the time of its end record, and until when the stay may
	 * last. */
	uint64_t promised_end, stays_until;
	uint64_t left_at; /* by when an exec had moved its process to another space, or 0 */
	bool is_published;
};

void lifetimes_init(struct lifetimes *lifetimes, bool pti)
{
	memset(lifetimes, 0, sizeof(*lifetimes));
	lifetimes->pti = pti;
	lifetimes->spaces = MAP_OF(uint64_t, struct space);
	lifetimes->newest = MAP_OF(int32_t, uint64_t);
}

void lifetimes_done(struct lifetimes *lifetimes)
{
	map_clear(&lifetimes->spaces);
	map_clear(&lifetimes->newest);
	free(lifetimes->findings.list);
}

static struct space *find_space(const struct lifetimes *lifetimes, const struct ptwho_space *seen)
{
	struct space *space = map_find(&lifetimes->spaces, &seen->id);

	return space && space->name.space.root == seen->root ? space : NULL;
}

bool lifetimes_know(const struct lifetimes *lifetimes, const struct ptwho_space *seen)
{
	const struct space *space = find_space(lifetimes, seen);

	return space && space->name.pid >= 0;
}

static struct space *get_space(struct lifetimes *lifetimes, const struct ptwho_space *seen)
{
	struct space *space;

	if (!seen->id || !seen->root || seen->root & ~GUEST_ROOT_BITS)
		return NULL;
	if (map_find(&lifetimes->spaces, &seen->id))
		return find_space(lifetimes, seen);
	births_set_root(&lifetimes->births, seen->id, seen->root);
	if (map_count(&lifetimes->spaces) >= GUEST_MAX_SPACES)
		return NULL;
	space = map_get(&lifetimes->spaces, &seen->id);
	if (space)
		space->name = (struct ptwho_guest_space){
			.space = *seen,
			.user_root = lifetimes->pti ? seen->root + PTI_USER_HALF : 0,
			.pid = -1,
		};
	return space;
}

/*
 * The first process that is seen to own a space keeps it. Its name is the latest, since an exec
 * changes the space first and the name afterwards.
 */
static void take_name(struct space *space, const struct guest_sample *sample)
{
	struct ptwho_guest_space *name = &space->name;

	if (!(sample->flags & SAMPLE_OWNS_MM) || sample->pid < 0 ||
	    sample->time < space->named_at || (name->pid >= 0 && name->pid != sample->pid))
		return;
	if (space->is_published && !space->renamed_at &&
	    strncmp(name->comm, sample->comm, sizeof(name->comm)) != 0)
		space->renamed_at = sample->time;
	name->pid = sample->pid;
	name->process_born = sample->born;
	/* What follows the name's end is other memory of the guest, which is not ours to keep. */
	memset(name->comm, 0, sizeof(name->comm));
	memcpy(name->comm, sample->comm, strnlen(sample->comm, sizeof(name->comm) - 1));
	space->named_at = sample->time;
}

/* An idle vCPU may keep the space that an exec left, and would show up under the old name. */
static void note_exec(struct lifetimes *lifetimes, const struct space *space, uint64_t time)
{
	uint64_t *newest = map_get(&lifetimes->newest, &space->name.pid);
	struct space *old;

	if (!newest || *newest > space->name.space.id)
		return;
	old = map_find(&lifetimes->spaces, newest);
	if (old && old != space)
		old->left_at = time;
	*newest = space->name.space.id;
}

static void remove_space(struct lifetimes *lifetimes, struct space *space)
{
	uint64_t *newest = map_find(&lifetimes->newest, &space->name.pid);

	if (newest && *newest == space->name.space.id)
		map_remove(&lifetimes->newest, newest);
	map_remove(&lifetimes->spaces, space);
}

static struct space *see(struct lifetimes *lifetimes, const struct guest_sample *sample,
			 uint64_t time)
{
	struct space *space = get_space(lifetimes, &sample->space);
	bool was_named = space && space->name.pid >= 0;

	if (!space)
		return NULL;
	space->end = max_u64(space->end, time + 1);
	space->checked = max_u64(space->checked, max_u64(sample->last_mm_id, sample->space.id));
	take_name(space, sample);
	if (!was_named && space->name.pid >= 0)
		note_exec(lifetimes, space, time);
	return space;
}

void lifetimes_see(struct lifetimes *lifetimes, const struct guest_sample *sighting)
{
	see(lifetimes, sighting, sighting->time);
}

void lifetimes_sample(struct lifetimes *lifetimes, const struct guest_sample *sample)
{
	struct guest_sample *last = &lifetimes->last[sample->vcpu % MAX_SAMPLED_VCPUS];
	const struct run run = { sample->entered, sample->time, sample->cpu };
	struct space *space;

	if (sample->flags & SAMPLE_NEWEST) {
		lifetimes_see(lifetimes, sample);
		return;
	}
	if (sample_follows(sample, last)) {
		births_count(&lifetimes->births, last->last_mm_id, sample->previous,
			     sample->previous);
		space = see(lifetimes, last, sample->previous);
		if (space && run.exited > space->last_run.exited)
			space->last_run = run;
	}
	*last = *sample;
	births_count(&lifetimes->births, sample->last_mm_id, sample->time, sample->time);
	space = see(lifetimes, sample, sample->time);
	if (space && (!space->first_run.exited || run.exited < space->first_run.exited))
		space->first_run = run;
}

static int add(struct lifetimes *lifetimes, uint16_t type, uint64_t time,
	       const struct ptwho_guest_stay *payload)
{
	struct finding *finding = findings_add(&lifetimes->findings, type, time);

	if (finding)
		finding->stay = *payload;
	return finding ? 0 : -ENOMEM;
}

static int add_name(struct lifetimes *lifetimes, uint16_t type, uint64_t time,
		    const struct space *space)
{
	return add(lifetimes, type, time, &(struct ptwho_guest_stay){ space->name });
}

static bool is_due(const struct lifetimes *lifetimes, uint64_t time, uint64_t until)
{
	return time > lifetimes->published && time <= until;
}

static int publish_start(struct lifetimes *lifetimes, struct space *space, uint64_t until)
{
	uint64_t start = births_born_by(&lifetimes->births, space->name.space.id);
	const struct run *run = &space->first_run;

	/* The stay gives way just before the plain record, whose name its end would undo. */
	if (is_due(lifetimes, run->entered, until) && run->entered + 1 < start &&
	    add(lifetimes, PTWHO_RECORD_GUEST_STAY, run->entered,
		&(struct ptwho_guest_stay){ space->name, run->exited, run->entered,
					    min_u64(start, run->exited) - 1, run->cpu,
					    PTWHO_STAY_AT_EXIT }))
		return -ENOMEM;

	start = max_u64(start, max_u64(lifetimes->published, space->stays_until) + 1);
	if (start > until || start >= space->end)
		return 0;
	space->is_published = true;
	space->renamed_at = 0;
	return add_name(lifetimes, PTWHO_RECORD_GUEST_SPACE, start, space);
}

static int publish_rename(struct lifetimes *lifetimes, struct space *space, uint64_t end,
			  uint64_t until)
{
	uint64_t time = max_u64(space->renamed_at, lifetimes->published + 1);

	if (!space->renamed_at || time > until || time >= end)
		return 0;
	space->renamed_at = 0;
	return add_name(lifetimes, PTWHO_RECORD_GUEST_SPACE, time, space);
}

static int publish_end(struct lifetimes *lifetimes, struct space *space, uint64_t until)
{
	const struct run *run = &space->last_run;
	uint64_t end;

	if (is_due(lifetimes, run->entered, until) && space->end < run->exited &&
	    !space->promised_end && !space->left_at) {
		space->promised_end = space->is_published ? space->end : 0;
		space->stays_until = run->exited;
		if (add(lifetimes, PTWHO_RECORD_GUEST_STAY, run->entered,
			&(struct ptwho_guest_stay){ space->name, run->exited, space->end + 1,
						    run->exited, run->cpu }))
			return -ENOMEM;
	}
	if (!space->is_published)
		return 0;
	end = space->promised_end ?: space->end;
	if (publish_rename(lifetimes, space, end, until))
		return -ENOMEM;
	if (end > until)
		return 0;
	space->is_published = false;
	space->promised_end = 0;
	return add_name(lifetimes, PTWHO_RECORD_GUEST_SPACE_END,
			max_u64(end, lifetimes->published + 1), space);
}

int lifetimes_publish(struct lifetimes *lifetimes, uint64_t until)
{
	struct space *space;

	if (until <= lifetimes->published)
		return 0;
	map_for_each(&lifetimes->spaces, space) {
		uint64_t untaken = births_untaken_until(&lifetimes->births, space->name.space.root,
							&space->checked);

		space->end = max_u64(space->end, untaken + 1);
		if (space->left_at)
			space->end = min_u64(space->end, space->left_at);
		if (space->name.pid >= 0 &&
		    ((!space->is_published && publish_start(lifetimes, space, until)) ||
		     publish_end(lifetimes, space, until)))
			return -ENOMEM;
		if (!space->is_published && space->end + KEEP_NS < until)
			remove_space(lifetimes, space);
	}
	lifetimes->published = until;
	return 0;
}
