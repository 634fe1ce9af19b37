// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "stats/excerpt.h"
#include "util/array.h"
#include "util/util.h"

struct range {
	uint64_t first, end;
};

struct cpu_excerpt {
	struct range *ranges; /* in order, and apart */
	size_t count, capacity;
	struct range in_time;
	bool time_ended;
	bool open_ended; /* the last range ends at the next step */
};

static int take_span(struct listener *listener, const struct span *span)
{
	struct excerpt *excerpt = container_of(listener, struct excerpt, listener);
	struct range range = { span->offset, span->offset + span->bytes };
	struct span part = *span;
	struct cpu_excerpt *cpu;

	if (!selection_has_identity(excerpt->selection, span->who) ||
	    !selection_clip_span(excerpt->selection, &part))
		return 0;
	cpu = map_get(&excerpt->cpus, &span->cpu);
	if (!cpu || array_reserve(&cpu->ranges, &cpu->capacity, cpu->count + 1))
		return -ENOMEM;

	if (cpu->count && range.first <= cpu->ranges[cpu->count - 1].end)
		cpu->ranges[cpu->count - 1].end =
			max_u64(cpu->ranges[cpu->count - 1].end, range.end);
	else
		cpu->ranges[cpu->count++] = range;
	cpu->open_ended = true;
	return 0;
}

static int take_step(struct listener *listener, uint32_t number, const struct step *step)
{
	struct excerpt *excerpt = container_of(listener, struct excerpt, listener);
	struct cpu_excerpt *cpu = map_get(&excerpt->cpus, &number);

	if (!cpu)
		return -ENOMEM;
	if (step->kind == STEP_PACKET)
		return 0;

	/* Extend the last range up to this step. If this step ended the span, nothing changes. */
	if (cpu->open_ended)
		cpu->ranges[cpu->count - 1].end =
			max_u64(cpu->ranges[cpu->count - 1].end, step->offset);
	cpu->open_ended = false;

	if (excerpt->selection->from.kind && step->time <= excerpt->selection->start)
		cpu->in_time.first = step->offset;
	if (!cpu->time_ended)
		cpu->in_time.end = step->offset;
	cpu->time_ended = step->time >= excerpt->selection->end;
	return 0;
}

uint64_t excerpt_count(const struct excerpt *excerpt, uint32_t number, uint64_t offset,
		       uint64_t size)
{
	const struct cpu_excerpt *cpu = map_find(&excerpt->cpus, &number);
	uint64_t first, end, count = 0;
	size_t low = 0, high;

	if (!cpu)
		return 0;
	first = max_u64(offset, cpu->in_time.first);
	end = min_u64(offset + size, cpu->in_time.end);

	for (high = cpu->count; low < high;) {
		size_t middle = (low + high) / 2;

		if (cpu->ranges[middle].end <= first)
			low = middle + 1;
		else
			high = middle;
	}
	for (; first < end && low < cpu->count && cpu->ranges[low].first < end; low++)
		count +=
			min_u64(end, cpu->ranges[low].end) - max_u64(first, cpu->ranges[low].first);
	return count;
}

void excerpt_init(struct excerpt *excerpt, const struct selection *selection)
{
	*excerpt = (struct excerpt){
		.listener = { .span = take_span, .step = take_step },
		.selection = selection,
		.cpus = MAP_OF(uint32_t, struct cpu_excerpt),
	};
}

void excerpt_done(struct excerpt *excerpt)
{
	struct cpu_excerpt *cpu;

	map_for_each(&excerpt->cpus, cpu)
		free(cpu->ranges);
	map_clear(&excerpt->cpus);
}
