/* SPDX-License-Identifier: MIT */
/* Which part of a recording is wanted: by VM, process, name, cgroup, CPU and time. */
#ifndef ATTRIB_SELECTION_H
#define ATTRIB_SELECTION_H

#include "attrib/cgroups.h"
#include "record/wall_clock.h"
#include "util/parse.h"

#define MAX_SELECTED 64

enum moment_kind {
	MOMENT_NONE,
	MOMENT_CLOCK,	     /* a time on the recording's own clock */
	MOMENT_AFTER_START,  /* ns */
	MOMENT_BEFORE_END,   /* ns */
	MOMENT_BEFORE_START, /* ns */
	MOMENT_DATE,	     /* ns since 1970 */
};

struct moment {
	enum moment_kind kind;
	uint64_t value;
	/* If the wall clock was set back and showed this date again: how long after the start. */
	uint64_t again;
};

struct name_list {
	const char *names[MAX_SELECTED]; /* only lent */
	unsigned int count;
};

struct pid_list {
	int32_t pids[MAX_SELECTED];
	unsigned int count;
};

/* All zeros selects everything. Within a list any may match, and each list that is set must. */
struct selection {
	struct name_list vms;	  /* a name, a vm_id, a shell pattern, or the VMM's pid */
	struct name_list comms;	  /* of a thread or its process; a name or a shell pattern */
	struct pid_list pids;	  /* of a thread or its process, on the host or in a guest */
	struct name_list cgroups; /* see selection_has_cgroup() */
	struct cpu_list cpus;
	struct moment from, to;
	uint64_t margin; /* how far beyond those the input is still wanted, though not selected */
	const struct cgroups
		*paths; /* analysis_select() sets it. Without it, .cgroups is not asked */

	/* selection_resolve() sets these, before any listener is called. */
	bool resolved;
	uint64_t origin;     /* when the recording began */
	uint64_t start, end; /* .end itself is left out */
	const char *problem; /* why the moments mean nothing for this input */
};

/*
 * Turns the moments into times. @last is the recording's last time, or 0 if that is not known.
 * Without a @clock, dates go by the @host's offset. Returns 0, or -EDOM and sets .problem.
 */
int selection_resolve(struct selection *selection, const struct ptwho_host *host, uint64_t origin,
		      uint64_t last, const struct wall_clock *clock);

static inline bool selection_has_date(const struct selection *selection)
{
	return selection->from.kind == MOMENT_DATE || selection->to.kind == MOMENT_DATE;
}

static inline bool selection_names_someone(const struct selection *selection)
{
	return selection->vms.count || selection->comms.count || selection->pids.count ||
	       selection->cgroups.count;
}

static inline bool selection_cuts_time(const struct selection *selection)
{
	return selection->cpus.count || selection->from.kind || selection->to.kind;
}

static inline bool selection_is_all(const struct selection *selection)
{
	return !selection_names_someone(selection) && !selection_cuts_time(selection);
}

/* What belongs to no CPU is not left out. */
static inline bool selection_has_cpu(const struct selection *selection, uint32_t cpu)
{
	return !selection->cpus.count || cpu == PTWHO_NO_CPU || cpu_list_has(&selection->cpus, cpu);
}

static inline bool selection_has_time(const struct selection *selection, uint64_t time)
{
	return !selection->resolved || (time >= selection->start && time < selection->end);
}

bool selection_has_vm(const struct name_list *vms, const struct identity *who);
/*
 * Whether a name or pattern fits the path, the folder's name or the label of this cgroup or of one
 * above it. @path may be NULL.
 */
bool selection_has_cgroup(const struct name_list *cgroups, const char *path);
bool selection_has_identity(const struct selection *selection, const struct identity *who);

/* Cuts an interval down to the selected time. Returns false if nothing is left of it. */
bool selection_clip(const struct selection *selection, uint64_t *start, uint64_t *end);

/* The same for a span and its CPU. Its bytes stay whole; its user time shrinks in proportion. */
bool selection_clip_span(const struct selection *selection, struct span *span);

#endif /* ATTRIB_SELECTION_H */
