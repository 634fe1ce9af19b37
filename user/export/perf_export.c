// SPDX-License-Identifier: MIT
#include <limits.h>
#include <sys/mman.h>

#include "export/packet_feed.h"
#include "export/perf_export.h"
#include "util/text.h"
#include "util/util.h"

#define CHUNK_BYTES (256u << 10)

/*
 * Over a shorter time, the jitter of two clock pairs outweighs NTP's correction of the TSC's rate,
 * so the nominal rate is used.
 */
#define SHORTEST_BASELINE_NS (100 * NSEC_PER_MSEC)

struct cpu {
	struct packet_feed feed;
	uint32_t number;
	uint64_t offset; /* in its AUX stream */
	uint64_t tsc;	 /* of its last clock record */
};

/*
 * Converts a record's time to perf's clock, which must be a linear function of the TSC. That equals
 * CLOCK_MONOTONIC at the first clock pair and then drifts from it. So sideband times are first
 * converted to TSC, to stay in step with the trace.
 */
static uint64_t perf_time(const struct perf_export *export, uint64_t time)
{
	const struct perf_writer *writer = &export->writer;
	double ticks_per_ns = writer->host.tsc_khz / 1e6, ticks;

	if (!time)
		return 0;
	if (!(writer->host.flags & PTWHO_HOST_HAS_CLOCK))
		return perf_writer_time(writer, time);
	if (!export->first.tsc)
		return time;
	if (export->latest.time - export->first.time > SHORTEST_BASELINE_NS &&
	    export->latest.tsc > export->first.tsc)
		ticks_per_ns = (double)(export->latest.tsc - export->first.tsc) /
			       (double)(export->latest.time - export->first.time);
	ticks = (double)(int64_t)(time - export->latest.time) * ticks_per_ns;
	if (ticks < -(double)export->latest.tsc || ticks > 0x1p62 || ticks < -0x1p62)
		return time;
	return perf_writer_time(writer, export->latest.tsc + (int64_t)ticks);
}

static int write_chunk(struct perf_export *export, struct cpu *cpu, uint64_t flags)
{
	struct perf_origin origin = { { -1, -1 }, .cpu = cpu->number };
	struct perf_aux aux = { cpu->offset, PERF_PADDED(cpu->feed.ready), flags };
	uint64_t tsc = cpu->tsc ?: export->latest.tsc;
	int err = 0;

	origin.time = tsc ? perf_writer_time(&export->writer, tsc) : 0;
	if (aux.size)
		err = perf_write_trace(&export->writer, cpu->number, cpu->offset, tsc,
				       cpu->feed.bytes, cpu->feed.ready);
	if (origin.time)
		perf_write_event(&export->writer, PERF_RECORD_AUX, 0, &origin, &aux, sizeof(aux));
	cpu->offset += aux.size;
	export->trace_bytes += cpu->feed.ready;
	packet_feed_drop(&cpu->feed);
	return err;
}

static bool take_clock(struct perf_export *export, struct cpu *cpu,
		       const struct ptwho_record *record, const void *payload)
{
	struct ptwho_clock clock;

	record_read(&clock, sizeof(clock), record, payload);
	cpu->tsc = clock.tsc;
	if (record->time >= export->latest.time) {
		export->latest.tsc = clock.tsc;
		export->latest.time = record->time;
	}
	if (!export->first.tsc) {
		export->first = export->latest;
		if (export->writer.host.flags & PTWHO_HOST_HAS_CLOCK)
			perf_writer_align(&export->writer, clock.tsc, record->time);
	}
	return clock.kind == PTWHO_CLOCK_STOP;
}

static int take_stream(struct perf_export *export, const struct ptwho_record *record,
		       const void *payload)
{
	struct cpu *cpu = map_get(&export->cpus, &record->cpu);
	bool stops = false;
	uint64_t gaps;
	int err;

	if (!cpu)
		return -ENOMEM;
	cpu->number = record->cpu;
	gaps = cpu->feed.gaps;
	if (record->type == PTWHO_RECORD_CPU)
		record_read(&export->writer.setup, sizeof(export->writer.setup), record, payload);
	if (record->type == PTWHO_RECORD_CLOCK)
		stops = take_clock(export, cpu, record, payload);

	err = packet_feed_put(&cpu->feed, record, payload);
	export->gaps += cpu->feed.gaps - gaps;
	if (!err && record->type == PTWHO_RECORD_GAP && cpu->feed.gaps != gaps)
		return write_chunk(export, cpu, PERF_AUX_FLAG_TRUNCATED);
	if (!err && (stops || cpu->feed.ready >= CHUNK_BYTES))
		return write_chunk(export, cpu, 0);
	return err;
}

static void write_name(struct perf_writer *writer, uint16_t misc, const struct perf_origin *origin,
		       const struct ptwho_thread *thread)
{
	struct {
		struct perf_ids ids;
		char comm[PTWHO_COMM_BYTES];
	} body = { { thread->pid, thread->tid } };

	text_copy(body.comm, sizeof(body.comm), thread->comm, sizeof(body.comm) - 1);
	perf_write_event(writer, PERF_RECORD_COMM, misc, origin, &body, sizeof(body));
}

static void write_fork(struct perf_writer *writer, uint32_t type, uint16_t misc,
		       const struct perf_origin *origin, const struct ptwho_thread *thread,
		       struct perf_ids parent)
{
	struct perf_fork body = { thread->pid, parent.pid, thread->tid, parent.tid, origin->time };

	perf_write_event(writer, type, misc, origin, &body, sizeof(body));
}

/*
 * Describes a thread that is older than the trace. Like the records that perf synthesizes from
 * /proc, its FORK and COMM have time 0, so perf processes them at once.
 */
static void write_older_thread(struct perf_writer *writer, const struct perf_origin *origin,
			       const struct ptwho_thread *thread)
{
	struct perf_origin before = { .ids = { thread->pid, thread->tid } };

	/* In a perf.data only the parent shows that this is a kernel thread, so write a FORK. */
	if (thread->flags & PTWHO_THREAD_KERNEL && thread->tid)
		write_fork(writer, PERF_RECORD_FORK, PERF_RECORD_MISC_FORK_EXEC, &before, thread,
			   (struct perf_ids){ thread->parent_pid, thread->parent_pid });
	if (*thread->comm && thread->tid)
		write_name(writer, 0, &before, thread);
	if (thread->flags & PTWHO_THREAD_RUNNING)
		perf_write_event(writer, PERF_RECORD_ITRACE_START, 0,
				 &(struct perf_origin){ before.ids, origin->time, origin->cpu },
				 &before.ids, sizeof(before.ids));
}

static void write_switch(struct perf_writer *writer, const struct perf_origin *origin,
			 const struct ptwho_switch *change)
{
	struct perf_origin next = { { change->next.pid, change->next.tid },
				    origin->time,
				    origin->cpu };
	uint16_t misc = PERF_RECORD_MISC_SWITCH_OUT;

	if (change->leave == PTWHO_LEAVE_PREEMPTED)
		misc |= PERF_RECORD_MISC_SWITCH_OUT_PREEMPT;
	perf_write_event(writer, PERF_RECORD_SWITCH_CPU_WIDE, misc, origin, &next.ids,
			 sizeof(next.ids));
	perf_write_event(writer, PERF_RECORD_SWITCH_CPU_WIDE, 0, &next, &origin->ids,
			 sizeof(origin->ids));
}

static void write_image(struct perf_writer *writer, struct perf_origin origin,
			const struct ptwho_record *record, const void *payload)
{
	uint16_t misc = PERF_RECORD_MISC_USER;
	struct ptwho_image image;
	struct {
		struct perf_mmap2 map;
		char path[PATH_MAX];
	} body;

	if (record->size <= sizeof(image))
		return;
	record_read(&image, sizeof(image), record, payload);
	body.map = (struct perf_mmap2){
		.range = { { image.pid, image.pid }, image.address, image.length, image.offset },
		.protection = PROT_READ | PROT_EXEC,
		.flags = MAP_PRIVATE,
	};
	if (image.build_id_size) {
		misc |= PERF_RECORD_MISC_MMAP_BUILD_ID;
		body.map.build_id_size = min_u64(image.build_id_size, sizeof(image.build_id));
		memcpy(body.map.build_id, image.build_id, sizeof(body.map.build_id));
	} else {
		body.map.major = image.major;
		body.map.minor = image.minor;
		body.map.inode = image.inode;
	}

	text_copy(body.path, sizeof(body.path), (const char *)payload + sizeof(image),
		  record->size - sizeof(image));
	if (image.flags & PTWHO_IMAGE_VDSO)
		memcpy(body.path, PERF_VDSO_PATH, sizeof(PERF_VDSO_PATH));
	else if (!*body.path)
		memcpy(body.path, PERF_ANONYMOUS_PATH, sizeof(PERF_ANONYMOUS_PATH));
	if (record->type == PTWHO_RECORD_IMAGE)
		origin.time = 0;
	perf_write_event(writer, PERF_RECORD_MMAP2, misc, &origin, &body,
			 sizeof(body.map) + strlen(body.path) + 1);
}

static void write_sideband(struct perf_export *export, const struct ptwho_record *record,
			   const void *payload)
{
	struct perf_writer *writer = &export->writer;
	struct perf_origin origin = { { record->pid, record->tid },
				      perf_time(export, record->time),
				      record->cpu };
	union {
		struct ptwho_thread thread;
		struct ptwho_switch change;
		struct ptwho_sideband_lost lost;
	} body;

	record_read(&body, sizeof(body), record, payload);
	switch (record->type) {
	case PTWHO_RECORD_THREAD:
		write_older_thread(writer, &origin, &body.thread);
		break;
	case PTWHO_RECORD_FORK:
		write_fork(writer, PERF_RECORD_FORK, 0, &origin, &body.thread, origin.ids);
		break;
	case PTWHO_RECORD_EXIT:
		write_fork(writer, PERF_RECORD_EXIT, 0, &origin, &body.thread,
			   (struct perf_ids){ body.thread.parent_pid, body.thread.parent_pid });
		break;
	case PTWHO_RECORD_EXEC:
		write_name(writer, PERF_RECORD_MISC_COMM_EXEC, &origin, &body.thread);
		break;
	case PTWHO_RECORD_RENAME:
		write_name(writer, 0, &origin, &body.thread);
		break;
	case PTWHO_RECORD_SWITCH:
		write_switch(writer, &origin, &body.change);
		break;
	case PTWHO_RECORD_IMAGE:
	case PTWHO_RECORD_IMAGE_LOAD:
		write_image(writer, origin, record, payload);
		break;
	case PTWHO_RECORD_SIDEBAND_LOST:
		perf_write_event(writer, PERF_RECORD_LOST, 0, &origin,
				 (uint64_t[]){ PERF_SIDEBAND_ID, body.lost.count },
				 2 * sizeof(uint64_t));
		break;
	default:
		break;
	}
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct perf_export *export = container_of(sink, struct perf_export, sink);

	switch (record->type) {
	case PTWHO_RECORD_HOST:
		if (!export->first.tsc)
			record_read(&export->writer.host, sizeof(export->writer.host), record,
				    payload);
		return 0;
	case PTWHO_RECORD_CPU:
	case PTWHO_RECORD_TRACE:
	case PTWHO_RECORD_CLOCK:
	case PTWHO_RECORD_GAP:
		return record->cpu < PTWHO_MAX_CPUS ? take_stream(export, record, payload) : 0;
	default:
		write_sideband(export, record, payload);
		return 0;
	}
}

void perf_export_init(struct perf_export *export, FILE *file)
{
	*export = (struct perf_export){ .sink.put = put, .cpus = MAP_OF(uint32_t, struct cpu) };
	perf_writer_init(&export->writer, file);
}

int perf_export_finish(struct perf_export *export)
{
	struct cpu *cpu;
	int err = 0;

	map_for_each(&export->cpus, cpu) {
		packet_feed_finish(&cpu->feed);
		if (!err && cpu->feed.ready)
			err = write_chunk(export, cpu, 0);
	}
	perf_writer_finish(&export->writer);
	return err;
}

void perf_export_done(struct perf_export *export)
{
	struct cpu *cpu;

	map_for_each(&export->cpus, cpu)
		packet_feed_done(&cpu->feed);
	map_clear(&export->cpus);
	perf_writer_done(&export->writer);
}
