// SPDX-License-Identifier: MIT
/*
 * A root cannot be freed while it is loaded. So a name that is certain at one end of a vCPU's run
 * holds for as long as the trace shows that root without a break. This turns a record that says so
 * into the plain records of a name and of its end, by looking at steps that have yet to be taken.
 */
#include "attrib/state.h"

/* So that a forged capture cannot make each record cost a pass over all steps. */
#define MAX_STAY_STEPS 65536

#define PCID_BITS 0xfffull

/* The first step that waits and is not before @time. */
static const struct step *step_at(const struct step_queue *queue, uint64_t time)
{
	size_t low = queue->head, high = queue->ready;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (queue->steps[middle].time < time)
			low = middle + 1;
		else
			high = middle;
	}
	return queue->steps + low;
}

static bool loads(const struct step *step, const struct ptwho_guest_space *space)
{
	uint64_t root = step->value & ~PCID_BITS;

	return step->kind == STEP_CR3 && step->value & CR3_GUEST &&
	       (root == space->space.root || root == space->user_root);
}

/*
 * Follows the first stay of a run of @count steps, or from their end its last. If that is on the
 * space's root, it sets *@edge to the time of the stay's other end and returns true.
 */
static bool follow_stay(const struct step *steps, size_t count, bool backwards,
			const struct ptwho_guest_space *space, uint64_t *edge)
{
	bool has_begun = false;

	for (size_t i = 0; i < min_u64(count, MAX_STAY_STEPS); i++) {
		const struct step *step = &steps[backwards ? count - 1 - i : i];
		bool is_break = step->kind == STEP_LOSS || step->kind == STEP_BEGIN ||
				step->kind == STEP_END;

		if (loads(step, space)) {
			has_begun = true;
			*edge = step->time;
		} else if (is_break ||
			   (step->kind == STEP_CR3 && (has_begun || step->value & CR3_GUEST))) {
			*edge = backwards ? *edge : step->time;
			break;
		}
	}
	return has_begun;
}

static int hold_space(struct analysis *analysis, uint16_t type, uint64_t time,
		      const struct ptwho_guest_space *space)
{
	struct ptwho_record record = { sizeof(*space), type, .cpu = PTWHO_NO_CPU, .time = time };

	return record_queue_add(&analysis->sideband, time, &record, space) ? 0 : -ENOMEM;
}

int take_stay(struct analysis *analysis, const struct held_record *held)
{
	const struct step *first;
	struct ptwho_guest_stay stay;
	const struct cpu *cpu;
	uint64_t from, until, edge = 0;

	record_read(&stay, sizeof(stay), &held->record, held->payload);
	cpu = stay.cpu < PTWHO_MAX_CPUS ? analysis->cpus[stay.cpu] : NULL;
	/* All of the run's steps must be at hand. */
	if (!cpu || !cpu->stream.queue.steps || held->time < analysis->now ||
	    stay.exited < held->time || stay.exited > cpu->stream.reached)
		return 0;
	first = step_at(&cpu->stream.queue, held->time);
	if (!follow_stay(first, step_at(&cpu->stream.queue, stay.exited) - first,
			 stay.flags & PTWHO_STAY_AT_EXIT, &stay.space, &edge))
		return 0;

	/* A span has the name that holds at the step that ends it. */
	from = max_u64(stay.from, stay.flags & PTWHO_STAY_AT_EXIT ? edge : held->time);
	until = min_u64(stay.until, stay.flags & PTWHO_STAY_AT_EXIT ? stay.exited : edge + 1);
	if (from >= until)
		return 0;
	return hold_space(analysis, PTWHO_RECORD_GUEST_SPACE, from, &stay.space) ?:
		       hold_space(analysis, PTWHO_RECORD_GUEST_SPACE_END, until, &stay.space);
}
