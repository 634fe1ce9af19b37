// SPDX-License-Identifier: MIT
#include "live/introspector.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>

#include "introspect/process.h"
#include "live/samplers.h"
#include "util/text.h"

/* The pause before another search doubles between these. */
#define SHORTEST_PAUSE_NS (250 * NSEC_PER_MSEC)
#define LONGEST_PAUSE_NS  (4 * NSEC_PER_SEC)

#define PATIENCE_NS	   NSEC_PER_SEC
#define SEARCH_PATIENCE_NS (20 * NSEC_PER_SEC)
/* A trouble that a boot would explain is told only if it lasts this long, or to the end. */
#define BOOT_NS (30 * NSEC_PER_SEC)

/* A reader that has more to say is not heard, so it falls behind and is stopped. */
#define FINDINGS_PER_SECOND 32768
#define FINDINGS_BURST	    (2 * GUEST_MAX_SPACES)
#define REPLIES_PER_DRAIN   64

/* The analysis goes through a stay's whole run. The host's tick ends a real one well before this.
 */
#define LONGEST_RUN_NS (40 * NSEC_PER_MSEC)

/* A guest can change its slots at will, and each survey of them reads the VMM's maps. */
#define SLOTS_PERIOD_NS NSEC_PER_SEC
#define SLOTS_BURST	8

enum state {
	WAITING,
	SEARCHING,
	NAMING
};

struct target {
	struct introspected_vm vm;
	uint32_t vcpu_ids[MAX_SAMPLED_VCPUS], apic_ids[MAX_SAMPLED_VCPUS];
	unsigned int known_count;
	struct sampler *samplers[MAX_SAMPLED_VCPUS];
	unsigned int vcpu_count; /* the first so many of those known have a sampler */
	uint64_t next_claim;
	uint64_t surveyed_until; /* by the rate limit, the surveys of slots have taken until then */
	struct guest_machine machine;
	uint64_t generation; /* of its slots */
	bool has_news;	     /* the reader has not been sent this machine */
	bool awaits_plan;    /* it has been sent one, and has not answered */

	enum state state;
	struct reader_process reader;
	struct dying_readers *dying;
	uint64_t search_began, next_search, pause;
	uint64_t heard_until; /* by the rate limit, the findings so far have taken until then */
	uint64_t behind_since;
	bool is_hurried;

	enum memory_trouble trouble; /* why nothing is named now */
	uint64_t trouble_since;
	bool has_named;
	unsigned int warned;
};

struct introspector {
	struct guest_reader reader;
	struct introspect_config config;
	struct samplers samplers;
	struct dying_readers dying;
	struct map targets; /* by the VM's id */
	bool matched[];	    /* for each pattern */
};

static void warn_once(const struct introspector *introspector, struct target *target,
		      const struct guest_vm *vm, enum memory_trouble trouble)
{
	if (!(target->warned & 1u << trouble))
		introspector->config.warn(trouble, vm->label);
	target->warned |= 1u << trouble;
}

static void note_trouble(const struct introspector *introspector, struct target *target,
			 const struct guest_vm *vm, enum memory_trouble trouble, uint64_t now)
{
	if (!target->trouble)
		target->trouble_since = now;
	/* A VM that is ending looks like one that has not begun. */
	if (!target->trouble || trouble != MEMORY_NOT_BOOTED)
		target->trouble = trouble;
	if (trouble >= MEMORY_NOT_LINUX || now - target->trouble_since > BOOT_NS)
		warn_once(introspector, target, vm, target->trouble);
}

static void stop(struct target *target, struct guest_vm *vm)
{
	for (unsigned int i = 0; i < target->vcpu_count; i++)
		sampler_disarm(target->samplers[i]);
	reader_process_stop(&target->reader, target->dying);
	target->state = WAITING;
	vm->is_read = false;
}

static int start_over(struct target *target, struct guest_vm *vm, uint64_t now,
		      struct record_sink *sink)
{
	bool had_names = vm->is_read;

	if (target->state == NAMING && now - target->search_began > BOOT_NS)
		target->pause = 0;
	target->pause = min_u64(max_u64(2 * target->pause, SHORTEST_PAUSE_NS), LONGEST_PAUSE_NS);
	target->next_search = now + target->pause;
	stop(target, vm);
	return had_names ? guest_vm_forget(vm, sink) : 0;
}

static bool is_chosen(struct introspector *introspector, const struct guest_vm *vm)
{
	bool chosen = false;

	for (size_t i = 0; i < introspector->config.count; i++) {
		const char *pattern = introspector->config.vms[i];

		if (guest_vm_is(vm, pattern) || !fnmatch(pattern, vm->label, 0))
			chosen = introspector->matched[i] = true;
	}
	return chosen;
}

static int note_vcpu(struct guest_reader *reader, struct guest_vm *vm,
		     const struct ptwho_vcpu *vcpu)
{
	struct introspector *introspector = container_of(reader, struct introspector, reader);
	struct target *target;

	if (!is_chosen(introspector, vm))
		return 0;
	target = map_get(&introspector->targets, &vm->id);
	if (!target)
		return -ENOMEM;
	target->vm.id = vm->id;
	target->vm.pid = vm->pid;
	target->dying = &introspector->dying;
	target->vm.machine = &target->machine;
	if (vcpu->flags & PTWHO_VCPU_NESTED)
		warn_once(introspector, target, vm, MEMORY_NESTED);
	for (unsigned int i = 0; i < target->known_count; i++) {
		if (target->vcpu_ids[i] == vcpu->vcpu)
			return 0;
	}
	if (target->known_count == MAX_SAMPLED_VCPUS) {
		warn_once(introspector, target, vm, MEMORY_TOO_MANY_VCPUS);
		return 0;
	}
	target->apic_ids[target->known_count] = vcpu->vcpu + vcpu->apic_offset;
	target->vcpu_ids[target->known_count++] = vcpu->vcpu;
	target->next_claim = 0;
	return 0;
}

/* False if there are too few. */
static bool claim_samplers(struct introspector *introspector, struct target *target)
{
	for (unsigned int i = target->vcpu_count; i < target->known_count; i++) {
		target->samplers[i] = sampler_claim(&introspector->samplers, target->vm.id,
						    target->vcpu_ids[i], i);
		if (!target->samplers[i])
			return false;
		target->vcpu_count++;
	}
	return true;
}

static void release_samplers(struct target *target)
{
	while (target->vcpu_count)
		sampler_release(target->samplers[--target->vcpu_count]);
}

static void leave(struct guest_reader *reader, struct guest_vm *vm)
{
	struct introspector *introspector = container_of(reader, struct introspector, reader);
	struct target *target = map_find(&introspector->targets, &vm->id);

	if (!target)
		return;
	if (target->trouble && !target->has_named)
		warn_once(introspector, target, vm, target->trouble);
	stop(target, vm);
	release_samplers(target);
	map_remove(&introspector->targets, target);
}

static enum memory_trouble judge(const struct guest_vm *vm, const struct vcpu_survey *vcpu)
{
	if (vm->facts.flags & PTWHO_VM_SHADOW_PAGING)
		return MEMORY_SHADOW_PAGING;
	if (vcpu->vm_type)
		return MEMORY_ENCRYPTED;
	if (!vcpu->lstar)
		return MEMORY_NOT_BOOTED;
	if (!is_in_image(vcpu->lstar))
		return MEMORY_NOT_LINUX;
	return vcpu->anchor ? MEMORY_FINE : MEMORY_NO_ANCHOR;
}

/* Brings .machine up to date. *@ret_reset says that the kernel that we knew may be gone. */
static enum memory_trouble survey(const struct introspector *introspector, struct target *target,
				  const struct guest_vm *vm, uint64_t now, bool *ret_reset)
{
	struct guest_machine *machine = &target->machine;
	const struct sampler *leader = target->samplers[0];
	struct vcpu_survey best = {};

	*ret_reset = false;
	for (unsigned int i = 0; i < target->vcpu_count; i++) {
		const struct sampler *sampler = target->samplers[i];
		struct vcpu_survey vcpu = sampler_survey(&introspector->samplers, sampler);

		*ret_reset |= (sampler->armed && sampler->was_reset) ||
			      (machine->anchors[i] && machine->anchors[i] != vcpu.anchor);
		target->has_news |= machine->anchors[i] != vcpu.anchor;
		machine->anchors[i] = vcpu.anchor;
		if (!best.lstar || (!best.anchor && vcpu.anchor)) {
			best = vcpu;
			leader = sampler;
		}
	}
	machine->registers = (struct guest_registers){ best.lstar, best.cr3, best.cr4 };
	if (best.anchor && best.generation != target->generation &&
	    target->surveyed_until < now + SLOTS_BURST * SLOTS_PERIOD_NS) {
		target->surveyed_until = max_u64(target->surveyed_until, now) + SLOTS_PERIOD_NS;
		target->generation = sampler_survey_slots(&introspector->samplers, leader, vm->pid,
							  &machine->slots);
		target->has_news = true;
	}
	return judge(vm, &best);
}

static int take_name(struct guest_vm *vm, struct finding *finding, struct record_sink *sink)
{
	struct ptwho_guest_space *space = &finding->space;
	struct ptwho_record record = { sizeof(*space), finding->type, .cpu = PTWHO_NO_CPU };
	int err = 0;

	record.time = vm->time;
	if (!guest_vm_adopt_space(vm, space, PTWHO_NAMED_BY_MEMORY))
		return 0;
	if (finding->type == PTWHO_RECORD_GUEST_SPACE)
		err = guest_names_put(&vm->names, space);
	else if (finding->type == PTWHO_RECORD_GUEST_SPACE_END)
		guest_names_end(&vm->names, &space->space);
	else if (finding->type == PTWHO_RECORD_GUEST_STAY &&
		 finding->stay.exited <= vm->time + LONGEST_RUN_NS)
		record.size = sizeof(finding->stay);
	else
		return 0;
	if (err)
		return err == -ENOSPC ? 0 : err;
	return record_put(sink, &record, space);
}

static int take_finding(const struct target *target, struct guest_vm *vm, struct finding *finding,
			uint64_t now, struct record_sink *sink)
{
	vm->time = min_u64(max_u64(vm->time, finding->time), now);
	if (finding->type == PTWHO_RECORD_GUEST_CGROUP) {
		struct ptwho_guest_cgroup cgroup = { vm->id, finding->cgroup.number };

		text_copy(cgroup.path, sizeof(cgroup.path), finding->cgroup.path,
			  GUEST_CGROUP_BYTES);
		return guest_send_cgroup(&vm->threads, &cgroup, vm->time, sink);
	}
	if (finding->type != PTWHO_RECORD_GUEST_SWITCH)
		return take_name(vm, finding, sink);
	if (finding->change.apic_id >= target->vcpu_count)
		return 0;
	finding->change.vm_id = vm->id;
	finding->change.apic_id = target->apic_ids[finding->change.apic_id];
	finding->change.source = PTWHO_NAMED_BY_MEMORY;
	return guest_send_switch(&vm->threads, &finding->change, vm->time, sink);
}

static void take_plan(struct target *target, struct guest_vm *vm, const struct sampling_plan *plan,
		      uint64_t now)
{
	target->awaits_plan = false;
	for (unsigned int i = 0; i < target->vcpu_count && !target->has_news; i++)
		sampler_arm(target->samplers[i], &target->machine, target->generation, plan);
	if (target->state == NAMING)
		return;
	target->behind_since = 0;
	target->state = NAMING;
	target->trouble = MEMORY_FINE;
	target->has_named = vm->is_read = true;
	vm->time = max_u64(vm->time, now);
}

/* Returns 0, an enum memory_trouble, or the sink's error. */
static int take_reply(struct target *target, struct guest_vm *vm, struct reply *reply, size_t size,
		      uint64_t now, struct record_sink *sink)
{
	int err = 0;

	if (reply->kind == REPLY_TROUBLE && size == sizeof(reply->trouble) && reply->trouble &&
	    reply->trouble <= MEMORY_READER_LOST)
		return (int)reply->trouble;
	if (reply->kind == REPLY_KERNEL && size == sizeof(reply->plan) && target->awaits_plan) {
		take_plan(target, vm, &reply->plan, now);
		return 0;
	}
	if (target->state != NAMING)
		return MEMORY_READER_LOST;
	if (reply->kind == REPLY_WATERMARK && size == sizeof(reply->time)) {
		vm->time = min_u64(max_u64(vm->time, reply->time), now);
		return 0;
	}
	if (reply->kind != REPLY_FINDINGS)
		return MEMORY_READER_LOST;
	for (size_t i = 0; i < size / sizeof(struct finding) && !err; i++) {
		target->heard_until =
			max_u64(target->heard_until, now) + NSEC_PER_SEC / FINDINGS_PER_SECOND;
		err = take_finding(target, vm, &reply->findings[i], now, sink);
	}
	return err;
}

static int hear(struct target *target, struct guest_vm *vm, uint64_t now, struct record_sink *sink)
{
	const uint64_t credit = FINDINGS_BURST * NSEC_PER_SEC / FINDINGS_PER_SECOND;

	for (int i = 0; i < REPLIES_PER_DRAIN && target->heard_until < now + credit; i++) {
		struct reply reply;
		ssize_t size = reader_process_receive(&target->reader, &reply);
		int result;

		if (!size)
			break;
		result = size < 0 ? MEMORY_READER_LOST :
				    take_reply(target, vm, &reply, size, now, sink);
		if (result)
			return result;
	}
	if (target->state == SEARCHING)
		return now - target->search_began > SEARCH_PATIENCE_NS ? MEMORY_READER_LOST : 0;
	/* After a pause of our own it is behind too, so it gets time to catch up. */
	target->behind_since = now - vm->time > PATIENCE_NS ? target->behind_since ?: now : 0;
	return target->behind_since && now - target->behind_since > PATIENCE_NS ?
		       MEMORY_READER_LOST :
		       0;
}

/* What finds no room in the socket is dropped, which the reader's rules allow. */
static void tell(struct target *target, uint64_t now)
{
	struct request request;

	if (target->has_news && !target->awaits_plan) {
		request.kind = REQUEST_MACHINE;
		request.machine = target->machine;
		target->awaits_plan =
			reader_process_send(&target->reader, &request, sizeof(request.machine));
		target->has_news = !target->awaits_plan;
	}
	if (target->state != NAMING)
		return;

	request.kind = REQUEST_SAMPLES;
	for (unsigned int i = 0; i < target->vcpu_count; i++) {
		size_t count = ITEMS_AT_ONCE;

		for (size_t sent = 0; count == ITEMS_AT_ONCE && sent < SAMPLER_QUEUE;
		     sent += count) {
			count = sampler_take(target->samplers[i], request.samples, ITEMS_AT_ONCE);
			if (count)
				reader_process_send(&target->reader, &request,
						    count * sizeof(*request.samples));
		}
	}
	request.kind = target->is_hurried ? REQUEST_FLUSH : REQUEST_TICK;
	request.time = now;
	if (reader_process_send(&target->reader, &request, sizeof(request.time)))
		target->is_hurried = false;
}

static enum memory_trouble search(struct target *target, const struct guest_vm *vm, uint64_t now)
{
	enum memory_trouble trouble =
		reader_process_start(&target->reader, READER_ARGUMENT, vm->pid);

	target->search_began = now;
	target->state = trouble ? WAITING : SEARCHING;
	target->has_news = true;
	target->awaits_plan = false;
	return trouble;
}

static int follow_vm(const struct introspector *introspector, struct target *target,
		     struct guest_vm *vm, bool is_wanted, uint64_t now, struct record_sink *sink)
{
	bool was_reset;
	int result = survey(introspector, target, vm, now, &was_reset);

	target->vm.booted = was_reset || result ? now : target->vm.booted;
	target->vm.is_linux = !result;
	/* An agent's greeting has voided our names. */
	if (!is_wanted) {
		stop(target, vm);
		target->trouble = MEMORY_FINE;
		return 0;
	}
	if (target->state == WAITING && now < target->next_search)
		return 0;

	if (target->state != WAITING && was_reset)
		return start_over(target, vm, now, sink);
	if (!result && target->state == WAITING)
		result = search(target, vm, now);
	else if (!result)
		result = hear(target, vm, now, sink);
	if (!result) {
		tell(target, now);
		return 0;
	}
	if (result > 0)
		note_trouble(introspector, target, vm, result, now);
	/* Looking at a VM that has not booted costs little, so that is not slowed down. */
	if (target->state == WAITING && result < MEMORY_NO_PERMISSION)
		return 0;
	return start_over(target, vm, now, sink) ?: (result < 0 ? result : 0);
}

/* Samplers are few. A VM that has no use for them only borrows them now and then, for a survey. */
static int read_vm(struct guest_reader *reader, struct guest_vm *vm, bool is_wanted, uint64_t now,
		   struct record_sink *sink)
{
	struct introspector *introspector = container_of(reader, struct introspector, reader);
	struct target *target = map_find(&introspector->targets, &vm->id);
	int err;

	dying_readers_reap(&introspector->dying);
	if (!target)
		return 0;
	if (now >= target->next_claim) {
		target->next_claim = now + SHORTEST_PAUSE_NS;
		if (!claim_samplers(introspector, target) && is_wanted)
			warn_once(introspector, target, vm, MEMORY_TOO_MANY_VCPUS);
	}
	if (!target->vcpu_count)
		return 0;
	err = follow_vm(introspector, target, vm, is_wanted, now, sink);
	if (!is_wanted || !target->vm.is_linux)
		release_samplers(target);
	return err;
}

static void hurry(struct guest_reader *reader)
{
	struct introspector *introspector = container_of(reader, struct introspector, reader);
	struct target *target;

	map_for_each(&introspector->targets, target)
		target->is_hurried = target->state == NAMING;
}

struct introspector *introspector_new(const struct introspect_config *config,
				      struct sideband *const *sideband)
{
	struct introspector *introspector =
		calloc(1, sizeof(*introspector) + config->count * sizeof(*introspector->matched));

	if (!introspector)
		return NULL;
	introspector->reader = (struct guest_reader){ note_vcpu, read_vm, hurry, leave };
	introspector->config = *config;
	introspector->samplers.sideband = sideband;
	introspector->targets = MAP_OF(uint64_t, struct target);
	return introspector;
}

void introspector_free(struct introspector *introspector)
{
	if (!introspector)
		return;
	for (size_t i = 0; i < introspector->config.count && *introspector->samplers.sideband;
	     i++) {
		if (!introspector->matched[i])
			introspector->config.warn(MEMORY_NO_SUCH_VM, introspector->config.vms[i]);
	}
	dying_readers_done(&introspector->dying);
	samplers_done(&introspector->samplers);
	map_clear(&introspector->targets);
	free(introspector);
}

struct guest_reader *introspector_reader(struct introspector *introspector)
{
	return &introspector->reader;
}

const struct introspected_vm *introspector_next_vm(const struct introspector *introspector,
						   const struct introspected_vm *previous)
{
	/* It is the first member of its target. */
	return introspector ? map_next(&introspector->targets, previous) : NULL;
}

bool introspector_is_searching(const struct introspector *introspector)
{
	const struct target *target;

	if (!introspector)
		return false;
	map_for_each(&introspector->targets, target) {
		if (target->state == SEARCHING && !target->pause)
			return true;
	}
	return false;
}
