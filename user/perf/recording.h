/* SPDX-License-Identifier: MIT */
/*
 * A perf.data in memory. perf records neither CR3s nor VMCS addresses, and writes each CPU's buffer
 * whenever it fills, not in time order. So the file is read in four steps:
 *
 *   parse.c, header.c  list its sideband, and where its trace lies
 *   aux_streams.c      join each AUX buffer's trace into one stream, with its gaps
 *   survey.c           find the trace's times, and infer the owner of each CR3 and VMCS
 *   reader.c           send it all in time order; tasks.c makes the sideband's records
 */
#ifndef PERF_RECORDING_H
#define PERF_RECORDING_H

#include "perf/format.h"
#include "perf/reader.h"
#include "util/map.h"

#define NO_TASK (-1)

enum note_kind {
	NOTE_OUT, /* a switch out; .other is the next thread */
	NOTE_IN,
	NOTE_FORK, /* .other is the parent */
	NOTE_COMM,
	NOTE_EXEC,
	NOTE_EXIT,
	NOTE_MAP,
	NOTE_LOST,
	NOTE_EXEC_BEGIN, /* this and the next are not in the file: survey.c infers them */
	NOTE_VCPU,
};

struct mapping {
	struct perf_mmap2 body;
	bool has_build_id;
	char path[];
};

/* One sideband record, about the thread .ids. */
struct note {
	uint64_t time; /* TSC, or 0 for what is older than the trace or has no time */
	uint32_t order;
	uint32_t cpu;
	struct perf_ids ids;
	uint8_t kind;
	bool preempted;
	union {
		struct perf_ids other;
		char comm[PTWHO_COMM_BYTES];
		struct mapping *mapping;
		uint64_t lost;
		uint64_t space_id;
		struct {
			uint64_t vmcs;
			uint32_t rank; /* among its process's vCPU threads */
		};
	};
};

/* The trace bytes of one AUXTRACE record. */
struct chunk {
	const uint8_t *bytes;
	uint64_t size, offset;
};

/* From a PERF_RECORD_AUX: the driver turned tracing off at this offset, if only for a moment. */
struct halt {
	uint64_t offset, time;
	uint8_t gap;
};

/* The trace bytes that we send as one record. */
struct aux_stream_piece {
	const uint8_t *bytes;
	uint64_t reached;   /* the AUX stream's time at the end of this piece */
	uint64_t halt_time; /* or 0 */
	uint32_t size;
	bool halts;  /* tracing was turned off at its end */
	uint8_t gap; /* the cause of a loss after it */
};

/* One AUX buffer: a CPU's, or with --per-thread a thread's. */
struct aux_stream {
	uint32_t cpu;
	int32_t tid;
	/* A full TSC of about that time, for the top byte that TSC packets lack. */
	uint64_t reference;
	uint64_t start, end;
	struct chunk *chunks;
	struct halt *halts;
	struct aux_stream_piece *pieces;
	size_t chunk_count, halt_count, piece_count;
	size_t chunk_room, halt_room, piece_room;
	size_t sent;	 /* how many pieces have been sent */
	uint64_t offset; /* of the next to be sent */
};

/* An address space. Its id is unique in the file. */
struct space {
	uint64_t cr3;	 /* 0 if the trace never shows it */
	uint64_t shares; /* the id of the parent's space, after vfork */
};

struct recording {
	struct perf_state *state;
	const uint8_t *bytes;
	size_t size;

	struct ptwho_host host;
	struct ptwho_cpu setup;
	struct perf_pt_info info;
	struct perf_event_attr *attrs;
	size_t attr_count, attr_room;
	struct map attr_of_id; /* to an index in .attrs, or GUEST_ATTR */
	bool is_directory;
	bool has_switches;
	bool follows_tasks; /* tracing was on only while certain threads ran */

	struct note *notes;
	size_t note_count, note_room;
	struct map aux_streams; /* by CPU, or by tid with --per-thread */
	struct map spaces;	/* by id */
};

/* In .attr_of_id: the event ran in a guest, and `perf inject` merged its records in. */
#define GUEST_ATTR SIZE_MAX

/* Each of these returns 0 or a negative errno. */
int perf_refuse(struct recording *recording, const char *why);
int perf_parse(struct recording *recording);
int perf_parse_header(struct recording *recording, struct perf_section *ret_data);
int perf_take_attr(struct recording *recording, const uint8_t *attr, size_t size,
		   const uint8_t *ids, size_t ids_size);
void perf_take_feature(struct recording *recording, uint64_t feature, const uint8_t *bytes,
		       size_t size);
int perf_describe(struct recording *recording);
int perf_join_aux_streams(struct recording *recording);
int perf_survey(struct recording *recording);

int perf_add_note(struct recording *recording, const struct note *note);
void perf_sort_notes(struct recording *recording);

#endif /* PERF_RECORDING_H */
