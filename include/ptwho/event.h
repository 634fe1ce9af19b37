/* SPDX-License-Identifier: MIT */
/*
 * Events: all that a trace and its sideband tell, as one kind of record, in time order across
 * CPUs, live or from a file. The manual is docs/events.md.
 *
 * Calls return 0 or a negative errno. A struct that starts with .size may grow at its end: set it
 * to sizeof() the struct and what you do not use to zero. Those that the library hands out by
 * pointer may grow too. A reader serves one thread at a time.
 */
#ifndef PTWHO_EVENT_H
#define PTWHO_EVENT_H

#include <stddef.h>
#include <stdint.h>

#include <ptwho/record.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PTWHO_UNKNOWN UINT64_MAX /* as an address or a length of time */

enum ptwho_level {
	PTWHO_LEVEL_ERROR = 2,
	PTWHO_LEVEL_WARNING, /* something was lost */
	PTWHO_LEVEL_INFO,    /* something began, ended or was renamed */
	PTWHO_LEVEL_VERBOSE, /* what may happen many times a millisecond */
};

enum ptwho_opcode {
	PTWHO_OPCODE_INFO,
	PTWHO_OPCODE_START,
	PTWHO_OPCODE_STOP,
	PTWHO_OPCODE_PRESENT, /* it began before the recording did */
};

enum ptwho_place {
	PTWHO_PLACE_UNKNOWN,
	PTWHO_PLACE_HOST,
	PTWHO_PLACE_GUEST,
};

/* Ids that are not known are -1, and names empty. In a guest, pid, tid and comm are the guest's. */
struct ptwho_thread_context {
	uint64_t cr3, vmcs; /* or PTWHO_UNKNOWN */
	int32_t pid, tid;
	int32_t vm_pid, vcpu;
	uint32_t where; /* enum ptwho_place */
	char comm[PTWHO_COMM_BYTES + 1];
	char process_comm[PTWHO_COMM_BYTES + 1];
	char vm[PTWHO_VM_NAME_BYTES];
};

/*
 * Innermost first. The first .kernel_frames of them are in the kernel. A stack from the branch
 * trace has .symbols. Its addresses are those of the calls themselves, or PTWHO_UNKNOWN.
 */
struct ptwho_stack_trace {
	const uint64_t *frames;
	uint32_t count;
	uint32_t kernel_frames;
	const char *const *symbols; /* one for each frame, or NULL */
};

struct ptwho_cpu_sample {
	uint32_t cpu;
	uint32_t khz;	    /* 0 if not known */
	uint64_t ip;	    /* or PTWHO_UNKNOWN */
	const char *symbol; /* of the function there, or NULL */
};

#define PTWHO_EVENT_ESTIMATED (1u << 0) /* the time is interpolated */
#define PTWHO_EVENT_TSC	      (1u << 1) /* the input has no clock, so .time is in TSC ticks */

struct ptwho_event {
	struct ptwho_guid provider;
	uint16_t id;
	uint16_t version;
	uint8_t opcode;
	uint8_t level;
	uint16_t flags;
	uint32_t cpu;	   /* or PTWHO_NO_CPU */
	int32_t pid, tid;  /* of the host thread that it is about, or -1 */
	uint64_t time;	   /* CLOCK_MONOTONIC, in ns */
	int64_t wall_time; /* ns since 1970, or 0 if not known */
	const void *payload;
	size_t payload_size;

	/* Each is "unknown" if neither the capture nor the library has its name. */
	const char *provider_name;
	const char *name;

	/* Each may be NULL. The last three are there only on request. */
	const struct ptwho_schema *schema;
	const struct ptwho_thread_context *context;
	const struct ptwho_stack_trace *stack;
	const struct ptwho_cpu_sample *sample;
};

/*
 * These two make an event that owns all it points to. @realtime_offset is that of the capture's
 * host record, or 0.
 */
int ptwho_event_from_record(const struct ptwho_record *record, const void *payload,
			    int64_t realtime_offset, struct ptwho_event **ret);
int ptwho_event_copy(const struct ptwho_event *event, struct ptwho_event **ret);
/* Frees an event from one of those two calls. Accepts NULL. */
void ptwho_event_free(struct ptwho_event *event);

/*
 * Formats the event as one line, with no newline and safe for a terminal. Returns the length as
 * snprintf() does.
 */
size_t ptwho_event_format(const struct ptwho_event *event, char *buffer, size_t size);

#define PTWHO_GUID_TEXT_BYTES 37
/* Returns @text. */
char *ptwho_guid_format(const struct ptwho_guid *guid, char text[PTWHO_GUID_TEXT_BYTES]);

#define PTWHO_RECORD_UNKNOWN 0

/* A payload as a struct. The comments in enum ptwho_record_type say which one each type has. */
struct ptwho_event_data {
	size_t size;
	uint32_t type;	  /* enum ptwho_record_type, or PTWHO_RECORD_UNKNOWN */
	const char *path; /* of an image or an exec, or NULL. It points into the payload */
	union {
		struct ptwho_sideband_lost lost;
		struct ptwho_root root;
		struct ptwho_gap gap;
		struct ptwho_ptwrite ptwrite;
		struct ptwho_power power;
		struct ptwho_frequency frequency;
		struct ptwho_sample sample;
		struct ptwho_thread thread;
		struct ptwho_exec exec;
		struct ptwho_exit exit;
		struct ptwho_space space;
		struct ptwho_kernel_space kernel_space;
		struct ptwho_image image;
		struct ptwho_image_copy image_copy;
		struct ptwho_switch change;
		struct ptwho_wake wake;
		struct ptwho_attributes attributes;
		struct ptwho_cpu_idle cpu_idle;
		struct ptwho_task_step task;
		struct ptwho_vcpu vcpu;
		struct ptwho_vm_exit vm_exit;
		struct ptwho_vcpu_state vcpu_state;
		struct ptwho_vm vm;
		struct ptwho_guest_space guest_space;
		struct ptwho_guest_forget guest_forget;
		struct ptwho_guest_image guest_image;
		uint64_t room[32];
	} as;
};

/* An event of an unknown provider, id, version or opcode is no error: see .type. */
int ptwho_event_decode(const struct ptwho_event *event, struct ptwho_event_data *data);

struct ptwho_field {
	const char *name;
	const char *label; /* what the number means, or NULL */
	const void *bytes; /* in the payload. Text has no NUL, and may be any bytes */
	size_t length;
	uint64_t number; /* cast it to int64_t for PTWHO_FIELD_SIGNED */
	uint32_t type;	 /* enum ptwho_field_type */
	uint32_t reserved;
};

/*
 * Detailed parsing: lists the fields that the event's schema names and its payload holds, and
 * returns their count. That works for events that this library is too old to decode.
 */
size_t ptwho_event_fields(const struct ptwho_event *event,
			  struct ptwho_field fields[PTWHO_SCHEMA_FIELDS]);

#define PTWHO_READ_CONTEXT	 (1u << 0)
#define PTWHO_READ_STACK	 (1u << 1)
#define PTWHO_READ_SAMPLE	 (1u << 2)
#define PTWHO_READ_COMMAND_LINES (1u << 3) /* live only; a capture has them or not */
#define PTWHO_READ_PTWRITE	 (1u << 4) /* live only; markers need it */

/* How the .from and .to of struct ptwho_read_options are meant. */
enum ptwho_time_base {
	PTWHO_TIME_CLOCK,	/* a time on the events' clock; 0 sets no bound */
	PTWHO_TIME_AFTER_START, /* ns after the recording's start */
	PTWHO_TIME_BEFORE_END,	/* ns before its end; only for captures that are opened by path */
	PTWHO_TIME_WALL,	/* ns since 1970 */
};

/* Zero selects everything, with no additions. */
struct ptwho_read_options {
	size_t size;
	const char *providers; /* such as "process,image" */
	const char *vm;	       /* a name, a vm_id, a shell pattern, or the VMM's pid */
	uint64_t from, to;     /* see .from_base and .to_base; .to itself is left out */
	int32_t pid;	       /* of a process or a thread */
	uint32_t level;	       /* the most verbose one that is wanted */
	uint32_t flags;	       /* PTWHO_READ_* */
	uint32_t reserved;
	uint64_t sample_period; /* not live: add a sample of each CPU's branch trace this often */

	const char *comm;	     /* of a thread or its process: a name or a shell pattern */
	const char *cpus;	     /* such as "0-3,8" */
	uint32_t from_base, to_base; /* enum ptwho_time_base */
	uint64_t totals_period;	     /* on the events' clock: see ptwho_reader_on_totals() */
	/*
	 * The most to use. 0 means one a core, up to 16, if only span.h's callbacks are set, and
	 * else one.
	 */
	uint32_t threads;
	uint32_t reserved2;
	const char
		*cgroup; /* with those below it: a path, a unit, a container or a shell pattern */
};

/* If only span.h's callbacks are set, no events are made: .dropped and .gaps are PTWHO_UNKNOWN. */
struct ptwho_read_stats {
	size_t size;
	uint64_t events;  /* given to the callback */
	uint64_t dropped; /* events for which the recorder, or the reader, had no room */
	uint64_t gaps;	  /* losses of an unknown number of events: in the trace or the file */
	uint64_t damaged_bytes; /* of the file */
	uint64_t truncated;	/* 1 if the capture is cut short */
	uint64_t skipped_files; /* among several: those that held no trace, or were deleted */
};

/*
 * The event is valid only during the call. Any result but 0 ends ptwho_reader_run(), which returns
 * it unchanged.
 */
typedef int ptwho_event_callback(void *user, const struct ptwho_event *event);

struct ptwho_reader;

/* Reads any format that `ptwho events` does. @fd stays the caller's. @options may be NULL. */
int ptwho_reader_open_fd(int fd, const struct ptwho_read_options *options,
			 struct ptwho_reader **ret);
/*
 * Reads one file of any of those formats, or several captures of one host as one recording. A
 * directory stands for its *.ptwho files. The paths are copied, and opened by ptwho_reader_run().
 */
int ptwho_reader_open_paths(const char *const *paths, size_t count,
			    const struct ptwho_read_options *options, struct ptwho_reader **ret);
/* Traces this host, from the start of ptwho_reader_run(). It needs the module, and root. */
int ptwho_reader_open_live(const struct ptwho_read_options *options, struct ptwho_reader **ret);
/* Accepts NULL. */
void ptwho_reader_close(struct ptwho_reader *reader);

/* Before ptwho_reader_run(). For spans and totals, see span.h; for task hooks, task.h. */
int ptwho_reader_on_event(struct ptwho_reader *reader, ptwho_event_callback *callback, void *user);

/*
 * Reads until the input ends or the reader is stopped; once for each reader. Returns 0, a
 * callback's result, the error of an open, of a read or of /dev/ptwho, or
 *   -ENODATA          the input is empty, or the paths name no capture
 *   -EBADMSG          it is in no known format, or one of several files is no capture
 *   -EXDEV            the captures are from different hosts
 *   -EPROTONOSUPPORT  it is a capture of a newer format
 *   -ENOMSG           samples were asked for, and the input has no branches
 *   -EOVERFLOW        it would give more than 2^24 samples
 *   -EDOM             .to is not after .from, or the input has no clock for their base
 *   -ERANGE           the captures at the paths hold nothing between .from and .to
 *   -EALREADY         it has run before
 */
int ptwho_reader_run(struct ptwho_reader *reader);

/*
 * Ends the read. Safe in a callback, a signal handler or another thread. What has already been read
 * is still delivered.
 */
void ptwho_reader_stop(struct ptwho_reader *reader);

int ptwho_reader_stats(const struct ptwho_reader *reader, struct ptwho_read_stats *stats);

#ifdef __cplusplus
}
#endif

#endif /* PTWHO_EVENT_H */
