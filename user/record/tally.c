// SPDX-License-Identifier: MIT
#include "record/tally.h"

static void count_clock(struct tally *tally, struct tally_cpu *cpu, uint64_t time)
{
	if (!cpu->last_clock) {
		tally->cpus++;
	} else if (cpu->gap) {
		tally->losses[cpu->gap].count += cpu->gap != cpu->last_gap;
		tally->losses[cpu->gap].ns += time - cpu->last_clock;
	}
	*cpu = (struct tally_cpu){ .last_clock = time, .last_gap = cpu->gap };

	if (!tally->first_clock || time < tally->first_clock)
		tally->first_clock = time;
	if (time > tally->last_clock)
		tally->last_clock = time;
}

static void count_stream(struct tally *tally, const struct ptwho_record *record,
			 const void *payload)
{
	struct tally_cpu *cpu = &tally->per_cpu[record->cpu];
	struct ptwho_gap gap;

	if (record->type == PTWHO_RECORD_CLOCK) {
		count_clock(tally, cpu, record->time);
	} else if (record->type == PTWHO_RECORD_TRACE) {
		tally->trace_bytes += record->size;
		cpu->last_gap = PTWHO_GAP_NONE;
	} else {
		record_read(&gap, sizeof(gap), record, payload);
		if (gap.cause < PTWHO_GAP_CAUSES)
			cpu->gap = gap.cause;
	}
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct tally *tally = (struct tally *)sink;
	struct ptwho_sideband_lost lost;
	int err = record_put(tally->next, record, payload);

	if (err)
		return err;
	switch (record->type) {
	case PTWHO_RECORD_HOST:
	case PTWHO_RECORD_CPU:
	case PTWHO_RECORD_END:
		break;
	case PTWHO_RECORD_TRACE:
	case PTWHO_RECORD_GAP:
	case PTWHO_RECORD_CLOCK:
		if (record->cpu < PTWHO_MAX_CPUS)
			count_stream(tally, record, payload);
		break;
	case PTWHO_RECORD_SIDEBAND_LOST:
		record_read(&lost, sizeof(lost), record, payload);
		tally->sideband_dropped += lost.count;
		tally->losses[PTWHO_GAP_SIDEBAND].count += !(lost.flags & PTWHO_LOST_CONTINUES);
		tally->losses[PTWHO_GAP_SIDEBAND].ns += record->time - lost.since;
		break;
	default:
		tally->sideband_records++;
	}
	return 0;
}

void tally_init(struct tally *tally, struct record_sink *next)
{
	memset(tally, 0, sizeof(*tally));
	tally->sink.put = put;
	tally->next = next;
}
