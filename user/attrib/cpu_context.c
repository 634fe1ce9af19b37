// SPDX-License-Identifier: MIT
#include <errno.h>

#include "attrib/cpu_thread.h"
#include "record/rtit.h"
#include "util/util.h"

#define SPANS_AT_ONCE 64

/* A recorder's CPUs all stop within this time. One that stopped earlier went offline. */
#define STOPPING_NS NSEC_PER_SEC

/* A guest's CR3 that must not be shown, since it may be that of a nested guest. */
#define UNKNOWN_GUEST_CR3 NO_ADDRESS

static inline bool is_late(const struct cpu_context *cpu)
{
	return cpu->open.start < cpu->late_until;
}

static inline bool lacks_sideband(const struct cpu_context *cpu)
{
	if (!(cpu->machine->host.flags & PTWHO_HOST_SIDEBAND))
		return false;
	/* Without its thread, a CR3 may be one that a kernel thread kept, unless user mode ran. */
	return cpu->sideband_gaps || is_late(cpu) ||
	       (!cpu->has_thread && !cpu->in_user_half && !cpu->open.user_time);
}

void cpu_context_forget_identities(struct cpu_context *cpu)
{
	forget_thread_answers(cpu);
	cpu->view.until = UINT64_MAX;
	cpu->owners_changes = cpu->machine->owners.changes;
}

void cpu_context_move_to(struct cpu_context *cpu, struct instant at)
{
	cpu->view.at = at;
	if (at.time >= cpu->view.until || cpu->owners_changes != cpu->machine->owners.changes)
		cpu_context_forget_identities(cpu);
}

static const struct identity *intern_unknown(struct cpu_context *cpu, enum ptwho_gap_cause cause)
{
	struct identity who = NOBODY;

	who.cause = cause;
	return identity_intern(cpu->index, &who);
}

/* The loaded VMCS, or 0 if it must not be named. */
static uint64_t trusted_vmcs(struct cpu_context *cpu)
{
	const struct ptwho_thread *thread = cpu->has_thread_ids ? &cpu->thread : NULL;

	if (!owners_trust_vmcs(&cpu->machine->owners, &cpu->view, cpu->vmcs, thread))
		return 0;
	return cpu->vmcs;
}

static inline uint32_t running_cgroup(const struct cpu_context *cpu)
{
	return cpu->has_thread_ids ? cpu->cgroup : 0;
}

static const struct identity *intern_guest(struct cpu_context *cpu, uint64_t cr3)
{
	const struct owners *owners = &cpu->machine->owners;
	uint64_t vmcs = trusted_vmcs(cpu);
	struct identity who = NOBODY;

	identify_guest(owners, &cpu->view, vmcs,
		       cr3 == UNKNOWN_GUEST_CR3 ? NO_ADDRESS : cr3 & ~CR3_GUEST, &who);
	if (cr3 != UNKNOWN_GUEST_CR3) {
		struct guest_turns turns = owners_guest_turns(owners, &cpu->view, vmcs);

		name_guest_thread(&turns, &who);
	}
	who.vmcs = cpu->vmcs ?: NO_ADDRESS;
	who.host_cgroup = running_cgroup(cpu);
	return identity_intern(cpu->index, &who);
}

static const struct identity *intern_host(struct cpu_context *cpu, uint64_t cr3)
{
	struct identity who = NOBODY;

	identify_host(&cpu->machine->owners, &cpu->view, cpu->has_thread ? &cpu->thread : NULL, cr3,
		      &who);
	/* The time of a vCPU's thread may then be its guest's. */
	if (cpu->hides_entries && who.vcpu != NO_ID)
		return intern_unknown(cpu, PTWHO_GAP_UNSTATED);
	if (who.tid > 0)
		who.cgroup = who.host_cgroup = cpu->cgroup;
	return identity_intern(cpu->index, &who);
}

const struct identity *cpu_context_identity(struct cpu_context *cpu)
{
	uint64_t cr3 = cpu->loss ? cpu->thread.space.root : cpu->cr3;

	if (in_guest(cpu) && is_late(cpu) && cpu->machine->host.flags & PTWHO_HOST_SIDEBAND)
		return intern_unknown(cpu, PTWHO_GAP_SIDEBAND);
	if (in_guest(cpu))
		return cpu->who = cpu->who ?: intern_guest(cpu, cpu->cr3);
	if (cpu->loss && !(lacks_pips(cpu) && cpu->has_thread))
		return intern_unknown(cpu, cpu->loss);
	if (cpu->untraced)
		return intern_unknown(cpu, PTWHO_GAP_UNTRACED);
	if (lacks_sideband(cpu))
		return intern_unknown(cpu, PTWHO_GAP_SIDEBAND);
	if (!cpu->thread_who || cpu->thread_cr3 != cr3) {
		cpu->thread_who = intern_host(cpu, cr3);
		cpu->thread_cr3 = cr3;
	}
	return cpu->thread_who;
}

static inline void count_user_time(struct cpu_context *cpu, uint64_t time)
{
	cpu->open.user_time += (time - cpu->user_since) & -(uint64_t)cpu->in_user_half;
	cpu->user_since = time;
}

bool cpu_context_is_stopped(const struct cpu_context *cpu)
{
	return cpu->loss == PTWHO_GAP_OFFLINE || cpu->loss == PTWHO_GAP_NOT_RECORDING;
}

/* Starting or stopping the trace leaves spans of no length, which would only be noise. */
static bool is_void(const struct cpu_context *cpu, uint64_t end)
{
	return cpu->open.start == end &&
	       (cpu_context_is_stopped(cpu) ||
		(cpu->loss == PTWHO_GAP_UNSTATED && cpu->offset <= cpu->open.offset));
}

static inline int tell(struct listener *to, const struct span *spans, size_t count)
{
	int err = 0;

	if (to->spans)
		return to->spans(to, spans, count);
	for (size_t i = 0; i < count && !err; i++)
		err = to->span(to, &spans[i]);
	return err;
}

static int tell_selected_part(const struct machine *machine, const struct span *span)
{
	bool selected = identity_notes(span->who)->selected;
	struct span part = *span;
	int err = 0;

	if (!selection_clip_span(machine->selection, &part))
		return 0;
	for (struct listener *to = machine->hear_selected_spans; to && !err;
	     to = to->next_for_spans) {
		if (selected || to->hears == HEARS_SELECTED_TIME ||
		    (to->hears == HEARS_SELECTED_OR_UNKNOWN && span->who->where == WHERE_UNKNOWN))
			err = tell(to, &part, 1);
	}
	return err;
}

static int tell_spans(const struct machine *machine, const struct span *first,
		      const struct span *end)
{
	const struct span *span;
	int err = 0;

	if (first == end)
		return 0;
	for (struct listener *to = machine->hear_all_spans; to && !err; to = to->next_for_spans)
		err = tell(to, first, end - first);
	for (span = first; machine->hear_selected_spans && span < end && !err; span++)
		err = tell_selected_part(machine, span);
	return err;
}

/* Ends the open span and opens the next. Appends the former at *@next, unless it is void. */
static ALWAYS_INLINE int end_span(struct cpu_context *cpu, uint64_t time, bool estimated,
				  struct span **next)
{
	struct span *open = &cpu->open;

	time = max_u64(time, cpu->user_since);
	count_user_time(cpu, time);
	if (likely(cpu->has_open && !(cpu->loss && is_void(cpu, time)))) {
		const struct identity *who = cpu->who ?: cpu_context_identity(cpu);

		if (unlikely(!who))
			return -ENOMEM;
		*(*next)++ = (struct span){
			.who = who,
			.start = open->start,
			.end = time,
			.user_time = open->user_time,
			.offset = open->offset,
			.bytes = cpu->offset - min_u64(open->offset, cpu->offset),
			.cpu = open->cpu,
			.estimated = open->estimated | estimated,
		};
	}
	open->start = time;
	open->offset = cpu->offset;
	open->user_time = 0;
	open->estimated = estimated;
	return 0;
}

int cpu_context_end_span(struct cpu_context *cpu, uint64_t time, bool estimated)
{
	struct span span, *end = &span;

	return end_span(cpu, time, estimated, &end) ?: tell_spans(cpu->machine, &span, end);
}

int cpu_context_cut(struct cpu_context *cpu, uint64_t time)
{
	/* Time without tracing counts only if tracing resumes. */
	if (cpu_context_is_stopped(cpu) || time <= cpu->open.start)
		return 0;
	return cpu_context_end_span(cpu, time, false);
}

void cpu_context_end_recording(struct cpu_context *cpu, uint64_t end)
{
	if (cpu->loss == PTWHO_GAP_OFFLINE && end - min_u64(end, cpu->open.start) <= STOPPING_NS)
		cpu->loss = PTWHO_GAP_NOT_RECORDING;
}

static void set_vmcs(struct cpu_context *cpu, uint64_t vmcs)
{
	cpu->vmcs = vmcs;
	cpu->may_be_nested = false;
	cpu->shortcuts[CR3_GUEST] = NULL;
	cpu->who = NULL;
}

/*
 * After an overflow the CPU does not say again which VMCS is loaded, but a thread enters only its
 * own vCPU. If that vCPU has guests of its own, the thread does not tell which level runs.
 */
static void infer_vmcs(struct cpu_context *cpu)
{
	if (!cpu->has_thread || cpu->has_incoming || in_guest(cpu) || lacks_sideband(cpu))
		return;
	cpu->vmcs = owners_vmcs_of_thread(&cpu->machine->owners, &cpu->view, &cpu->thread,
					  &cpu->may_be_nested);
	cpu->shortcuts[CR3_GUEST] = NULL;
}

/*
 * Bits 11:5 are address bits only under PAE, which a guest may use but a 64-bit host does not.
 * There they are PCID bits, which Skylake lets through: Linux sets bit 11 in user mode.
 */
static inline uint64_t fold_host_cr3(const struct cpu_context *cpu, uint64_t payload,
				     bool *ret_user_half)
{
	uint64_t user_half = cpu->machine->host.flags & PTWHO_HOST_PTI ? PTI_USER_HALF : 0;

	*ret_user_half = payload & user_half;
	return payload & ~(user_half | 0xfff);
}

static __attribute__((noinline)) const struct shortcut *
add_shortcut(struct cpu_context *cpu, uint64_t payload, uint64_t version)
{
	struct shortcuts *table = cpu->shortcuts[payload & CR3_GUEST];
	struct shortcut shortcut = { payload, version };
	bool user_half;

	if (payload & CR3_GUEST) {
		uint64_t vmcs = trusted_vmcs(cpu);

		shortcut.cr3 =
			CR3_GUEST | owners_fold_guest_cr3(&cpu->machine->owners, &cpu->view, vmcs,
							  payload & ~CR3_GUEST, &user_half);
		shortcut.cr3 &= ~SHORTCUT_USER_HALF;
		shortcut.who = intern_guest(cpu, shortcut.cr3);
	} else {
		shortcut.cr3 = fold_host_cr3(cpu, payload, &user_half);
		shortcut.who = intern_host(cpu, shortcut.cr3);
	}
	shortcut.cr3 |= user_half ? SHORTCUT_USER_HALF : 0;
	return shortcut.who ? shortcut_add(cpu->index, table, &shortcut) : NULL;
}

static __attribute__((noinline)) bool find_shortcuts(struct cpu_context *cpu)
{
	uint64_t vmcs = trusted_vmcs(cpu);
	struct guest_turns turns = owners_guest_turns(&cpu->machine->owners, &cpu->view, vmcs);
	uint64_t parts[] = {
		owners_guest_version(&cpu->machine->owners, &cpu->view, vmcs),
		guest_turns_version(&turns),
		running_cgroup(cpu),
	};

	cpu->guest_version = hash_bytes(parts, sizeof(parts));
	cpu->shortcuts[0] = shortcuts_of(cpu->index, 0);
	cpu->shortcuts[CR3_GUEST] = cpu->shortcuts[0] ? shortcuts_of(cpu->index, cpu->vmcs) : NULL;
	return cpu->shortcuts[CR3_GUEST];
}

/* NULL if memory ran out. A host's CR3 has one only where nothing but the trace is known. */
static ALWAYS_INLINE const struct shortcut *get_shortcut(struct cpu_context *cpu, uint64_t payload)
{
	const struct shortcut *shortcut;
	uint64_t version;

	if (unlikely(!cpu->shortcuts[CR3_GUEST]) && !find_shortcuts(cpu))
		return NULL;
	shortcut = shortcut_find(cpu->shortcuts[payload & CR3_GUEST], payload);
	version = cpu->guest_version & -(payload & CR3_GUEST);
	if (likely(shortcut->who && shortcut->version == version))
		return shortcut;
	return add_shortcut(cpu, payload, version);
}

/* With @anonymous, no sideband has come or will: a raw stream. */
static ALWAYS_INLINE int take_pip(struct cpu_context *cpu, const struct step *step, bool anonymous,
				  struct span **next)
{
	const struct identity *who = NULL;
	bool user_half = false;
	uint64_t cr3;
	int err;

	if (!anonymous && unlikely(!cpu->vmcs) && step->value & CR3_GUEST)
		infer_vmcs(cpu);
	if (!anonymous && !(step->value & CR3_GUEST)) {
		cr3 = fold_host_cr3(cpu, step->value, &user_half);
	} else if (!anonymous && unlikely(cpu->may_be_nested)) {
		cr3 = UNKNOWN_GUEST_CR3;
	} else {
		const struct shortcut *shortcut = get_shortcut(cpu, step->value);

		if (unlikely(!shortcut))
			return -ENOMEM;
		cr3 = shortcut->cr3 & ~SHORTCUT_USER_HALF;
		user_half = shortcut->cr3 & SHORTCUT_USER_HALF;
		who = shortcut->who;
	}

	if (cr3 == cpu->cr3 && !cpu->loss) {
		count_user_time(cpu, max_u64(step->time, cpu->user_since));
		cpu->in_user_half = user_half;
		return 0;
	}
	err = end_span(cpu, step->time, step->flags & STEP_ESTIMATED, next);
	cpu->loss = PTWHO_GAP_NONE;
	cpu->cr3 = cr3;
	cpu->in_user_half = user_half;
	cpu->who = is_late(cpu) ? NULL : who;
	if (unlikely(cpu->has_incoming) && !(cr3 & CR3_GUEST) &&
	    thread_runs_on(&cpu->incoming, cr3))
		admit_incoming(cpu);
	return err;
}

static int lose_context(struct cpu_context *cpu, const struct step *step,
			enum ptwho_gap_cause cause)
{
	int err = cpu_context_end_span(cpu, step->time, step->flags & STEP_ESTIMATED);

	cpu->has_open = true;
	cpu->loss = cause;
	cpu->cr3 = 0;
	cpu->in_user_half = false;
	set_vmcs(cpu, 0);
	admit_incoming(cpu);
	return err;
}

static int take_rare_step(struct cpu_context *cpu, const struct step *step)
{
	int err = 0;

	switch (step->kind) {
	case STEP_CR3: /* where the settings make PIPs meaningless */
		return cpu->loss == PTWHO_GAP_UNSTATED ?
			       0 :
			       lose_context(cpu, step, PTWHO_GAP_UNSTATED);
	case STEP_VMCS:
		/* Only a PSB+ can change it inside a guest. */
		if (in_guest(cpu))
			err = cpu_context_end_span(cpu, step->time, step->flags & STEP_ESTIMATED);
		set_vmcs(cpu, step->value);
		if (in_guest(cpu))
			watch_guest_switches(cpu);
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

/* Whether something that the CPU has looked up changes before @step. */
static inline bool is_stale_at(const struct cpu_context *cpu, const struct step *step,
			       bool anonymous)
{
	return !anonymous && unlikely(step->time >= cpu->view.until);
}

static int catch_up_with(struct cpu_context *cpu, const struct step *step)
{
	struct instant at = { step->time, STEP_RANK };
	bool has_switches = guest_threads_exist(&cpu->machine->owners.guest_threads);
	int err = has_switches ? cpu_context_take_guest_switches(cpu, at) : 0;

	cpu_context_move_to(cpu, at);
	if (has_switches)
		watch_guest_switches(cpu);
	return err;
}

static inline void reach_step(struct cpu_context *cpu, const struct step *step)
{
	cpu->view.at.time = step->time;
	/* In a PSB+, the steps of single packets come before those that stand at its start. */
	if (step->kind != STEP_PACKET)
		cpu->offset = step->offset;
}

static inline bool is_pip(const struct cpu_context *cpu, const struct step *step)
{
	return step->kind == STEP_CR3 && !cpu->hides_cr3s;
}

/*
 * Takes a row of PIPs, and only then tells their spans. In loops of their own, the look-ups and the
 * listeners' sums each have many cache misses in flight at once.
 */
static ALWAYS_INLINE int take_pips(struct cpu_context *cpu, const struct step **first,
				   const struct step *end, uint64_t limit, bool anonymous)
{
	struct span spans[SPANS_AT_ONCE], *next = spans;
	const struct step *step = *first;
	int err;

	/* An ordered listener may ask who runs, and must not get an answer from the future. */
	end = step + min_u64(end - step, cpu->machine->by_epochs ? SPANS_AT_ONCE : 1);
	do {
		reach_step(cpu, step);
		err = take_pip(cpu, step, anonymous, &next);
	} while (++step < end && step->kind == STEP_CR3 && step->time <= limit &&
		 !is_stale_at(cpu, step, anonymous) && likely(!err));
	*first = step;
	return err ?: tell_spans(cpu->machine, spans, next);
}

static ALWAYS_INLINE int take_steps(struct cpu_context *cpu, struct step_queue *queue,
				    uint64_t limit, bool anonymous)
{
	const struct step *step = queue->steps + queue->head, *end = queue->steps + queue->ready;
	int err = 0;

	while (step < end && step->time <= limit && !err) {
		if (is_stale_at(cpu, step, anonymous)) {
			err = catch_up_with(cpu, step);
			if (err)
				break;
		}
		if (is_pip(cpu, step)) {
			err = take_pips(cpu, &step, end, limit, anonymous);
		} else {
			reach_step(cpu, step);
			err = take_rare_step(cpu, step++);
		}
		if (cpu->machine->has_step_listeners && !err)
			err = tell_step(cpu, step - 1);
	}
	queue->head = step - queue->steps;
	return err;
}

int cpu_context_take_steps(struct cpu_context *cpu, struct step_queue *queue, uint64_t limit)
{
	const struct machine *machine = cpu->machine;
	int err;

	if (queue->head == queue->ready || queue->steps[queue->head].time > limit)
		return 0;
	err = catch_up_with(cpu, &queue->steps[queue->head]);
	if (err)
		return err;
	/* Host and guest then take one path, which spares a branch that cannot be foreseen. */
	if (!machine->owners.changes && !(machine->host.flags & PTWHO_HOST_SIDEBAND) &&
	    !cpu->has_thread && !cpu->has_incoming && !cpu->untraced)
		return take_steps(cpu, queue, limit, true);
	return take_steps(cpu, queue, limit, false);
}

void cpu_context_configure(struct cpu_context *cpu, const struct ptwho_cpu *setup)
{
	uint64_t ctl = setup->rtit_ctl;

	/* With neither OS nor User, the settings are not known, as for a raw stream. */
	cpu->hides_cr3s = (ctl & RTIT_USER && !(ctl & RTIT_OS)) || ctl & RTIT_CR3_FILTER;
	cpu->hides_entries = cpu->hides_cr3s || (ctl & RTIT_OS && !(ctl & RTIT_USER));
}

void cpu_context_init(struct cpu_context *cpu, const struct machine *machine,
		      struct identity_index *index, uint32_t number)
{
	*cpu = (struct cpu_context){
		.machine = machine,
		.index = index,
		.open.cpu = number,
		.loss = PTWHO_GAP_OFFLINE,
	};
}
