/* SPDX-License-Identifier: MIT */
/*
 * What the history keeps: subjects, their measures, and stalls. docs/history-format.md explains
 * each field. The names in the tables here are stored, so they never change.
 */
#ifndef HISTORY_SUBJECT_H
#define HISTORY_SUBJECT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum subject_kind {
	SUBJECT_HOST,
	SUBJECT_VM,
	SUBJECT_VCPU,
	SUBJECT_PROCESS,
	SUBJECT_CGROUP,
	SUBJECT_HOLDER,
	SUBJECT_LOSS,
	SUBJECT_STALL, /* a party to a stall. It has no measures */
	SUBJECT_KINDS
};

/* The values of .what. For SUBJECT_LOSS it is the cause instead. */
#define WHAT_GUEST   "guest" /* a VM or a process in one. Of a holder, all that works for a VM */
#define WHAT_HOST    "host"
#define WHAT_IDLE    "idle"
#define WHAT_QUOTA   "quota"
#define WHAT_UNKNOWN "unknown"
#define WHAT_OTHERS  "others" /* the sum of the rows for which an interval had no room */

/*
 * Whom a row is about, in names that outlive restarts and reboots. Each text is valid UTF-8, and is
 * "" if it is not known or does not apply. The texts are only lent.
 */
struct subject {
	union {
		struct {
			const char *host, *what;
			const char *vm, *vm_id; /* "#2" is the id of a second VM of one name */
			const char *comm, *cgroup;
			const char *holder_vm, *holder_vm_id;
		};
		const char *texts[8];
	};
	union {
		struct {
			int32_t vcpu, pid;	 /* or NO_ID */
			int32_t flags, named_by; /* as in struct identity */
		};
		int32_t numbers[4];
	};
	uint64_t kind;
};

#define SUBJECT_TEXTS	8
#define SUBJECT_NUMBERS 4

/* No text of a subject is longer, with its NUL. */
#define SUBJECT_TEXT_BYTES 2048

extern const char *const subject_text_names[SUBJECT_TEXTS];
extern const char *const subject_number_names[SUBJECT_NUMBERS];

/* One with no texts and no numbers. */
struct subject subject_of_kind(enum subject_kind kind);

/* Times are in ns. */
enum measure {
	MEASURE_TIME,
	MEASURE_GUEST_TIME,
	MEASURE_HOST_TIME,
	MEASURE_VMM_TIME,
	MEASURE_IDLE_TIME,
	MEASURE_UNATTRIBUTED,
	MEASURE_STEAL,
	MEASURE_THROTTLED,
	MEASURE_SWITCHES,
	MEASURE_EXITS,
	MEASURE_STALLS,
	MEASURE_STALL_TIME,
	MEASURE_WORST_STALL, /* the only one that is a maximum and not a sum */
	MEASURES
};

extern const char *const measure_names[MEASURES];

struct measures {
	uint64_t of[MEASURES];
};

static inline void measure_add(struct measures *sum, enum measure measure, uint64_t value)
{
	if (measure != MEASURE_WORST_STALL)
		sum->of[measure] += value;
	else if (value > sum->of[measure])
		sum->of[measure] = value;
}

void measures_add(struct measures *sum, const struct measures *more);

struct kind_info {
	const char *name;      /* "process" */
	const char *plural;    /* "processes" */
	unsigned int measures; /* has bit N set if measure N applies */
};

extern const struct kind_info subject_kinds[SUBJECT_KINDS];

static inline bool kind_has_measure(enum subject_kind kind, enum measure measure)
{
	return subject_kinds[kind].measures >> measure & 1;
}

#define STALL_FIGURES 12

/* A struct stall that has only its chief holder. */
struct stall_row {
	struct subject who;	/* the vCPU, and the guest's process that it interrupted */
	struct subject culprit; /* WHAT_UNKNOWN if it had no holder and no quota */
	union {
		struct {
			int64_t date;  /* of its start, in ns since 1970 */
			int64_t start; /* on CLOCK_MONOTONIC */
			int64_t time, steal, throttled, blocked, host_time;
			int64_t held_time; /* by the culprit */
			int64_t cpu, vcpu_tid, exit_reason, flags;
		};
		int64_t figures[STALL_FIGURES];
	};
};

extern const char *const stall_figure_names[STALL_FIGURES];

#endif /* HISTORY_SUBJECT_H */
