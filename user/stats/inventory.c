// SPDX-License-Identifier: MIT
#include <errno.h>

#include "stats/inventory.h"
#include "util/util.h"

static int count_stream(struct inventory *inventory, const struct ptwho_record *record,
			const void *payload)
{
	struct cpu_inventory *cpu;
	struct ptwho_gap gap;
	uint64_t bytes;

	if (record->cpu >= PTWHO_MAX_CPUS)
		return 0;
	cpu = map_get(&inventory->cpus, &record->cpu);
	if (!cpu)
		return -ENOMEM;
	cpu->cpu = record->cpu;

	switch (record->type) {
	case PTWHO_RECORD_CPU:
		record_read(&cpu->setup, sizeof(cpu->setup), record, payload);
		break;
	case PTWHO_RECORD_TRACE:
		bytes = inventory->excerpt ? excerpt_count(inventory->excerpt, record->cpu,
							   record->offset, record->size) :
					     record->size;
		cpu->bytes += bytes;
		cpu->open_gap = PTWHO_GAP_NONE;
		inventory->bytes += bytes;
		break;
	case PTWHO_RECORD_CLOCK:
		cpu->ticks++;
		inventory->first_time = min_u64(inventory->first_time ?: UINT64_MAX, record->time);
		inventory->last_time = max_u64(inventory->last_time, record->time);
		break;
	default:
		record_read(&gap, sizeof(gap), record, payload);
		if (gap.cause != cpu->open_gap && gap.cause < PTWHO_GAP_CAUSES) {
			cpu->gaps++;
			inventory->gaps[gap.cause]++;
		}
		cpu->open_gap = gap.cause;
	}
	return 0;
}

/*
 * Every dump states all threads again, also those whose fork was recorded. A dump has an idle task
 * only if it happens to run, so those are left out.
 */
static int count_thread(struct inventory *inventory, const struct ptwho_record *record,
			const void *payload)
{
	struct ptwho_thread thread;
	uint64_t *born;

	record_read(&thread, sizeof(thread), record, payload);
	born = map_find(&inventory->births, &thread.tid);
	if (!thread.tid || (born && *born == thread.born))
		return 0;
	born = map_get(&inventory->births, &thread.tid);
	if (!born)
		return -ENOMEM;
	*born = thread.born;
	inventory->threads += record->type == PTWHO_RECORD_THREAD;
	return 0;
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct inventory *inventory = container_of(sink, struct inventory, sink);
	struct ptwho_sideband_lost lost;

	if (inventory->selection && !selection_has_cpu(inventory->selection, record->cpu))
		return 0;
	switch (record->type) {
	case PTWHO_RECORD_CPU:
	case PTWHO_RECORD_TRACE:
	case PTWHO_RECORD_CLOCK:
	case PTWHO_RECORD_GAP:
		return count_stream(inventory, record, payload);
	case PTWHO_RECORD_HOST:
		record_read(&inventory->host, sizeof(inventory->host), record, payload);
		break;
	case PTWHO_RECORD_SIDEBAND_LOST:
		record_read(&lost, sizeof(lost), record, payload);
		inventory->gaps[PTWHO_GAP_SIDEBAND] += !(lost.flags & PTWHO_LOST_CONTINUES);
		break;
	case PTWHO_RECORD_THREAD:
		return count_thread(inventory, record, payload);
	case PTWHO_RECORD_FORK:
		inventory->forks++;
		return count_thread(inventory, record, payload);
	case PTWHO_RECORD_EXEC:
		inventory->execs++;
		break;
	case PTWHO_RECORD_SWITCH:
		inventory->switches++;
		break;
	case PTWHO_RECORD_VCPU:
		inventory->vcpu_records++;
		break;
	default:
		inventory->other_records++;
	}
	return 0;
}

void inventory_init(struct inventory *inventory)
{
	*inventory = (struct inventory){
		.sink.put = put,
		.cpus = MAP_OF(uint32_t, struct cpu_inventory),
		.births = MAP_OF(int32_t, uint64_t),
	};
}

void inventory_done(struct inventory *inventory)
{
	map_clear(&inventory->cpus);
	map_clear(&inventory->births);
}
