// SPDX-License-Identifier: MIT
#include "attrib/cpu_context.h"
#include "record/rtit.h"
#include "util/util.h"

#define PTI_USER_HALF 0x1000ull
#define RUN_STEPS     512
#define SHORTEST_RUN  4 /* fewer steps are taken sooner one by one */

/* In a cache key, roots and causes are told apart by a bit that no root has. */
#define KEY_LOSS 2ull

/* A guest's root that must not be shown, since it may be that of a nested guest. */
#define UNKNOWN_GUEST_ROOT NO_ADDRESS

static bool in_guest(const struct cpu_context *cpu)
{
	return !cpu->loss && cpu->root & ROOT_GUEST;
}

/* Whether only the scheduler can tell what is loaded. */
static bool is_blind(const struct cpu_context *cpu)
{
	return cpu->hides_roots && cpu->loss == PTWHO_GAP_UNSTATED;
}

static inline bool lacks_sideband(const struct cpu_context *cpu)
{
	const struct machine *machine = cpu->machine;

	if (!(machine->host.flags & PTWHO_HOST_SIDEBAND))
		return false;
	/* Without its thread, a root may be a lazy one, unless user mode ran on it. */
	return machine->sideband_gap || cpu->open.start < cpu->late_until ||
	       (!cpu->thread_serial && !cpu->in_user_half && !cpu->open.user_time);
}

static void identify(const struct cpu_context *cpu, uint64_t root, struct identity *who)
{
	const struct ptwho_thread *thread = cpu->thread_serial ? &cpu->thread : NULL;
	const struct owners *owners = &cpu->machine->owners;

	if (root & ROOT_GUEST) {
		identify_guest(owners, cpu->vmcs,
			       root == UNKNOWN_GUEST_ROOT ? NO_ADDRESS : root & ~ROOT_GUEST, who);
		return;
	}
	identify_host(owners, thread, cpu->loss ? cpu->thread.space.root : root, who);
	if (cpu->hides_entries && who->vm_id) {
		*who = NOBODY;
		who->cause = PTWHO_GAP_UNSTATED;
	}
}

/* Earlier identities may become invalid. There is room for another afterwards. */
static struct known_identities *known_now(struct machine *machine)
{
	if (machine->known.generation != machine->owners.generation ||
	    known_is_full(&machine->known))
		known_forget(&machine->known);
	machine->known.generation = machine->owners.generation;
	return &machine->known;
}

static inline struct known_key key_of(uint64_t root, uint64_t vmcs, uint64_t thread_serial)
{
	return (struct known_key){ root, thread_serial ^
						 ((thread_serial ^ vmcs) & -(root & ROOT_GUEST)) };
}

/* The index among the known identities of who runs on @root, or with a @loss, of that. */
static uint16_t find_identity(const struct cpu_context *cpu, uint8_t loss, uint64_t root)
{
	struct known_key key = loss ? (struct known_key){ KEY_LOSS, loss } :
				      key_of(root, cpu->vmcs, cpu->thread_serial);
	uint16_t number = *known_slot(&cpu->machine->known.roots, key);
	struct identity who;

	if (number)
		return number;
	who = NOBODY;
	who.cause = loss;
	if (!loss)
		identify(cpu, root, &who);
	return known_add(&cpu->machine->known, key, &who);
}

const struct identity *cpu_context_identity(struct cpu_context *cpu)
{
	struct known_identities *known = known_now(cpu->machine);
	uint8_t loss = is_blind(cpu) && cpu->thread_serial ? PTWHO_GAP_NONE : cpu->loss;

	if (!loss && !in_guest(cpu) && cpu->untraced)
		loss = PTWHO_GAP_UNTRACED;
	if (!loss && !in_guest(cpu) && lacks_sideband(cpu))
		loss = PTWHO_GAP_SIDEBAND;
	return &known->identities[find_identity(cpu, loss, cpu->root)];
}

static inline void count_user_time(struct cpu_context *cpu, uint64_t time)
{
	if (cpu->in_user_half)
		cpu->open.user_time += time - cpu->user_since;
	cpu->user_since = time;
}

/* The instants around a start or a stop of tracing are no news. */
static bool is_void(const struct cpu_context *cpu)
{
	return cpu->open.start == cpu->open.end &&
	       (cpu->loss == PTWHO_GAP_OFFLINE ||
		(cpu->loss == PTWHO_GAP_UNSTATED && !cpu->open.bytes));
}

static int tell_span(const struct machine *machine, const struct span *span)
{
	int err = 0;

	for (struct listener *to = machine->listeners; to && !err; to = to->next)
		err = to->span ? to->span(to, span) : 0;
	return err;
}

/* Ends the open span and opens the next. */
static int cut(struct cpu_context *cpu, uint64_t time, bool estimated)
{
	struct span *span = &cpu->open;
	int err = 0;

	time = max_u64(time, cpu->user_since);
	count_user_time(cpu, time);
	span->end = time;
	span->bytes = cpu->offset > span->offset ? cpu->offset - span->offset : 0;
	span->estimated |= estimated;

	if (likely(cpu->has_open && !(cpu->loss && is_void(cpu)))) {
		span->who = cpu_context_identity(cpu);
		err = tell_span(cpu->machine, span);
	}
	span->start = time;
	span->offset = cpu->offset;
	span->user_time = 0;
	span->estimated = estimated;
	return err;
}

int cpu_context_cut(struct cpu_context *cpu, uint64_t time)
{
	/* Time offline counts only if tracing resumes. */
	if (cpu->loss == PTWHO_GAP_OFFLINE || time <= cpu->open.start)
		return 0;
	return cut(cpu, time, false);
}

static void set_thread(struct cpu_context *cpu, const struct ptwho_thread *thread)
{
	cpu->thread = *thread;
	cpu->thread_serial = ++cpu->machine->thread_serial;
}

static void admit_incoming(struct cpu_context *cpu)
{
	if (cpu->has_incoming)
		set_thread(cpu, &cpu->incoming);
	cpu->has_incoming = false;
}

/*
 * The root that a step's value stands for. Bits 11:5 are address bits only under PAE, which a guest
 * may use but a 64-bit host does not. There they are PCID bits, which Skylake lets through: Linux
 * sets bit 11 in user mode.
 */
static inline uint64_t fold_root(const struct cpu_context *cpu, uint64_t value, bool *ret_user_half)
{
	struct machine *machine = cpu->machine;
	const struct folded_root *fold;

	if (!(value & ROOT_GUEST)) {
		uint64_t user_half = machine->host.flags & PTWHO_HOST_PTI ? PTI_USER_HALF : 0;

		*ret_user_half = value & user_half;
		return value & ~(user_half | 0xfff);
	}
	if (unlikely(cpu->may_be_nested)) {
		*ret_user_half = false;
		return UNKNOWN_GUEST_ROOT;
	}
	fold = owners_fold(&machine->owners, cpu->vmcs, value & ~ROOT_GUEST);
	*ret_user_half = fold->user_half;
	return fold->root | ROOT_GUEST;
}

/*
 * After an overflow the CPU does not say again which VMCS is loaded, but a thread enters only its
 * own vCPU. If that vCPU has guests of its own, the thread does not tell which level runs.
 */
static void infer_vmcs(struct cpu_context *cpu)
{
	if (!cpu->thread_serial || cpu->has_incoming || in_guest(cpu) || lacks_sideband(cpu))
		return;
	cpu->vmcs = owners_vmcs_of_thread(&cpu->machine->owners, &cpu->thread, &cpu->may_be_nested);
}

static int take_root(struct cpu_context *cpu, const struct step *step)
{
	bool user_half;
	uint64_t root;
	int err;

	if (unlikely(!cpu->vmcs) && step->value & ROOT_GUEST)
		infer_vmcs(cpu);
	root = fold_root(cpu, step->value, &user_half);
	if (root == cpu->root && !cpu->loss) {
		count_user_time(cpu, max_u64(step->time, cpu->user_since));
		cpu->in_user_half = user_half;
		return 0;
	}

	err = cut(cpu, step->time, step->flags & STEP_ESTIMATED);
	cpu->loss = PTWHO_GAP_NONE;
	cpu->root = root;
	cpu->in_user_half = user_half;
	if (cpu->has_incoming && !(root & ROOT_GUEST) && thread_runs_on(&cpu->incoming, root))
		admit_incoming(cpu);
	return err;
}

static int lose_context(struct cpu_context *cpu, const struct step *step,
			enum ptwho_gap_cause cause)
{
	int err = cut(cpu, step->time, step->flags & STEP_ESTIMATED);

	cpu->has_open = true;
	cpu->loss = cause;
	cpu->root = 0;
	cpu->vmcs = 0;
	cpu->may_be_nested = false;
	cpu->in_user_half = false;
	admit_incoming(cpu);
	return err;
}

static int take_rare_step(struct cpu_context *cpu, const struct step *step)
{
	int err = 0;

	switch (step->kind) {
	case STEP_VMCS:
		/* Only a PSB+ can change it inside a guest. */
		if (in_guest(cpu))
			err = cut(cpu, step->time, step->flags & STEP_ESTIMATED);
		cpu->vmcs = step->value;
		cpu->may_be_nested = false;
		return err;
	case STEP_LOSS:
		return lose_context(cpu, step, step->value);
	case STEP_BEGIN:
		if (!cpu->has_open)
			cpu->user_since = 0;
		return lose_context(cpu, step, PTWHO_GAP_UNSTATED);
	case STEP_END:
		return lose_context(cpu, step, PTWHO_GAP_OFFLINE);
	default:
		return 0;
	}
}

static int tell_step(const struct cpu_context *cpu, const struct step *step)
{
	int err = 0;

	for (struct listener *to = cpu->machine->listeners; to && !err; to = to->next) {
		if (to->step && step->kind != STEP_GUEST_TSC)
			err = to->step(to, cpu->open.cpu, step);
	}
	return err;
}

static int take_step(struct cpu_context *cpu, const struct step *step)
{
	int err = 0;

	/* A PSB+ has the steps of its packets before those that stand at its start. */
	if (step->kind != STEP_PACKET)
		cpu->offset = step->offset;
	if (unlikely(step->kind != STEP_ROOT))
		err = take_rare_step(cpu, step);
	else if (likely(!cpu->hides_roots))
		err = take_root(cpu, step);
	else if (cpu->loss != PTWHO_GAP_UNSTATED)
		err = lose_context(cpu, step, PTWHO_GAP_UNSTATED);
	if (unlikely(cpu->machine->step_listeners) && !err)
		err = tell_step(cpu, step);
	return err;
}

/* Whether a change of root is all that a STEP_ROOT can mean, and listeners take spans in bulk. */
static bool is_calm(const struct cpu_context *cpu)
{
	const struct machine *machine = cpu->machine;

	if (machine->single_spans || machine->step_listeners || cpu->loss || cpu->has_incoming ||
	    cpu->untraced || cpu->hides_entries || cpu->may_be_nested)
		return false;
	return !(machine->host.flags & PTWHO_HOST_SIDEBAND) ||
	       (cpu->thread_serial && !lacks_sideband(cpu));
}

/* Whether @step, which has just been taken, opened a span that a run can begin with. */
static bool begins_run(const struct cpu_context *cpu, const struct step *step)
{
	return step->kind == STEP_ROOT && cpu->open.offset == step->offset &&
	       cpu->open.start == step->time && cpu->user_since == step->time &&
	       cpu->open.estimated == (step->flags & STEP_ESTIMATED) && is_calm(cpu);
}

/* Returns the number of the value among the known ones, or 0 if there is no room. */
static __attribute__((noinline)) uint16_t learn_value(const struct cpu_context *cpu, uint64_t value)
{
	struct known_identities *known = &cpu->machine->known;
	uint16_t number;
	bool user_half;
	uint64_t root;

	/* A VM entry with no VMCS is left to infer_vmcs(). */
	if (known_is_full(known) || (value & ROOT_GUEST && !cpu->vmcs))
		return 0;
	root = fold_root(cpu, value, &user_half);
	number = known_number(&known->values, key_of(value, cpu->vmcs, cpu->thread_serial));
	known->tenants[number] = 2 * find_identity(cpu, PTWHO_GAP_NONE, root) + user_half;
	return number;
}

/* Finds the tenants of the steps from @steps on that are of @sort, and returns how many there are.
 */
static size_t find_root_tenants(const struct cpu_context *cpu, const struct step *steps,
				size_t most, uint16_t sort, uint16_t *restrict tenants)
{
	uint64_t vmcs = cpu->vmcs, thread_serial = cpu->thread_serial;
	struct known_identities *known = &cpu->machine->known;
	size_t count;

	for (count = 0; count < most && step_sort(&steps[count]) == sort; count++) {
		uint64_t value = steps[count].value;
		uint16_t number = *known_slot(&known->values, key_of(value, vmcs, thread_serial));

		if (unlikely(!number))
			number = learn_value(cpu, value);
		if (unlikely(!number))
			break;
		tenants[count] = known->tenants[number];
	}
	return count;
}

/* The same for as far as a run can go. It takes the VMCSs on the way.
 */
static size_t find_tenants(struct cpu_context *cpu, const struct step *steps, size_t most,
			   uint16_t *tenants)
{
	const struct known_identities *known = known_now(cpu->machine);
	size_t at = 0;

	for (;; at++) {
		at += find_root_tenants(cpu, steps + at, most - at, step_sort(steps), tenants + at);
		if (at == most || steps[at].kind != STEP_VMCS ||
		    known->identities[tenants[at - 1] / 2].where != WHERE_HOST)
			return at;
		cpu->vmcs = steps[at].value;
		tenants[at] = tenants[at - 1];
	}
}

/*
 * Does what take_root() would for the @count steps from @steps on, of which the first has been
 * taken: tells of the spans that they end all at once, and then takes those within the last.
 */
static int take_run(struct cpu_context *cpu, const struct step *steps, const uint16_t *tenants,
		    size_t count)
{
	const struct known_identities *known = &cpu->machine->known;
	struct span_run run = { .steps = steps,
				.tenants = tenants,
				.identities = known->identities,
				.first_serial = known->first_serial,
				.cpu = cpu->open.cpu,
				.estimated = cpu->open.estimated };
	size_t last = count - 1;
	int err = 0;

	while (last && tenants[last] / 2 == tenants[last - 1] / 2)
		last--;
	run.count = last;
	for (struct listener *to = cpu->machine->listeners; last && to && !err; to = to->next)
		err = to->run ? to->run(to, &run) : 0;

	cpu->root = fold_root(cpu, steps[last].value, &cpu->in_user_half);
	cpu->open.start = cpu->user_since = steps[last].time;
	cpu->open.offset = steps[last].offset;
	while (++last < count) {
		count_user_time(cpu, steps[last].time);
		cpu->in_user_half = tenants[last] & TENANT_USER;
	}
	cpu->offset = steps[count - 1].offset;
	return err;
}

int cpu_context_take_steps(struct cpu_context *cpu, const struct step *steps, size_t count)
{
	uint16_t tenants[RUN_STEPS];
	int err = 0;

	for (size_t at = 0; at < count && !err; at++) {
		size_t found;

		err = take_step(cpu, &steps[at]);
		if (err || count - at < SHORTEST_RUN || !begins_run(cpu, &steps[at]))
			continue;
		found = find_tenants(cpu, steps + at, min_u64(count - at, RUN_STEPS), tenants);
		if (found > 1) {
			err = take_run(cpu, steps + at, tenants, found);
			at += found - 1;
		}
	}
	return err;
}

/* The first switch on a CPU tells who had been running, if only by its ids. */
static void infer_thread(struct cpu_context *cpu, const struct ptwho_record *leaving)
{
	struct ptwho_thread thread = { leaving->pid, leaving->tid, .flags = PTWHO_THREAD_KERNEL };
	struct identity owner = NOBODY;

	if (leaving->tid) {
		identify_host(&cpu->machine->owners, NULL, cpu->root, &owner);
		if (cpu->loss || owner.pid != leaving->pid || leaving->tid != leaving->pid)
			return;
		thread.flags = 0;
		thread.born = thread.process_born = owner.process_born;
		thread.space = (struct ptwho_space){ cpu->root, owner.space_id };
		memcpy(thread.comm, owner.comm, sizeof(thread.comm));
	}
	set_thread(cpu, &thread);
}

/*
 * The two clocks may disagree by more than the time from sched_switch to the CR3 write, so the
 * switch may be seen on either side of its PIP. The span ends at the PIP wherever there is one.
 */
static int take_switch(struct cpu_context *cpu, const struct ptwho_record *record,
		       const struct ptwho_thread *next)
{
	bool root_came_first;
	int err = 0;

	if (cpu->has_incoming && !in_guest(cpu))
		err = cpu_context_cut(cpu, cpu->incoming_time);
	admit_incoming(cpu);
	if (!cpu->thread_serial)
		infer_thread(cpu, record);

	if (!cpu->loss && (in_guest(cpu) || !thread_runs_on(next, cpu->root))) {
		cpu->incoming = *next;
		cpu->incoming_time = record->time;
		cpu->has_incoming = true;
		return err;
	}

	root_came_first = !cpu->loss && cpu->thread_serial && next->space.root == cpu->root &&
			  !thread_runs_on(&cpu->thread, cpu->root) && cpu->thread.pid != next->pid;
	if (!err && (!cpu->loss || is_blind(cpu)) && !root_came_first)
		err = cpu_context_cut(cpu, record->time);
	set_thread(cpu, next);
	return err;
}

/* No PIP is to come, so the scheduler's word is all there is, for the root too. */
static int take_unseen_switch(struct cpu_context *cpu, uint64_t time,
			      const struct ptwho_thread *next)
{
	int err = !cpu->loss || is_blind(cpu) ? cpu_context_cut(cpu, time) : 0;

	cpu->untraced = next->tid == NO_ID;
	if (cpu->untraced)
		return err;
	if (!cpu->loss &&
	    (cpu->thread.tid != next->tid || cpu->thread.space.id != next->space.id)) {
		cpu->root = next->space.root;
		cpu->in_user_half = false;
	}
	set_thread(cpu, next);
	return err;
}

static void update_thread(struct cpu_context *cpu, const struct ptwho_thread *thread,
			  int32_t old_tid)
{
	if (cpu->has_incoming && cpu->incoming.tid == old_tid)
		cpu->incoming = *thread;
	else if (cpu->thread_serial && cpu->thread.tid == old_tid)
		set_thread(cpu, thread);
}

int cpu_context_take_record(struct cpu_context *cpu, const struct ptwho_record *record,
			    const void *payload)
{
	struct ptwho_switch change;
	struct ptwho_exec exec;
	const struct ptwho_thread *thread = &exec.thread; /* with which each of these begins */

	record_read(&exec, sizeof(exec), record, payload);
	switch (record->type) {
	case PTWHO_RECORD_SWITCH:
		record_read(&change, sizeof(change), record, payload);
		if (change.flags & PTWHO_SWITCH_UNSEEN)
			return take_unseen_switch(cpu, record->time, thread);
		return take_switch(cpu, record, thread);
	case PTWHO_RECORD_THREAD:
		if (thread->flags & PTWHO_THREAD_RUNNING && !cpu->thread_serial &&
		    !cpu->has_incoming)
			set_thread(cpu, thread);
		return 0;
	case PTWHO_RECORD_EXEC:
		update_thread(cpu, thread, exec.old_tid ?: thread->tid);
		return 0;
	case PTWHO_RECORD_RENAME:
		update_thread(cpu, thread, thread->tid);
		return 0;
	default:
		return 0;
	}
}

void cpu_context_forget_thread(struct cpu_context *cpu)
{
	cpu->thread_serial = 0;
	cpu->has_incoming = false;
}

void cpu_context_configure(struct cpu_context *cpu, const struct ptwho_cpu *setup)
{
	uint64_t ctl = setup->rtit_ctl;

	/* With neither OS nor User, the settings are not known, as for a raw stream. */
	cpu->hides_roots = (ctl & RTIT_USER && !(ctl & RTIT_OS)) || ctl & RTIT_CR3_FILTER;
	cpu->hides_entries = cpu->hides_roots || (ctl & RTIT_OS && !(ctl & RTIT_USER));
}

void cpu_context_init(struct cpu_context *cpu, struct machine *machine, uint32_t number)
{
	*cpu = (struct cpu_context){ .machine = machine,
				     .open.cpu = number,
				     .loss = PTWHO_GAP_OFFLINE };
}
