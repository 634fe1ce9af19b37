// SPDX-License-Identifier: MIT
#include "attrib/occupant.h"
#include "capture/rtit.h"
#include "util/util.h"

#define PTI_USER_HALF 0x1000ull
#define BATCH_SPANS   64

/* In a cache key, roots and causes are told apart by a bit that no root has. */
#define KEY_LOSS 2ull

static bool in_guest(const struct occupant *cpu)
{
	return !cpu->loss && cpu->root & ROOT_GUEST;
}

/* Whether only the scheduler can tell what is loaded. */
static bool is_blind(const struct occupant *cpu)
{
	return cpu->hides_roots && cpu->loss == PTWHO_GAP_UNSTATED;
}

static inline bool lacks_sideband(const struct occupant *cpu)
{
	const struct scene *scene = cpu->scene;

	if (!(scene->host.flags & PTWHO_HOST_SIDEBAND))
		return false;
	/* Without its thread, a root may be a lazy one, unless user mode ran on it. */
	return scene->blackout || cpu->open.start < cpu->late_until ||
	       (!cpu->thread_serial && !cpu->in_user_half && !cpu->open.user_time);
}

static void identify(const struct occupant *cpu, uint8_t loss, struct identity *who)
{
	const struct ptwho_thread *thread = cpu->thread_serial ? &cpu->thread : NULL;
	const struct owners *owners = &cpu->scene->owners;

	*who = NOBODY;
	if (loss) {
		who->cause = loss;
	} else if (in_guest(cpu)) {
		identify_guest(owners, cpu->vmcs, cpu->root & ~ROOT_GUEST, who);
	} else {
		identify_host(owners, thread, cpu->loss ? cpu->thread.space.root : cpu->root, who);
		if (cpu->hides_entries && who->vm_id) {
			*who = NOBODY;
			who->cause = PTWHO_GAP_UNSTATED;
		}
	}
}

static struct known_identities *known_now(struct scene *scene)
{
	if (scene->known.generation != scene->owners.generation)
		known_forget(&scene->known);
	scene->known.generation = scene->owners.generation;
	return &scene->known;
}

static inline struct known_key key_of(const struct occupant *cpu, uint64_t root)
{
	uint64_t guest = -(root & ROOT_GUEST);

	return (struct known_key){ root, (cpu->vmcs & guest) | (cpu->thread_serial & ~guest) };
}

const struct identity *occupant_identity(struct occupant *cpu)
{
	struct known_identities *known = known_now(cpu->scene);
	uint8_t loss = is_blind(cpu) && cpu->thread_serial ? PTWHO_GAP_NONE : cpu->loss;
	const struct identity *found;
	struct known_key key;
	struct identity who;

	if (!loss && !in_guest(cpu) && cpu->untraced)
		loss = PTWHO_GAP_UNTRACED;
	if (!loss && !in_guest(cpu) && lacks_sideband(cpu))
		loss = PTWHO_GAP_SIDEBAND;
	key = loss ? (struct known_key){ KEY_LOSS, loss } : key_of(cpu, cpu->root);
	found = known_find(known, key);
	if (found)
		return found;
	identify(cpu, loss, &who);
	return known_add(known, key, &who);
}

static inline void count_user_time(struct occupant *cpu, uint64_t time)
{
	if (cpu->in_user_half)
		cpu->open.user_time += time - cpu->user_since;
	cpu->user_since = time;
}

/* The instants around a start or a stop of tracing are no news. */
static bool is_void(const struct occupant *cpu)
{
	return cpu->open.start == cpu->open.end &&
	       (cpu->loss == PTWHO_GAP_OFFLINE ||
		(cpu->loss == PTWHO_GAP_UNSTATED && !cpu->open.bytes));
}

static int tell_spans(const struct scene *scene, const struct span *spans, size_t count)
{
	int err = 0;

	for (struct listener *to = scene->listeners; to && !err; to = to->next)
		err = listener_tell_spans(to, spans, count);
	return err;
}

/* Ends the open span and opens the next. */
static int cut(struct occupant *cpu, uint64_t time, bool estimated)
{
	struct span *span = &cpu->open;
	int err = 0;

	time = max_u64(time, cpu->user_since);
	count_user_time(cpu, time);
	span->end = time;
	span->bytes = cpu->offset > span->offset ? cpu->offset - span->offset : 0;
	span->estimated |= estimated;

	if (likely(cpu->has_open && !(cpu->loss && is_void(cpu)))) {
		span->who = occupant_identity(cpu);
		err = tell_spans(cpu->scene, span, 1);
	}
	span->start = time;
	span->offset = cpu->offset;
	span->user_time = 0;
	span->estimated = estimated;
	return err;
}

int occupant_cut(struct occupant *cpu, uint64_t time)
{
	/* Time offline counts only if tracing resumes. */
	if (cpu->loss == PTWHO_GAP_OFFLINE || time <= cpu->open.start)
		return 0;
	return cut(cpu, time, false);
}

static void set_thread(struct occupant *cpu, const struct ptwho_thread *thread)
{
	cpu->thread = *thread;
	cpu->thread_serial = ++cpu->scene->thread_serial;
}

static void admit_incoming(struct occupant *cpu)
{
	if (cpu->has_incoming)
		set_thread(cpu, &cpu->incoming);
	cpu->has_incoming = false;
}

static uint64_t user_half_bit(const struct occupant *cpu)
{
	return cpu->scene->host.flags & PTWHO_HOST_PTI ? PTI_USER_HALF : 0;
}

/*
 * The bits of a step's value that are no part of its root. Bits 11:5 are address bits only under
 * PAE, which a guest may use but a 64-bit host does not. There they are PCID bits, which Skylake
 * lets through: Linux sets bit 11 in user mode.
 */
static inline uint64_t spare_bits(uint64_t value, uint64_t user_half)
{
	return value & ((value & ROOT_GUEST) - 1) & (user_half | 0xfff);
}

/* How the values of steps become roots. It is read once for a run of them. */
struct folding {
	uint64_t host_user_half;
	uint64_t guest_bit; /* ROOT_GUEST, or 0 while no vCPU is known */
};

static struct folding folding_of(const struct occupant *cpu)
{
	return (struct folding){ user_half_bit(cpu),
				 map_count(&cpu->scene->owners.vcpus) ? ROOT_GUEST : 0 };
}

static inline uint64_t fold_root(const struct occupant *cpu, struct folding folding, uint64_t value,
				 bool *user_half)
{
	uint64_t spare = spare_bits(value, folding.host_user_half);

	if (value & folding.guest_bit) {
		const struct folded_root *fold =
			owners_fold(&cpu->scene->owners, cpu->vmcs, value & ~ROOT_GUEST);

		*user_half = fold->user_half;
		return fold->root | ROOT_GUEST;
	}
	*user_half = spare & PTI_USER_HALF;
	return value - spare;
}

static int take_root(struct occupant *cpu, const struct step *step)
{
	bool user_half;
	uint64_t root = fold_root(cpu, folding_of(cpu), step->value, &user_half);
	int err;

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

static int lose_context(struct occupant *cpu, const struct step *step, enum ptwho_gap_cause cause)
{
	int err = cut(cpu, step->time, step->flags & STEP_ESTIMATED);

	cpu->has_open = true;
	cpu->loss = cause;
	cpu->root = 0;
	cpu->vmcs = 0;
	cpu->in_user_half = false;
	admit_incoming(cpu);
	return err;
}

static int take_rare_step(struct occupant *cpu, const struct step *step)
{
	int err = 0;

	switch (step->kind) {
	case STEP_VMCS:
		/* Only a PSB+ can change it inside a guest. */
		if (in_guest(cpu))
			err = cut(cpu, step->time, step->flags & STEP_ESTIMATED);
		cpu->vmcs = step->value;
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

static int tell_step(const struct occupant *cpu, const struct step *step)
{
	int err = 0;

	for (struct listener *to = cpu->scene->listeners; to && !err; to = to->next) {
		if (to->step && step->kind != STEP_GUEST_TSC)
			err = to->step(to, cpu->open.cpu, step);
	}
	return err;
}

/* Whether a change of root is all that a STEP_ROOT can mean, and listeners take spans in bulk. */
static bool is_calm(const struct occupant *cpu)
{
	const struct scene *scene = cpu->scene;

	if (scene->single_spans || scene->step_listeners || cpu->loss || cpu->has_incoming ||
	    cpu->untraced)
		return false;
	return !(scene->host.flags & PTWHO_HOST_SIDEBAND) ||
	       (cpu->thread_serial && !lacks_sideband(cpu));
}

/*
 * take_root() for a calm CPU, with its state in registers: a context-mode trace is little else. It
 * stops at a step of another kind or a new identity. Returns the number of spans that ended.
 */
static size_t take_calm_roots(struct occupant *cpu, const struct step **next,
			      const struct step *end, struct span spans[BATCH_SPANS])
{
	uint64_t root = cpu->root, since = cpu->user_since, in_user = -(uint64_t)cpu->in_user_half;
	struct known_identities *known = known_now(cpu->scene);
	struct folding folding = folding_of(cpu);
	const struct step *step = *next;
	struct span open = cpu->open;
	size_t count = 0;

	for (; step < end && step->kind == STEP_ROOT && count < BATCH_SPANS; step++) {
		bool estimated = step->flags & STEP_ESTIMATED, user_half;
		uint64_t next_root = fold_root(cpu, folding, step->value, &user_half);
		uint64_t time = max_u64(step->time, since);

		open.who = known_find(known, key_of(cpu, root));
		if (unlikely(!open.who || step->offset < open.offset))
			break;
		open.user_time += (time - since) & in_user;
		in_user = -(uint64_t)user_half;
		since = time;
		if (next_root == root)
			continue;

		spans[count++] = (struct span){ open.who,    open.start,
						time,	     open.user_time,
						open.offset, step->offset - open.offset,
						open.cpu,    open.estimated | estimated };
		root = next_root;
		open.start = time;
		open.offset = step->offset;
		open.user_time = 0;
		open.estimated = estimated;
	}

	if (step > *next)
		cpu->offset = step[-1].offset;
	cpu->root = root;
	cpu->user_since = since;
	cpu->in_user_half = in_user;
	cpu->open = open;
	*next = step;
	return count;
}

int occupant_take_steps(struct occupant *cpu, const struct step *steps, size_t count)
{
	const struct step *end = steps + count;
	struct span spans[BATCH_SPANS];
	int err = 0;

	for (const struct step *step = steps; step < end && !err; step++) {
		if (step->kind == STEP_ROOT && is_calm(cpu)) {
			err = tell_spans(cpu->scene, spans,
					 take_calm_roots(cpu, &step, end, spans));
			if (err || step == end)
				break;
		}
		/* A PSB+ has the steps of its packets before those that stand at its start. */
		if (step->kind != STEP_PACKET)
			cpu->offset = step->offset;
		if (unlikely(step->kind != STEP_ROOT))
			err = take_rare_step(cpu, step);
		else if (likely(!cpu->hides_roots))
			err = take_root(cpu, step);
		else if (cpu->loss != PTWHO_GAP_UNSTATED)
			err = lose_context(cpu, step, PTWHO_GAP_UNSTATED);
		if (unlikely(cpu->scene->step_listeners) && !err)
			err = tell_step(cpu, step);
	}
	return err;
}

/* The first switch on a CPU tells who had been running, if only by its ids. */
static void infer_thread(struct occupant *cpu, const struct ptwho_record *leaving)
{
	struct ptwho_thread thread = { leaving->pid, leaving->tid, .flags = PTWHO_THREAD_KERNEL };
	struct identity owner = NOBODY;

	if (leaving->tid) {
		identify_host(&cpu->scene->owners, NULL, cpu->root, &owner);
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
static int take_switch(struct occupant *cpu, const struct ptwho_record *record,
		       const struct ptwho_thread *next)
{
	bool root_came_first;
	int err = 0;

	if (cpu->has_incoming && !in_guest(cpu))
		err = occupant_cut(cpu, cpu->incoming_time);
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
		err = occupant_cut(cpu, record->time);
	set_thread(cpu, next);
	return err;
}

/* No PIP is to come, so the scheduler's word is all there is, for the root too. */
static int take_unseen_switch(struct occupant *cpu, uint64_t time, const struct ptwho_thread *next)
{
	int err = !cpu->loss || is_blind(cpu) ? occupant_cut(cpu, time) : 0;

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

static void update_thread(struct occupant *cpu, const struct ptwho_thread *thread, int32_t old_tid)
{
	if (cpu->has_incoming && cpu->incoming.tid == old_tid)
		cpu->incoming = *thread;
	else if (cpu->thread_serial && cpu->thread.tid == old_tid)
		set_thread(cpu, thread);
}

int occupant_take_record(struct occupant *cpu, const struct ptwho_record *record,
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

void occupant_forget_thread(struct occupant *cpu)
{
	cpu->thread_serial = 0;
	cpu->has_incoming = false;
}

void occupant_configure(struct occupant *cpu, const struct ptwho_cpu *setup)
{
	uint64_t ctl = setup->rtit_ctl;

	/* With neither OS nor User, the settings are not known, as for a raw stream. */
	cpu->hides_roots = (ctl & RTIT_USER && !(ctl & RTIT_OS)) || ctl & RTIT_CR3_FILTER;
	cpu->hides_entries = cpu->hides_roots || (ctl & RTIT_OS && !(ctl & RTIT_USER));
}

void occupant_init(struct occupant *cpu, struct scene *scene, uint32_t number)
{
	*cpu = (struct occupant){ .scene = scene, .open.cpu = number, .loss = PTWHO_GAP_OFFLINE };
}
