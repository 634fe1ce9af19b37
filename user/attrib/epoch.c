// SPDX-License-Identifier: MIT
/*
 * Attributes a stretch of time in two phases. First the caller's thread takes all of its sideband:
 * the owners keep their earlier values, and what concerns one CPU is put aside for that CPU. Then
 * nothing that is shared changes, and each group of CPUs takes its steps with no lock.
 */
#include "attrib/state.h"

/* An epoch ends early at this many deferred calls. One loss of sideband makes two for each CPU. */
#define MAX_DEFERRED_CALLS (256u << 10)

static int take_cpu(struct analysis *analysis, struct cpu *cpu)
{
	struct step_queue *steps = &cpu->stream.queue;
	int err = 0;

	note_late_steps(cpu, analysis->epoch_start);
	for (size_t i = 0; i < cpu->call_count && !err; i++) {
		const struct deferred_call *deferred = &cpu->calls[i];

		if (!deferred->call.run)
			continue;
		/* Steps come after the records of the same time. */
		if (deferred->at.time)
			err = cpu_context_take_steps(&cpu->context, steps, deferred->at.time - 1);
		err = err ?: take_guest_switches(cpu, deferred->at);
		cpu_context_move_to(&cpu->context, deferred->at);
		err = err ?: deferred->call.run(&deferred->call);
	}
	err = err ?: cpu_context_take_steps(&cpu->context, steps, analysis->epoch_end);
	err = err ?: take_guest_switches(cpu, (struct instant){ analysis->epoch_end, STEP_RANK });
	return err ?: count_exits(analysis, cpu, analysis->epoch_end);
}

static void run_group(struct pool_task *task)
{
	struct cpu_group *group = container_of(task, struct cpu_group, task);
	struct analysis *analysis = group->analysis;
	int err = 0;

	for (struct cpu *cpu = group->first_cpu; cpu && !err; cpu = cpu->next_in_group)
		err = analysis->work(analysis, cpu);
	group->err = err;
}

int for_all_cpus(struct analysis *analysis, int (*work)(struct analysis *analysis, struct cpu *cpu))
{
	struct cpu_group *groups = analysis->groups, *end = groups + analysis->group_count;
	bool parallel = analysis->group_count > 1 && analysis->cpu_count > 1;
	int err = 0;

	analysis->work = work;
	for (struct cpu_group *group = groups; parallel && group < end; group++) {
		group->task.run = run_group;
		if (group->first_cpu)
			pool_submit(analysis->ahead.pool, &group->task, true);
	}
	for (struct cpu_group *group = groups; group < end; group++) {
		if (!group->first_cpu)
			continue;
		if (parallel)
			pool_wait(analysis->ahead.pool, &group->task);
		else
			run_group(&group->task);
		err = err ?: group->err;
	}
	return err;
}

static int take_one_epoch(struct analysis *analysis, uint64_t limit)
{
	struct record_queue *sideband = &analysis->sideband;
	struct owners *owners = &analysis->machine.owners;
	int err = 0;

	analysis->epoch_start = analysis->now;
	analysis->epoch_number++;
	analysis->deferred_calls = 0;
	owners->keeps_past = analysis->defers = true;
	while (!err && record_queue_has(sideband, limit) &&
	       analysis->deferred_calls < MAX_DEFERRED_CALLS)
		err = take_next_record(analysis);
	analysis->defers = false;
	analysis->epoch_end = limit;
	if (record_queue_has(sideband, limit))
		analysis->epoch_end = max_u64(record_queue_time(sideband), 1) - 1;

	err = err ?: for_all_cpus(analysis, take_cpu);
	for (struct cpu *cpu = analysis->first_cpu; cpu; cpu = cpu->next)
		cpu->call_count = 0;
	owners_end_epoch(owners);
	return err;
}

int take_epoch(struct analysis *analysis, uint64_t limit)
{
	while (!analysis->epoch_error) {
		analysis->epoch_error = take_one_epoch(analysis, limit);
		if (!record_queue_has(&analysis->sideband, limit))
			break;
	}
	return analysis->epoch_error;
}
