// SPDX-License-Identifier: MIT
#include "record/late_start.h"

static int put_once_started(struct record_sink *sink, const struct ptwho_record *record,
			    const void *payload)
{
	struct late_start *late = (struct late_start *)sink;
	uint32_t cpu = record->cpu;
	struct ptwho_clock clock;

	if (!record_is_of_stream(record) || cpu >= PTWHO_MAX_CPUS)
		return record_put(late->next, record, payload);
	if (record->type == PTWHO_RECORD_CPU) {
		if (late->described[cpu])
			return 0;
		late->described[cpu] = true;
		return record_put(late->next, record, payload);
	}
	if (record->type != PTWHO_RECORD_CLOCK)
		return late->last_clock[cpu] ? record_put(late->next, record, payload) : 0;

	record_read(&clock, sizeof(clock), record, payload);
	if (!late->last_clock[cpu]) {
		if (record->time < late->since || clock.kind == PTWHO_CLOCK_STOP)
			return 0;
		clock.kind = PTWHO_CLOCK_START;
	} else if (record->time == late->last_clock[cpu] && clock.kind == PTWHO_CLOCK_START) {
		return 0;
	}
	late->last_clock[cpu] = record->time;
	return record_put(late->next, record, &clock);
}

void late_start_init(struct late_start *late, uint64_t since, struct record_sink *next)
{
	*late = (struct late_start){ { put_once_started }, next, since };
}
