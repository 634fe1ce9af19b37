/* SPDX-License-Identifier: MIT */
/*
 * A perf recording in memory. perf records neither CR3s nor VMCS addresses, and writes each CPU's
 * buffer whenever it fills, not in time order. So a recording is read in these steps:
 *
 *   files.c            find its files, and put them in order
 *   parse.c, header.c  list its sideband, and where its trace lies; tracepoints.c reads samples
 *   aux_streams.c      join each AUX buffer's trace into one stream, with its gaps
 *   survey.c           find the trace's times, and infer the owner of each CR3 and VMCS
 *   coverage.c         mark the time for which the files lack the trace or the sideband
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
	NOTE_VM_ENTRY, /* these five are from tracepoints */
	NOTE_VM_EXIT,
	NOTE_WAKE,
	NOTE_WAKING, /* it counts as a wake only in a recording without sched_wakeup */
	NOTE_MIGRATE,
	NOTE_EXEC_BEGIN, /* this and the rest are not in the file, but inferred */
	NOTE_VCPU,
	NOTE_LOSS_BEGINS, /* of the CPU's next NOTE_LOST */
	NOTE_EARLY_TRACE, /* the CPU's trace begins now, but its records only at .loss.end */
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
	bool is_listed;	   /* perf found it in /proc, so it had happened before .time */
	bool is_at_halt;   /* a NOTE_IN that is no switch, and counts only as its CPU's first */
	bool moves_unseen; /* the thread becomes ready in one CPU's queue, but next runs elsewhere
			    */
	union {
		struct perf_ids other;
		char comm[PTWHO_COMM_BYTES];
		struct mapping *mapping;
		struct {
			uint64_t count, end;
		} loss;
		uint64_t space_id;
		uint32_t exit_reason;
		uint32_t queue; /* the CPU that a wake or a migration puts the thread on */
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
	uint64_t reference; /* the TSC when perf copied them */
	size_t file;
	/*
	 * The kernel's records account for all bytes since the chunk before. If the offsets jump
	 * all the same, no file is missing: more was written than the buffer holds.
	 */
	bool is_accounted_for;
};

/* From a PERF_RECORD_AUX: the driver turned tracing off at this offset, if only for a moment. */
struct halt {
	struct perf_ids running;
	uint64_t offset, time;
	uint64_t start; /* the offset of the halt before it, even if that record is missing */
	uint8_t gap;
};

/* The trace bytes that we send as one record. */
struct aux_stream_piece {
	const uint8_t *bytes;
	uint64_t reached;   /* the AUX stream's time at the end of this piece */
	uint64_t halt_time; /* or 0 */
	uint32_t size;
	bool halts;	/* tracing was turned off at its end */
	bool is_anchor; /* .halt_time dates it, since it has no TSC packet of the host's */
	uint8_t gap;	/* the cause of a loss after it */
};

/* One AUX buffer: a CPU's, or with --per-thread a thread's. */
struct aux_stream {
	uint32_t cpu;
	int32_t tid;
	/* A full TSC of about that time, for the top byte that TSC packets lack. */
	uint64_t reference;
	uint64_t start, end;
	bool is_traced;	   /* perf had an intel_pt event on its CPU, with or without chunks */
	bool halts_beyond; /* a halt lies past the end of its chunks */
	/* The times of its CPU's first and last notes, or 0. */
	uint64_t first_note, last_note;
	bool has_trace_start; /* the kernel's record of the start of tracing is there */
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

/* One of the files of a recording. There are several with --switch-output. */
struct perf_file {
	char *path; /* or NULL */
	const uint8_t *bytes;
	size_t size;
	uint64_t first_time; /* of its first record that has a time */
	size_t first_note;   /* until the notes are sorted */
	bool follows_hole;   /* the file before it is missing */
};

/* One event on one CPU or thread. */
struct event_id {
	size_t attr;  /* an index in .attrs, or GUEST_ATTR */
	bool is_wide; /* it follows a CPU, and no thread */
	uint32_t cpu;
};

enum {
	TRACEPOINT_ENTRY,
	TRACEPOINT_EXIT,
	TRACEPOINT_WAKEUP,
	TRACEPOINT_WAKING,
	TRACEPOINT_MIGRATE,
	TRACEPOINTS
};

#define TRACEPOINT_FIELDS 2

struct tracepoint {
	uint32_t id; /* 0 if the recording lacks it */
	uint32_t offsets[TRACEPOINT_FIELDS];
};

struct recording {
	struct perf_state *state;
	struct perf_file *files;
	size_t file_count, file_room;
	const struct perf_file *file; /* that is being parsed */
	bool peeks;		      /* parse only up to the first record that has a time */
	bool file_is_cut;	      /* the last one that was parsed */
	uint64_t first_time, last_time;

	struct ptwho_host host;
	struct ptwho_cpu setup;
	struct perf_pt_info info;
	struct perf_event_attr *attrs;
	size_t attr_count, attr_room;
	struct map event_ids;
	struct tracepoint tracepoints[TRACEPOINTS];
	uint32_t online_cpus; /* or 0 */
	bool is_directory;
	bool is_one_file; /* its header shows that it was made without --switch-output */
	bool has_switches;
	bool follows_tasks; /* tracing was on only while certain threads ran */

	struct note *notes;
	size_t note_count, note_room;
	struct map aux_streams; /* by CPU, or by tid with --per-thread */
	struct map spaces;	/* by id */
};

/* The event ran in a guest, and `perf inject` merged its records in. */
#define GUEST_ATTR SIZE_MAX

void recording_init(struct recording *recording, struct perf_state *state);
void recording_done(struct recording *recording);

/* Each of these returns 0 or a negative errno. */
int perf_refuse(struct recording *recording, const char *why);
int perf_load_input(struct recording *recording, struct window *input);
int perf_load_paths(struct recording *recording, const char *const *paths, size_t count);
int perf_parse(struct recording *recording, const struct perf_file *file);
int perf_parse_header(struct recording *recording, struct perf_section *ret_data);
int perf_take_attr(struct recording *recording, const uint8_t *attr, size_t size,
		   const uint8_t *ids, size_t ids_size);
void perf_take_feature(struct recording *recording, uint64_t feature, const uint8_t *bytes,
		       size_t size);
int perf_describe(struct recording *recording);
int perf_join_aux_streams(struct recording *recording);
int perf_join_files(struct recording *recording);
int perf_find_first_threads(struct recording *recording);
int perf_date_losses(struct recording *recording);
int perf_survey(struct recording *recording);
int perf_mark_missing(struct recording *recording);

int perf_add_note(struct recording *recording, const struct note *note);
void perf_sort_notes(struct recording *recording);
void perf_drop_aux_stream(struct recording *recording, struct aux_stream *aux_stream);

/* Converts a record's time to the TSC. Gives 0 if it has none. */
uint64_t perf_tsc_of(const struct recording *recording, uint64_t time);

#endif /* PERF_RECORDING_H */
