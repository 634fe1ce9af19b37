// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "guest/replay.h"
#include "util/text.h"
#include "util/util.h"

struct change {
	struct ptwho_vcpu vcpu;
	bool ends;
};

static int adopt(struct guest_replay *replay, const struct ptwho_vcpu *vcpu, uint64_t time)
{
	struct vmm_facts facts = {};
	struct guest_vm candidate, *vm;

	if (replay->last_vm.vm_id == vcpu->vm_id) {
		text_copy(facts.name, sizeof(facts.name), replay->last_vm.name,
			  sizeof(replay->last_vm.name));
		text_copy(facts.uuid, sizeof(facts.uuid), replay->last_vm.uuid,
			  sizeof(replay->last_vm.uuid));
	}
	guest_vm_init(&candidate, vcpu, &facts, time);
	guest_vm_choose_table(&candidate, replay->tables);
	if (!candidate.table)
		return 0;
	vm = map_get(&replay->vms, &vcpu->vm_id);
	if (!vm)
		return -ENOMEM;
	*vm = candidate;
	return 0;
}

static int note_vcpu(struct guest_replay *replay, const struct ptwho_record *record,
		     const void *payload)
{
	struct change news = { .ends = record->type == PTWHO_RECORD_VCPU_END }, *change;

	record_read(&news.vcpu, sizeof(news.vcpu), record, payload);
	if (!news.ends && !map_find(&replay->vms, &news.vcpu.vm_id) &&
	    adopt(replay, &news.vcpu, record->time))
		return -ENOMEM;
	if (!map_find(&replay->vms, &news.vcpu.vm_id))
		return 0;

	change = malloc(sizeof(*change));
	if (!change || heap_push(&replay->changes, record->time, replay->change_count++, change)) {
		free(change);
		return -ENOMEM;
	}
	*change = news;
	return 0;
}

/*
 * Applies the oldest queued vCPU record. The table's entries up to that time are sent first, since
 * they must be converted with the old TSC offset.
 */
static int apply_next_change(struct guest_replay *replay)
{
	uint64_t time = heap_time(&replay->changes);
	struct change *change = heap_pop(&replay->changes);
	struct guest_vm *vm = map_find(&replay->vms, &change->vcpu.vm_id);
	int err = 0;

	if (vm) {
		err = guest_vm_read_table(vm, time, &replay->now, replay->next);
		guest_vm_note_vcpu(vm, &change->vcpu, time);
	}
	if (vm && change->ends) {
		guest_vm_done(vm);
		map_remove(&replay->vms, vm);
	}
	free(change);
	return err;
}

/*
 * At a clock record, sends the tables' entries up to its time. That is early enough, since no trace
 * is attributed until the clock record after it.
 */
static int advance(struct guest_replay *replay, const struct ptwho_record *record,
		   const void *payload)
{
	struct ptwho_clock clock;
	struct guest_vm *vm;
	int err = 0;

	if (record->time <= replay->now.ns)
		return 0;
	record_read(&clock, sizeof(clock), record, payload);
	replay->now.tsc = clock.tsc;
	replay->now.ns = record->time;

	while (!err && replay->changes.count && heap_time(&replay->changes) <= record->time)
		err = apply_next_change(replay);
	map_for_each(&replay->vms, vm) {
		if (!err)
			err = guest_vm_read_table(vm, record->time, &replay->now, replay->next);
	}
	return err;
}

/* Passes on a record at which the analysis forgets every guest's names, and sends them again. */
static int put_and_restate(struct guest_replay *replay, const struct ptwho_record *record,
			   const void *payload)
{
	int err = record_put(replay->next, record, payload);
	struct guest_vm *vm;

	map_for_each(&replay->vms, vm) {
		vm->time = max_u64(vm->time, record->time);
		err = err ?: guest_vm_restate(vm, replay->next);
	}
	return err;
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct guest_replay *replay = container_of(sink, struct guest_replay, sink);
	struct ptwho_sideband_lost lost;
	struct ptwho_host host;
	uint64_t vm_id;
	int err = 0;

	switch (record->type) {
	case PTWHO_RECORD_HOST:
		record_read(&host, sizeof(host), record, payload);
		replay->now.tsc_khz = host.tsc_khz;
		/* A recording that does not go on from the last one. */
		if (record->time > replay->now.ns)
			return put_and_restate(replay, record, payload);
		break;
	case PTWHO_RECORD_VM:
		record_read(&replay->last_vm, sizeof(replay->last_vm), record, payload);
		break;
	case PTWHO_RECORD_VCPU:
	case PTWHO_RECORD_VCPU_END:
		err = note_vcpu(replay, record, payload);
		break;
	case PTWHO_RECORD_CLOCK:
		err = advance(replay, record, payload);
		break;
	case PTWHO_RECORD_SIDEBAND_LOST:
		record_read(&lost, sizeof(lost), record, payload);
		if (sideband_loss_is_damage(&lost))
			return put_and_restate(replay, record, payload);
		break;
	case PTWHO_RECORD_GUEST_SPACE:
	case PTWHO_RECORD_GUEST_SPACE_END:
	case PTWHO_RECORD_GUEST_STAY:
	case PTWHO_RECORD_GUEST_FORGET:
	case PTWHO_RECORD_GUEST_IMAGE:
	case PTWHO_RECORD_GUEST_IMAGE_COPY:
	case PTWHO_RECORD_GUEST_SWITCH:
	case PTWHO_RECORD_GUEST_CGROUP:
		record_read(&vm_id, sizeof(vm_id), record, payload);
		if (map_find(&replay->vms, &vm_id))
			return 0;
		break;
	default:
		break;
	}
	return err ?: record_put(replay->next, record, payload);
}

void guest_replay_init(struct guest_replay *replay, const struct guest_tables *tables,
		       struct record_sink *next)
{
	*replay = (struct guest_replay){
		{ put, next->ahead }, next, tables, MAP_OF(uint64_t, struct guest_vm)
	};
}

void guest_replay_done(struct guest_replay *replay)
{
	struct guest_vm *vm;

	map_for_each(&replay->vms, vm)
		guest_vm_done(vm);
	map_clear(&replay->vms);
	for (size_t i = 0; i < replay->changes.count; i++)
		free(replay->changes.entries[i].item);
	heap_done(&replay->changes);
}
