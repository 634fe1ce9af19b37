// SPDX-License-Identifier: MIT
/* A sideband record takes effect on the owners, then on its CPU, and then the listeners hear it. */
#include "attrib/state.h"
#include "util/array.h"

static int call_on(struct analysis *analysis, struct cpu *cpu, const struct cpu_call *call)
{
	struct instant now = analysis->machine.owners.now;

	if (!analysis->defers) {
		cpu_context_move_to(&cpu->context, now);
		return call->run(call);
	}
	if (array_reserve(&cpu->calls, &cpu->call_capacity, cpu->call_count + 1))
		return -ENOMEM;
	cpu->calls[cpu->call_count++] = (struct deferred_call){ now, *call };
	analysis->deferred_calls++;
	return 0;
}

int analysis_call_on_cpu(struct analysis *analysis, const struct cpu_call *call)
{
	struct cpu *cpu = analysis_get_cpu(analysis, call->cpu);

	return cpu ? call_on(analysis, cpu, call) : -ENOMEM;
}

uint64_t analysis_open_epoch(const struct analysis *analysis)
{
	return analysis->defers ? analysis->epoch_number : 0;
}

struct call_ticket analysis_last_call(const struct analysis *analysis, uint32_t cpu)
{
	return (struct call_ticket){ cpu, analysis->cpus[cpu]->call_count - 1 };
}

void analysis_cancel_call(struct analysis *analysis, struct call_ticket ticket)
{
	struct cpu *cpu = analysis->cpus[ticket.cpu];

	cpu->calls[ticket.index].call.run = NULL;
	while (cpu->call_count && !cpu->calls[cpu->call_count - 1].call.run)
		cpu->call_count--;
}

static int take_own_record(const struct cpu_call *call)
{
	const struct held_record *held = call->subject;
	struct cpu *cpu = call->context;

	return cpu_context_take_record(&cpu->context, &held->record, held->payload);
}

/*
 * A CPU's own queue carries only its switches, wakes and exits. Losing those says nothing against
 * the other CPUs' threads, or against what is known of who owns a CR3.
 */
static bool concerns_one_cpu(const struct held_record *held)
{
	struct ptwho_sideband_lost lost;

	record_read(&lost, sizeof(lost), &held->record, held->payload);
	return held->record.cpu < PTWHO_MAX_CPUS && lost.count &&
	       !(lost.flags & PTWHO_LOST_ANY_KIND);
}

/* The ring that the CPUs share carries none. */
static bool may_lose_switches(const struct held_record *held)
{
	struct ptwho_sideband_lost lost;

	record_read(&lost, sizeof(lost), &held->record, held->payload);
	return held->record.cpu != PTWHO_NO_CPU || sideband_loss_is_damage(&lost) ||
	       lost.flags & PTWHO_LOST_ANY_KIND;
}

static int cross_gap_edge(const struct cpu_call *call)
{
	const struct held_record *held = call->subject;
	struct cpu *cpu = call->context;
	int err = cpu_context_cut(&cpu->context, min_u64(held->time, cpu->stream.reached));
	bool switches = may_lose_switches(held);

	cpu->context.sideband_gaps += held->is_early ? 1 : -1;
	if (switches)
		cpu->context.switch_gaps += held->is_early ? 1 : -1;
	cpu_context_forget_thread(&cpu->context, switches);
	return err;
}

static int call_on_each_cpu(struct analysis *analysis, struct held_record *held,
			    int (*run)(const struct cpu_call *call))
{
	int err = 0;

	for (struct cpu *cpu = analysis->first_cpu; cpu && !err; cpu = cpu->next)
		err = call_on(analysis, cpu, &(struct cpu_call){ run, cpu, held });
	return err;
}

static int take_host_gap_edge(struct analysis *analysis, struct held_record *held)
{
	struct owners *owners = &analysis->machine.owners;
	int err = call_on_each_cpu(analysis, held, cross_gap_edge);

	if (err)
		return err;
	analysis->host_gaps += held->is_early ? 1 : -1;
	if (may_lose_switches(held))
		analysis->switch_gaps += held->is_early ? 1 : -1;
	/* The spans that were just cut still get their names. */
	owners->now.rank++;
	return owners_doubt(owners);
}

static int call_on_own_cpu(struct analysis *analysis, struct held_record *held,
			   int (*run)(const struct cpu_call *call))
{
	struct cpu *cpu = analysis_get_cpu(analysis, held->record.cpu);

	return cpu ? call_on(analysis, cpu, &(struct cpu_call){ run, cpu, held }) : -ENOMEM;
}

/* A loss is held twice: early, for the time at which it began, and for its own time. */
static int take_gap_edge(struct analysis *analysis, struct held_record *held)
{
	int err = concerns_one_cpu(held) ? call_on_own_cpu(analysis, held, cross_gap_edge) :
					   take_host_gap_edge(analysis, held);

	for (struct listener *to = analysis->machine.listeners; to && !err; to = to->next)
		err = to->sideband_gap ? to->sideband_gap(to, held->time, held->is_early) : 0;
	return err;
}

static int tell_exits(struct analysis *analysis, struct cpu *cpu, const struct counted_exit *exit,
		      uint64_t count)
{
	struct viewpoint view = { { exit->time, STEP_RANK } };
	const struct identity *interned;
	struct identity who = NOBODY;

	identify_exit(&analysis->machine.owners, &view, exit->tid, exit->vm_id, exit->vcpu, &who);
	interned = identity_intern(cpu->context.index, &who);
	if (!interned)
		return -ENOMEM;
	for (struct listener *to = analysis->machine.listeners; to; to = to->next) {
		if (to->exits)
			to->exits(to, interned, count);
	}
	return 0;
}

static bool is_same_vcpu(const struct counted_exit *a, const struct counted_exit *b)
{
	return a->tid == b->tid && a->vm_id == b->vm_id && a->vcpu == b->vcpu;
}

int count_exits(struct analysis *analysis, struct cpu *cpu, uint64_t limit)
{
	const struct counted_exit *exits = cpu->exits;
	uint64_t count = 0;
	size_t taken = 0;
	int err = 0;

	while (!err && taken < cpu->exit_count && exits[taken].time <= limit) {
		const struct counted_exit *exit = &exits[taken++];
		uint64_t start = exit->time, end = exit->time;

		if (analysis_clip(analysis, cpu->context.open.cpu, &start, &end))
			count += 1 + (uint64_t)exit->dropped;
		if (taken < cpu->exit_count && exit[1].time <= limit &&
		    is_same_vcpu(exit, exit + 1))
			continue;
		err = count ? tell_exits(analysis, cpu, exit, count) : 0;
		count = 0;
	}
	cpu->exit_count -= taken;
	if (taken)
		memmove(cpu->exits, exits + taken, cpu->exit_count * sizeof(*exits));
	return err;
}

/* In an epoch, each CPU finds its guests' switches later. In order, they take effect at once. */
static int follow_guest_threads(struct analysis *analysis, const struct held_record *held)
{
	struct owners *owners = &analysis->machine.owners;
	struct guest_threads *threads = &owners->guest_threads;
	uint64_t changes = threads->changes;
	int err;

	if (!guest_threads_exist(threads) && held->record.type != PTWHO_RECORD_GUEST_SWITCH &&
	    held->record.type != PTWHO_RECORD_GUEST_CGROUP)
		return 0;
	err = guest_threads_put(threads, &held->record, held->payload, owners->now);
	if (analysis->defers || threads->changes == changes)
		return err;
	for (struct cpu *cpu = analysis->first_cpu; cpu && !err; cpu = cpu->next)
		err = take_guest_switches(cpu, owners->now);
	guest_threads_drop_past(threads);
	return err;
}

int take_next_record(struct analysis *analysis)
{
	struct held_record *held = record_queue_take(&analysis->sideband);
	const struct ptwho_record *record = &held->record;
	struct machine *machine = &analysis->machine;
	int err;

	if (record->type == PTWHO_RECORD_GUEST_STAY)
		return take_stay(analysis, held);
	analysis->now = max_u64(analysis->now, held->time);
	machine->owners.now = (struct instant){ held->time, machine->owners.now.rank + 1 };
	err = follow_guest_threads(analysis, held);
	if (err)
		return err;
	if (record->type == PTWHO_RECORD_SIDEBAND_LOST) {
		err = take_gap_edge(analysis, held);
		if (err || held->is_early)
			return err;
	}
	err = owners_put(&machine->owners, record, held->payload);
	if (!err && record->cpu < PTWHO_MAX_CPUS && cpu_context_wants(record))
		err = call_on_own_cpu(analysis, held, take_own_record);
	/* The threads that move may be running anywhere. */
	if (!err && record->type == PTWHO_RECORD_CGROUP_MOVE)
		err = call_on_each_cpu(analysis, held, take_own_record);
	for (struct listener *to = machine->listeners; to && !err; to = to->next)
		err = to->record ? to->record(to, record, held->payload) : 0;
	return err;
}
