// SPDX-License-Identifier: MIT
/*
 * Turns the CPUs' trace, gap and clock records into steps. A file's reader scans ahead on other
 * threads, but a live source cannot. Its records are put aside here, and the groups decode them in
 * parallel.
 */
#include "attrib/state.h"
#include "util/array.h"

/* When one CPU starts, others may have too. Their first records are awaited for this long. */
#define START_GRACE_NS (250 * NSEC_PER_MSEC)

int decode_record(struct cpu *cpu, const struct ptwho_record *record, const void *payload)
{
	struct stream *stream = &cpu->stream;
	bool was_active = stream->active;
	int err = stream_put(stream, record, payload);

	if (err)
		return err;
	cpu->began = cpu->began ?: stream->reached;
	if (!was_active && stream->active && stream->host->flags & PTWHO_HOST_HAS_CLOCK)
		cpu->grace_until = max_u64(stream->reached, record->time) + START_GRACE_NS;
	return 0;
}

int decode_later(struct analysis *analysis, struct cpu *cpu, const struct ptwho_record *record,
		 const void *payload)
{
	size_t size = record_stored_bytes(record->size);
	struct ptwho_record *copy;

	if (array_reserve(&cpu->undecoded, &cpu->undecoded_capacity, cpu->undecoded_bytes + size))
		return -ENOMEM;
	copy = (struct ptwho_record *)(cpu->undecoded + cpu->undecoded_bytes);
	*copy = *record;
	record_read(copy + 1, record->size, record, payload);
	cpu->undecoded_bytes += size;
	analysis->undecoded_bytes += size;
	return 0;
}

static int decode_cpu(struct analysis *analysis, struct cpu *cpu)
{
	int err = 0;

	for (size_t at = 0; at < cpu->undecoded_bytes && !err;) {
		const struct ptwho_record *record = (const void *)(cpu->undecoded + at);

		err = decode_record(cpu, record, record + 1);
		at += record_stored_bytes(record->size);
	}
	cpu->undecoded_bytes = 0;
	return err;
}

int decode_all(struct analysis *analysis)
{
	analysis->undecoded_bytes = 0;
	return for_all_cpus(analysis, decode_cpu);
}
