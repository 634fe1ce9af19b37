// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "attrib/guest_threads.h"
#include "record/sink.h"
#include "util/array.h"
#include "util/text.h"
#include "util/util.h"

/* A guest chooses its cgroups. It may add this many paths until unused ones are next forgotten. */
#define MAX_NEW_CGROUPS	  4096
#define MAX_CGROUP_LEVELS 16

#define KEPT_TURNS     2
#define MAX_IDLE_TURNS 16 /* for which a list keeps room between epochs */

struct guest_vcpu {
	struct guest_turn *turns;
	size_t count, capacity;
	struct guest_vcpu *next_grown;
};

struct guest_vm_threads {
	struct map vcpus;   /* by APIC id */
	struct map cgroups; /* the guest's number to ours */
	uint32_t new_cgroups;
	uint64_t sweeps; /* of the cgroups, when that count began */
	bool has_ended;
};

static struct guest_vm_threads *get_vm(struct guest_threads *threads, uint64_t vm_id)
{
	struct guest_vm_threads *vm = map_get(&threads->vms, &vm_id);

	if (vm && !vm->vcpus.key_size) {
		vm->vcpus = MAP_OF(uint32_t, struct guest_vcpu);
		vm->cgroups = MAP_OF(uint32_t, uint32_t);
	}
	return vm;
}

static bool is_known(const struct guest_turn *turn)
{
	return turn && !(turn->flags & PTWHO_GUEST_SWITCH_UNKNOWN);
}

static const char *content_of(const struct guest_turn *turn)
{
	return (const char *)&turn->loaded;
}

#define CONTENT_BYTES (sizeof(struct guest_turn) - offsetof(struct guest_turn, loaded))

static int add_turn(struct guest_threads *threads, struct guest_vcpu *vcpu, struct guest_turn turn)
{
	const struct guest_turn *last = vcpu->count ? &vcpu->turns[vcpu->count - 1] : NULL;

	turn.loaded = turn.thread.space.root;
	if (last) {
		if (!turn.loaded && is_known(&turn))
			turn.loaded = last->loaded;
		/* Each part of a capture states the running threads again. */
		if (!memcmp(content_of(last), content_of(&turn), CONTENT_BYTES))
			return 0;
		turn.at.time = max_u64(turn.at.time, last->at.time);
	}
	if (array_reserve(&vcpu->turns, &vcpu->capacity, vcpu->count + 1) || !vcpu->turns)
		return -ENOMEM;
	vcpu->turns[vcpu->count++] = turn;
	threads->changes++;
	if (vcpu->count == KEPT_TURNS + 1) {
		vcpu->next_grown = threads->grown;
		threads->grown = vcpu;
	}
	return 0;
}

static int take_switch(struct guest_threads *threads, const struct ptwho_guest_switch *change,
		       struct instant at)
{
	struct guest_turn turn = { at, .flags = PTWHO_GUEST_SWITCH_UNKNOWN };
	struct guest_vm_threads *vm;
	struct guest_vcpu *vcpu;

	if (change->apic_id >= PTWHO_GUEST_MAX_VCPUS)
		return 0;
	vm = get_vm(threads, change->vm_id);
	vcpu = vm ? map_get(&vm->vcpus, &change->apic_id) : NULL;
	if (!vcpu)
		return -ENOMEM;
	if (!(change->flags & PTWHO_GUEST_SWITCH_UNKNOWN) && change->next.pid >= 0 &&
	    change->next.tid >= 0) {
		const uint32_t *cgroup = map_find(&vm->cgroups, &change->cgroup);

		turn.thread = change->next;
		turn.cgroup = cgroup ? *cgroup : 0;
		turn.flags = change->flags & PTWHO_GUEST_SWITCH_ESTIMATED;
		turn.source = change->source;
	}
	return add_turn(threads, vcpu, turn);
}

/* Sets *@ret to a number that is in use, or to 0 if the path is too deep. */
static int get_path(struct cgroups *cgroups, const char *path, uint32_t *ret)
{
	uint32_t number = cgroups_get(cgroups, 0, "", 0);

	for (int level = 0; number; level++) {
		uint32_t parent = number;
		size_t length;

		path += strspn(path, "/");
		length = strcspn(path, "/");
		if (!length || level == MAX_CGROUP_LEVELS) {
			if (length)
				cgroups_put(cgroups, number);
			*ret = length ? 0 : number;
			return 0;
		}
		number = cgroups_get(cgroups, parent, path, length);
		cgroups_put(cgroups, parent);
		path += length;
	}
	return -ENOMEM;
}

static int take_cgroup(struct guest_threads *threads, const struct ptwho_guest_cgroup *news)
{
	struct cgroups *cgroups = threads->cgroups;
	uint32_t *number, before = cgroups->last_number;
	char path[sizeof(news->path) + 1];
	struct guest_vm_threads *vm;
	int err;

	if (!news->number || news->number > PTWHO_GUEST_MAX_CGROUPS)
		return 0;
	vm = get_vm(threads, news->vm_id);
	number = vm ? map_get(&vm->cgroups, &news->number) : NULL;
	if (!number)
		return -ENOMEM;
	if (vm->sweeps != cgroups->sweeps) {
		vm->sweeps = cgroups->sweeps;
		vm->new_cgroups = 0;
	}
	text_copy(path, sizeof(path), news->path, sizeof(news->path));
	if (*number && !strcmp(path, cgroups_path(cgroups, *number)))
		return 0;
	cgroups_put(cgroups, *number);
	*number = 0;
	if (*path != '/' || vm->new_cgroups >= MAX_NEW_CGROUPS)
		return 0;
	err = get_path(cgroups, path, number);
	vm->new_cgroups += cgroups->last_number - before;
	return err;
}

static void forget_cgroups(struct guest_threads *threads, struct guest_vm_threads *vm)
{
	const uint32_t *number;

	map_for_each(&vm->cgroups, number)
		cgroups_put(threads->cgroups, *number);
	map_clear(&vm->cgroups);
}

static int forget(struct guest_threads *threads, struct guest_vm_threads *vm, struct instant at)
{
	const struct guest_turn unknown = { at, .flags = PTWHO_GUEST_SWITCH_UNKNOWN };
	struct guest_vcpu *vcpu;

	forget_cgroups(threads, vm);
	map_for_each(&vm->vcpus, vcpu) {
		if (add_turn(threads, vcpu, unknown))
			return -ENOMEM;
	}
	return 0;
}

static int take_loss(struct guest_threads *threads, const struct ptwho_sideband_lost *lost,
		     struct instant at)
{
	struct guest_vm_threads *vm;

	if (!sideband_loss_is_damage(lost))
		return 0;
	map_for_each(&threads->vms, vm) {
		if (forget(threads, vm, at))
			return -ENOMEM;
	}
	return 0;
}

int guest_threads_put(struct guest_threads *threads, const struct ptwho_record *record,
		      const void *payload, struct instant at)
{
	struct guest_vm_threads *vm;
	union {
		struct ptwho_guest_switch change;
		struct ptwho_guest_cgroup cgroup;
		struct ptwho_guest_forget forget;
		struct ptwho_sideband_lost lost;
		struct ptwho_vcpu vcpu;
	} body;

	switch (record->type) {
	case PTWHO_RECORD_GUEST_SWITCH:
		record_read(&body.change, sizeof(body.change), record, payload);
		return take_switch(threads, &body.change, at);
	case PTWHO_RECORD_GUEST_CGROUP:
		record_read(&body.cgroup, sizeof(body.cgroup), record, payload);
		return take_cgroup(threads, &body.cgroup);
	case PTWHO_RECORD_GUEST_FORGET:
		record_read(&body.forget, sizeof(body.forget), record, payload);
		vm = map_find(&threads->vms, &body.forget.vm_id);
		return vm ? forget(threads, vm, at) : 0;
	case PTWHO_RECORD_SIDEBAND_LOST:
		record_read(&body.lost, sizeof(body.lost), record, payload);
		return take_loss(threads, &body.lost, at);
	case PTWHO_RECORD_VCPU_END:
		/* vCPUs end only with their VM. */
		record_read(&body.vcpu, sizeof(body.vcpu), record, payload);
		vm = map_find(&threads->vms, &body.vcpu.vm_id);
		if (!vm || body.vcpu.flags & PTWHO_VCPU_NESTED)
			return 0;
		vm->has_ended = threads->has_ended_vms = true;
		return forget(threads, vm, at);
	default:
		return 0;
	}
}

static void remove_vm(struct guest_threads *threads, struct guest_vm_threads *vm)
{
	struct guest_vcpu *vcpu;

	forget_cgroups(threads, vm);
	map_for_each(&vm->vcpus, vcpu)
		free(vcpu->turns);
	map_clear(&vm->vcpus);
	map_remove(&threads->vms, vm);
}

void guest_threads_drop_past(struct guest_threads *threads)
{
	struct guest_vm_threads *vm;

	for (struct guest_vcpu *vcpu = threads->grown; vcpu; vcpu = vcpu->next_grown) {
		memmove(vcpu->turns, vcpu->turns + vcpu->count - KEPT_TURNS,
			KEPT_TURNS * sizeof(*vcpu->turns));
		vcpu->count = KEPT_TURNS;
		/* Else a guest could leave a long list behind on each vCPU id in turn. */
		if (vcpu->capacity > MAX_IDLE_TURNS) {
			void *smaller = realloc(vcpu->turns, KEPT_TURNS * sizeof(*vcpu->turns));

			if (smaller) {
				vcpu->turns = smaller;
				vcpu->capacity = KEPT_TURNS;
			}
		}
	}
	threads->grown = NULL;
	if (!threads->has_ended_vms)
		return;
	map_for_each(&threads->vms, vm) {
		if (vm->has_ended)
			remove_vm(threads, vm);
	}
	threads->has_ended_vms = false;
}

struct guest_turns guest_turns_at(const struct guest_threads *threads, const struct ptwho_vcpu *of,
				  struct viewpoint *view)
{
	uint32_t apic_id = of->vcpu + of->apic_offset;
	const struct guest_vm_threads *vm = map_find(&threads->vms, &of->vm_id);
	const struct guest_vcpu *vcpu = vm ? map_find(&vm->vcpus, &apic_id) : NULL;
	size_t low = 0, high = vcpu ? vcpu->count : 0;
	struct guest_turns turns = {};

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (instant_is_after(vcpu->turns[middle].at, view->at))
			high = middle;
		else
			low = middle + 1;
	}
	if (low > 1)
		turns.previous = &vcpu->turns[low - 2];
	if (low)
		turns.current = &vcpu->turns[low - 1];
	if (vcpu && low < vcpu->count) {
		turns.next = &vcpu->turns[low];
		view->until = min_u64(view->until, turns.next->at.time);
	}
	return turns;
}

uint64_t guest_turns_version(const struct guest_turns *turns)
{
	/* No two records have the same rank. */
	return turns->current ? turns->current->at.rank : 0;
}

static bool is_process_of(const struct identity *owner, const struct ptwho_thread *thread)
{
	return owner->pid == thread->pid && owner->process_born == thread->process_born &&
	       thread->pid;
}

/* An exec changes a thread's root without a switch, and a vfork child has its parent's. */
static bool has_loaded(const struct ptwho_thread *thread, const struct identity *owner)
{
	if (thread->flags & PTWHO_THREAD_KERNEL)
		return false;
	if (is_process_of(owner, thread))
		return true;
	return thread->space.root == owner->cr3 &&
	       (owner->pid == NO_ID || thread->space.id == owner->space_id);
}

/*
 * Any thread may load one of the kernel's own roots, which have pid 0, as a process does when it
 * exits. So a sample of one thread does not tell who ran on such a root before or after it.
 */
static bool may_borrow(const struct guest_turn *turn, const struct identity *owner)
{
	const struct ptwho_thread *thread = &turn->thread;

	if (!thread->space.root || (!owner->pid && !(turn->flags & PTWHO_GUEST_SWITCH_ESTIMATED)))
		return true;
	return thread->flags & PTWHO_THREAD_KERNEL && thread->space.root == owner->cr3;
}

static bool may_run(const struct guest_turn *turn, const struct identity *owner)
{
	return has_loaded(&turn->thread, owner) || may_borrow(turn, owner);
}

static void name_turn(const struct guest_turn *turn, struct identity *who)
{
	const struct ptwho_thread *thread = &turn->thread;

	if (!has_loaded(thread, who)) {
		who->flags |= IDENTITY_LAZY;
		who->space_id = 0;
	}
	if (!is_process_of(who, thread))
		memset(who->process_comm, 0, sizeof(who->process_comm));
	memset(who->comm, 0, sizeof(who->comm));
	who->named_by = 1 + turn->source;
	if (thread->tid) {
		who->flags |= thread->flags & PTWHO_THREAD_KERNEL ? IDENTITY_KERNEL : 0;
		who->pid = thread->pid;
		who->process_born = thread->process_born;
		who->thread_born = thread->born;
		who->cgroup = turn->cgroup;
		text_copy(who->comm, sizeof(who->comm), thread->comm, sizeof(thread->comm));
	} else {
		who->flags |= IDENTITY_IDLE | IDENTITY_KERNEL;
		who->pid = 0;
		who->process_born = 0;
		strcpy(who->comm, "swapper");
	}
	who->tid = thread->tid;
	if (who->tid == who->pid)
		memcpy(who->process_comm, who->comm, sizeof(who->comm));
}

void name_guest_thread(const struct guest_turns *turns, struct identity *who)
{
	const struct guest_turn *turn = turns->current, *previous = turns->previous;
	bool is_estimate;

	if (!is_known(turn)) {
		who->flags |= IDENTITY_MIXED;
		return;
	}
	is_estimate = turn->flags & PTWHO_GUEST_SWITCH_ESTIMATED;
	who->flags |= is_estimate ? IDENTITY_ESTIMATED : 0;
	/*
	 * A switch is dated before its CR3 is loaded. As on the host, the earlier thread has the
	 * time up to the PIP. In any other disagreement the trace is believed, and no thread is
	 * named.
	 */
	if (may_run(turn, who))
		name_turn(turn, who);
	else if (!is_estimate && is_known(previous) && previous->loaded == who->cr3 &&
		 may_run(previous, who))
		name_turn(previous, who);
	else if (!is_estimate && !is_known(previous))
		who->flags |= IDENTITY_MIXED;
}

void guest_threads_init(struct guest_threads *threads, struct cgroups *cgroups)
{
	*threads = (struct guest_threads){ MAP_OF(uint64_t, struct guest_vm_threads),
					   .cgroups = cgroups };
}

void guest_threads_clear(struct guest_threads *threads)
{
	struct guest_vm_threads *vm;

	threads->grown = NULL;
	map_for_each(&threads->vms, vm)
		remove_vm(threads, vm);
	map_clear(&threads->vms);
}
