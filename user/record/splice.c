// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "record/payload_times.h"
#include "record/splice.h"
#include "util/util.h"

static void catch_up(struct splice_cpu *cpu)
{
	cpu->floor = cpu->sideband;
	cpu->catching_up = cpu->clock;
}

static int put_host(struct splice *splice, struct ptwho_record *record, const void *payload)
{
	struct ptwho_host host;

	record_read(&host, sizeof(host), record, payload);
	if (splice->begun && memcmp(host.name, splice->host.name, sizeof(host.name)) != 0)
		return -EXDEV;
	if (splice->begun &&
	    memcmp(host.boot_id, splice->host.boot_id, sizeof(host.boot_id)) != 0) {
		record->time -= splice->shift;
		splice->shift = (uint64_t)host.realtime_offset - splice->wall_offset;
		/* If the wall clock was wrong, the new boot would be dropped as a repeat. */
		if ((int64_t)(record->time + splice->shift) <= (int64_t)splice->newest)
			splice->shift = splice->newest + 1 - record->time;
		record->time += splice->shift;
	}
	splice->begun = true;
	splice->awaits_clock = true;
	splice->host = host;
	splice->wall_offset = (int64_t)(host.realtime_offset - splice->shift);

	for (uint32_t cpu = 0; cpu < splice->cpu_limit; cpu++)
		catch_up(&splice->cpus[cpu]);
	catch_up(&splice->cpus[PTWHO_MAX_CPUS]);

	if (!splice->shift)
		return record_put(splice->next, record, payload);
	host.realtime_offset = splice->wall_offset;
	record->size = sizeof(host);
	return record_put(splice->next, record, &host);
}

static void check_order(struct splice *splice, uint64_t time)
{
	if (splice->awaits_clock && time > splice->newest_clock)
		splice->unbroken_since = time;
	if (splice->awaits_clock && time < splice->unbroken_since)
		splice->out_of_order = true;
	splice->awaits_clock = false;
	splice->newest_clock = max_u64(splice->newest_clock, time);
}

static int put_clock(struct splice *splice, struct splice_cpu *cpu, struct ptwho_record *record,
		     const void *payload)
{
	struct ptwho_clock clock;

	record_read(&clock, sizeof(clock), record, payload);
	check_order(splice, record->time);
	if (cpu->catching_up) {
		if (record->time < cpu->clock || clock.kind == PTWHO_CLOCK_STOP)
			return 0;
		clock.kind = PTWHO_CLOCK_START;
		cpu->catching_up = false;
	}
	cpu->clock = record->time;
	splice->newest = max_u64(splice->newest, record->time);
	if (clock.realtime_offset) {
		clock.realtime_offset = (int64_t)(clock.realtime_offset - splice->shift);
		splice->wall_offset = clock.realtime_offset;
	}
	record->size = sizeof(clock);
	return record_put(splice->next, record, &clock);
}

static int put_trace(struct splice *splice, struct splice_cpu *cpu, struct ptwho_record *record,
		     const void *payload)
{
	if (cpu->catching_up) {
		splice->repeated_bytes += record->size;
		return 0;
	}
	if (record->offset + cpu->offset_shift < cpu->end)
		cpu->offset_shift = cpu->end - record->offset;
	record->offset += cpu->offset_shift;
	cpu->end = record->offset + record->size;
	return record_put(splice->next, record, payload);
}

static int put_moved(struct splice *splice, const struct ptwho_record *record, const void *payload)
{
	if (!splice->shift)
		return record_put(splice->next, record, payload);
	return record_put_shifted(splice->next, record, payload, splice->shift);
}

static int put_sideband(struct splice *splice, struct splice_cpu *cpu, struct ptwho_record *record,
			const void *payload)
{
	if (cpu->floor && record->time <= cpu->floor)
		return 0;
	cpu->sideband = max_u64(cpu->sideband, record->time);
	splice->newest = max_u64(splice->newest, record->time);
	return put_moved(splice, record, payload);
}

static int join(struct record_sink *sink, const struct ptwho_record *original, const void *payload)
{
	struct splice *splice = container_of(sink, struct splice, joiner);
	struct splice_cpu *cpu = &splice->cpus[min_u64(original->cpu, PTWHO_MAX_CPUS)];
	struct ptwho_record record = *original;

	if (record.cpu < PTWHO_MAX_CPUS)
		splice->cpu_limit = max_u64(splice->cpu_limit, record.cpu + 1);
	if (record.time)
		record.time += splice->shift;

	switch (record.type) {
	case PTWHO_RECORD_HOST:
		return put_host(splice, &record, payload);
	case PTWHO_RECORD_CLOCK:
		return put_clock(splice, cpu, &record, payload);
	case PTWHO_RECORD_TRACE:
		return put_trace(splice, cpu, &record, payload);
	case PTWHO_RECORD_GAP:
		return cpu->catching_up ? 0 : record_put(splice->next, &record, payload);
	default:
		/* Records such as CPU and end belong to each recording, so are no repeats. */
		if (record.type >> 8 == 0 && record.type != PTWHO_RECORD_SIDEBAND_LOST)
			return record_put(splice->next, &record, payload);
		/* Guests' records come late, so an old time is no sign of a (harmless) repeat. */
		if (record.type >> 8 == PTWHO_RECORD_GUEST_SPACE >> 8)
			return put_moved(splice, &record, payload);
		return put_sideband(splice, cpu, &record, payload);
	}
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct splice *splice = container_of(sink, struct splice, sink);

	return vm_aliases_put(&splice->aliases, record, payload);
}

struct splice *splice_new(struct record_sink *next)
{
	struct splice *splice = calloc(1, sizeof(*splice));

	if (splice) {
		splice->sink.put = put;
		splice->sink.ahead = next->ahead;
		splice->next = next;
		splice->joiner.put = join;
		vm_aliases_init(&splice->aliases, &splice->joiner);
	}
	return splice;
}

void splice_place(struct splice *splice, const struct ptwho_host *host, uint64_t shift)
{
	splice->wall_offset = (int64_t)(host->realtime_offset - shift);
}

void splice_free(struct splice *splice)
{
	if (splice)
		vm_aliases_done(&splice->aliases);
	free(splice);
}
