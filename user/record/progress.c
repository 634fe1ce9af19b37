// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "record/progress.h"
#include "util/array.h"
#include "util/util.h"

static struct progress_cpu *get_cpu(struct progress *progress, uint32_t number)
{
	if (array_reserve(&progress->cpus, &progress->capacity, number + 1))
		return NULL;
	while (progress->count <= number)
		progress->cpus[progress->count++] = (struct progress_cpu){};
	return &progress->cpus[number];
}

int progress_note(struct progress *progress, const struct ptwho_record *record, const void *payload)
{
	struct progress_cpu *cpu;

	if (record->type == PTWHO_RECORD_HOST)
		record_read(&progress->host, sizeof(progress->host), record, payload);
	if ((record->type != PTWHO_RECORD_CPU && record->type != PTWHO_RECORD_CLOCK) ||
	    record->cpu >= PTWHO_MAX_CPUS)
		return 0;

	cpu = get_cpu(progress, record->cpu);
	if (!cpu)
		return -ENOMEM;
	if (record->type == PTWHO_RECORD_CPU) {
		record_read(&cpu->setup, sizeof(cpu->setup), record, payload);
		return 0;
	}
	record_read(&cpu->clock, sizeof(cpu->clock), record, payload);
	if (cpu->time && cpu->clock.kind != PTWHO_CLOCK_START && record->time > cpu->time)
		progress->traced += record->time - cpu->time;
	cpu->time = cpu->clock.kind == PTWHO_CLOCK_STOP ? 0 : record->time;
	return 0;
}

int progress_copy(struct progress *to, const struct progress *from)
{
	if (array_reserve(&to->cpus, &to->capacity, from->count))
		return -ENOMEM;
	if (from->count)
		memcpy(to->cpus, from->cpus, from->count * sizeof(*to->cpus));
	to->count = from->count;
	to->host = from->host;
	to->traced = from->traced;
	return 0;
}

uint64_t progress_traced_cpus(const struct progress *progress)
{
	uint64_t count = 0;

	for (size_t i = 0; i < progress->count; i++)
		count += progress->cpus[i].setup.rtit_ctl != 0;
	return count;
}

static int put(struct record_sink *sink, uint16_t type, uint32_t cpu, uint64_t time,
	       const void *payload, size_t size)
{
	struct ptwho_record record = { .size = size, .type = type, .cpu = cpu, .time = time };

	return record_put(sink, &record, payload);
}

/* The clock record that ends a gap dates no packet, so the TSC's nominal rate is good enough. */
static uint64_t ticks_in(const struct progress *progress, uint64_t ns)
{
	return (unsigned __int128)ns * progress->host.tsc_khz / NSEC_PER_MSEC;
}

static int bridge_cpu(const struct progress *progress, uint32_t number, uint64_t until,
		      struct record_sink *sink)
{
	const struct progress_cpu *cpu = &progress->cpus[number];
	struct ptwho_gap gap = { .cause = PTWHO_GAP_SLOW_WRITER };
	struct ptwho_clock start = cpu->clock, stop = cpu->clock;
	int err;

	start.kind = PTWHO_CLOCK_START;
	stop.kind = PTWHO_CLOCK_STOP;
	stop.tsc += ticks_in(progress, until - cpu->time);

	err = put(sink, PTWHO_RECORD_CPU, number, cpu->time, &cpu->setup, sizeof(cpu->setup));
	if (err)
		return err;
	err = put(sink, PTWHO_RECORD_CLOCK, number, cpu->time, &start, sizeof(start));
	if (err)
		return err;
	err = put(sink, PTWHO_RECORD_GAP, number, until, &gap, sizeof(gap));
	if (err)
		return err;
	return put(sink, PTWHO_RECORD_CLOCK, number, until, &stop, sizeof(stop));
}

/* The part ends before @next, which tells the analysis that any CR3 may have a new owner. */
int progress_bridge(const struct progress *progress, const struct ptwho_record *next,
		    const void *payload, struct record_sink *sink)
{
	uint64_t until = next->time - !!next->time, since = until;
	struct ptwho_host host;
	int err;

	for (size_t i = 0; i < progress->count; i++)
		since = min_u64(since, progress->cpus[i].time ?: until);
	record_read(&host, sizeof(host), next, payload);
	if (since == until ||
	    memcmp(host.boot_id, progress->host.boot_id, sizeof(host.boot_id)) != 0)
		return 0;

	err = put(sink, PTWHO_RECORD_HOST, PTWHO_NO_CPU, since, &host, sizeof(host));
	for (size_t i = 0; i < progress->count && !err; i++) {
		if (progress->cpus[i].time && progress->cpus[i].time < until)
			err = bridge_cpu(progress, i, until, sink);
	}
	return err ?: put(sink, PTWHO_RECORD_END, PTWHO_NO_CPU, until, NULL, 0);
}

void progress_skip(struct progress *progress, uint64_t until)
{
	for (size_t i = 0; i < progress->count; i++) {
		struct progress_cpu *cpu = &progress->cpus[i];

		if (cpu->time && cpu->time < until) {
			cpu->clock.tsc += ticks_in(progress, until - cpu->time);
			cpu->time = until;
		}
	}
}

void progress_done(struct progress *progress)
{
	free(progress->cpus);
	*progress = (struct progress){};
}
