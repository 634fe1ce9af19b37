// SPDX-License-Identifier: MIT
/*
 * Merges the sideband and all CPUs' steps into one order, for the listeners that need it. At equal
 * times, sideband comes first and then CPUs by number, however the input was cut into records.
 */
#include "attrib/state.h"

static int await_turn(struct analysis *analysis, struct cpu *cpu, uint64_t limit)
{
	const struct step_queue *queue = &cpu->stream.queue;

	if (queue->head == queue->ready || first_step_time(cpu) > limit)
		return 0;
	return heap_push(&analysis->turns, first_step_time(cpu), cpu->context.open.cpu, cpu);
}

/* Takes the first CPU's steps until it is the turn of another, or of the sideband. */
static int take_turn(struct analysis *analysis, uint64_t limit)
{
	struct heap *turns = &analysis->turns;
	struct cpu *cpu = heap_pop(turns);
	uint64_t until = limit;
	int err;

	if (turns->count)
		until = heap_time(turns) - (turns->entries[0].rank < cpu->context.open.cpu);
	if (record_queue_has(&analysis->sideband, until))
		until = record_queue_time(&analysis->sideband) - 1;
	note_late_steps(cpu, analysis->now);
	err = cpu_context_take_steps(&cpu->context, &cpu->stream.queue, until);
	return err ?: await_turn(analysis, cpu, limit);
}

int take_in_order(struct analysis *analysis, uint64_t limit)
{
	struct heap *turns = &analysis->turns;
	int err = 0;

	turns->count = 0;
	for (struct cpu *cpu = analysis->first_cpu; cpu && !err; cpu = cpu->next)
		err = await_turn(analysis, cpu, limit);
	while (!err) {
		if (record_queue_has(&analysis->sideband, min_u64(heap_time(turns), limit)))
			err = take_next_record(analysis);
		else if (turns->count)
			err = take_turn(analysis, limit);
		else
			break;
	}
	for (struct cpu *cpu = analysis->first_cpu; cpu && !err; cpu = cpu->next)
		err = count_exits(analysis, cpu, limit);
	return err;
}
