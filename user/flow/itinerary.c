// SPDX-License-Identifier: MIT
#include "flow/itinerary.h"

#include <stdlib.h>
#include <unistd.h>

#include "util/io.h"
#include "util/util.h"

static struct lane *get_lane(struct itinerary *itinerary, uint32_t cpu)
{
	struct lane *lane = map_get(&itinerary->lanes, &cpu);

	if (lane)
		lane->cpu = cpu;
	return lane;
}

static bool is_idle(const struct itinerary *itinerary)
{
	return itinerary->optional && !itinerary->has_branches;
}

/* As a key, it must have no stray bytes in its padding or after its strings. */
static void reduce_identity(struct identity *to, const struct identity *who)
{
	memset(to, 0, sizeof(*to));
	to->where = who->where;
	to->cause = who->cause;
	to->flags = who->flags & ~IDENTITY_LAZY;
	to->cr3 = who->flags & IDENTITY_LAZY ? NO_ADDRESS : who->cr3;
	to->vmcs = who->vmcs;
	to->space_id = who->flags & IDENTITY_LAZY ? 0 : who->space_id;
	to->vm_id = who->vm_id;
	to->process_born = who->process_born;
	to->thread_born = who->thread_born;
	to->pid = who->pid;
	to->tid = who->tid;
	to->vm_pid = who->vm_pid;
	to->vcpu = who->vcpu;
	memcpy(to->comm, who->comm, strlen(who->comm));
	memcpy(to->process_comm, who->process_comm, strlen(who->process_comm));
	memcpy(to->vm, who->vm, strlen(who->vm));
}

/*
 * A kernel thread runs no user code. But where the trace's times are estimates, the code that ran
 * just before or after it can be dated within its stint. That code is in the root that it borrows.
 */
static const struct owner *space_owner_of(struct lane *lane, const struct span *span,
					  const struct owner *owner)
{
	if (!(span->who->flags & IDENTITY_LAZY))
		lane->lender = owner;
	return lane->lender && lane->lender->who.cr3 == span->who->cr3 ? lane->lender : owner;
}

static bool goes_on(const struct lane *lane, const struct stint *stint)
{
	const struct stint *last;

	if (stint->unseen || !lane->stints.count)
		return false;
	last = &lane->stints.at[lane->stints.count - 1];
	return last->owner == stint->owner && last->space_owner == stint->space_owner;
}

static int take_span(struct listener *listener, const struct span *span)
{
	struct itinerary *itinerary = container_of(listener, struct itinerary, listener);
	struct lane *lane = get_lane(itinerary, span->cpu);
	struct stint stint = { span->start };
	struct identity key;
	void *unseen;

	if (is_idle(itinerary))
		return 0;
	reduce_identity(&key, span->who);
	stint.owner = map_get(&itinerary->owners, &key);
	if (!lane || !stint.owner)
		return -ENOMEM;
	stint.owner->who = key;
	stint.owner->selected = key.where && selection_has_identity(itinerary->selection, &key);
	stint.space_owner = space_owner_of(lane, span, stint.owner);

	if (key.where == WHERE_HOST && key.tid > 0) {
		if (!stint.owner->selected || !selection_has_cpu(itinerary->selection, span->cpu)) {
			if (!map_get(&itinerary->unseen, &key.tid))
				return -ENOMEM;
		} else if ((unseen = map_find(&itinerary->unseen, &key.tid))) {
			map_remove(&itinerary->unseen, unseen);
			stint.unseen = true;
		}
	}
	return goes_on(lane, &stint) ? 0 : list_append(&lane->stints, stint);
}

static int take_step(struct listener *listener, uint32_t cpu, const struct step *step)
{
	struct lane *lane = get_lane(container_of(listener, struct itinerary, listener), cpu);
	struct waypoint point = { step->offset, step->time, step->kind == STEP_PSB };

	if (!lane)
		return -ENOMEM;
	if (step->kind == STEP_PACKET || step->flags & STEP_RESTATED || !lane->extents.count)
		return 0;
	if (lane->waypoints.count) {
		const struct waypoint *last = &lane->waypoints.at[lane->waypoints.count - 1];

		if (point.offset < last->offset + last->is_psb)
			return 0;
		point.time = max_u64(point.time, last->time);
	}
	return list_append(&lane->waypoints, point);
}

static int take_record(struct listener *listener, const struct ptwho_record *record,
		       const void *payload)
{
	struct itinerary *itinerary = container_of(listener, struct itinerary, listener);
	struct ptwho_thread thread;
	struct lane *lane;

	if (is_idle(itinerary))
		return 0;
	if (record->type != PTWHO_RECORD_FORK && record->type != PTWHO_RECORD_EXEC &&
	    record->type != PTWHO_RECORD_EXIT)
		return atlas_put(itinerary->atlas, record, payload);
	lane = get_lane(itinerary, record->cpu);
	if (!lane)
		return -ENOMEM;
	record_read(&thread, sizeof(thread), record, payload);
	return list_append(&lane->cues, (struct cue){ record->time, thread.tid, record->type,
						      thread.pid != thread.tid });
}

static int spool(struct itinerary *itinerary, struct lane *lane, struct ptwho_record *record,
		 const void *bytes)
{
	if (record->offset + lane->shift < lane->reached + lane->broken)
		lane->shift = lane->reached + 1 - record->offset;
	record->offset += lane->shift;
	lane->reached = record->offset + record->size;
	lane->broken = false;
	if (!selection_has_cpu(itinerary->selection, lane->cpu) || !lane_has_branches(lane))
		return 0;

	if (itinerary->fd < 0)
		itinerary->fd = open_scratch_file();
	if (itinerary->fd < 0)
		return itinerary->fd;
	itinerary->spooled += record->size;
	return write_all(itinerary->fd, bytes, record->size) ?:
							       list_append(&lane->extents,
									   (struct extent){ record->offset, record->size,
											    itinerary->spooled - record->size });
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct itinerary *itinerary = container_of(sink, struct itinerary, sink);
	struct ptwho_record shifted = *record;
	struct lane *lane;
	int err = 0;

	if (record->type == PTWHO_RECORD_CODE)
		return atlas_put(itinerary->atlas, record, payload);
	if (itinerary->has_enough)
		return 0;
	if (record->type >= PTWHO_RECORD_CPU && record->type <= PTWHO_RECORD_GAP &&
	    record->cpu < PTWHO_MAX_CPUS) {
		lane = get_lane(itinerary, record->cpu);
		if (!lane)
			return -ENOMEM;
		if (record->type == PTWHO_RECORD_CPU)
			record_read(&lane->setup, sizeof(lane->setup), record, payload);
		else if (record->type == PTWHO_RECORD_TRACE && !is_idle(itinerary))
			err = spool(itinerary, lane, &shifted, payload);
		itinerary->has_branches |=
			lane->setup.rtit_ctl & RTIT_BRANCH_EN && lane_has_branches(lane);
		lane->broken |= record->type == PTWHO_RECORD_GAP;
	}
	err = err ?: record_put(analysis_sink(itinerary->analysis), &shifted, payload);

	/* The code is still to come. */
	itinerary->has_enough = err == SINK_HAS_ENOUGH && !is_idle(itinerary);
	return itinerary->has_enough ? 0 : err;
}

long itinerary_read(const struct itinerary *itinerary, const struct lane *lane, uint64_t offset,
		    uint8_t *to, size_t size)
{
	size_t low = 0, high = lane->extents.count, done = 0;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (lane->extents.at[middle].offset + lane->extents.at[middle].size <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	for (; low < lane->extents.count && done < size; low++) {
		const struct extent *extent = &lane->extents.at[low];
		uint64_t skipped = offset + done - extent->offset, count;

		if (skipped > extent->size)
			break;
		count = min_u64(size - done, extent->size - skipped);
		if (pread(itinerary->fd, to + done, count, (off_t)(extent->position + skipped)) !=
		    (ssize_t)count)
			return -EIO;
		done += count;
	}
	return (long)done;
}

size_t lane_stint_at(const struct lane *lane, uint64_t time)
{
	size_t low = 0, high = lane->stints.count;

	while (high - low > 1) {
		size_t middle = (low + high) / 2;

		if (lane->stints.at[middle].start <= time)
			low = middle;
		else
			high = middle;
	}
	return low;
}

void itinerary_init(struct itinerary *itinerary, struct analysis *analysis,
		    const struct selection *selection, struct atlas *atlas)
{
	*itinerary = (struct itinerary){
		.sink.put = put,
		.listener = { .span = take_span, .record = take_record, .step = take_step },
		.analysis = analysis,
		.selection = selection,
		.atlas = atlas,
		.lanes = MAP_OF(uint32_t, struct lane),
		.owners = MAP_OF(struct identity, struct owner),
		.unseen = MAP_OF(int32_t, char),
		.fd = -1,
	};
	analysis_listen(analysis, &itinerary->listener);
}

void itinerary_done(struct itinerary *itinerary)
{
	struct lane *lane;

	map_for_each(&itinerary->lanes, lane) {
		free(lane->extents.at);
		free(lane->waypoints.at);
		free(lane->stints.at);
		free(lane->cues.at);
	}
	map_clear(&itinerary->lanes);
	map_clear(&itinerary->owners);
	map_clear(&itinerary->unseen);
	if (itinerary->fd >= 0)
		close(itinerary->fd);
}
