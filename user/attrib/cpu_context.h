/* SPDX-License-Identifier: MIT */
/*
 * What one CPU runs. The trace says which CR3 is loaded and whether a guest runs; the scheduler
 * says which thread runs. A span ends when either changes. It gets its identity only then, by which
 * time the sideband that names a new process or vCPU has come.
 */
#ifndef ATTRIB_CPU_CONTEXT_H
#define ATTRIB_CPU_CONTEXT_H

#include "attrib/identity_index.h"
#include "attrib/listener.h"
#include "attrib/owners.h"

/* What all CPUs share. They only read it. */
struct machine {
	struct ptwho_host host;
	struct owners owners;
	struct cgroups cgroups;
	const struct selection *selection; /* or NULL */
	struct listener *listeners;
	struct listener *hear_all_spans, *hear_selected_spans;
	bool has_step_listeners;
	bool by_epochs; /* all listeners sum */
};

struct cpu_context {
	const struct machine *machine;
	struct identity_index *index;
	struct span open; /* without .who, .end and .bytes */
	uint64_t offset;  /* of the last step */
	uint64_t cr3;	  /* without PCID and PTI bit, and with CR3_GUEST */
	uint64_t vmcs;	  /* or 0 */
	uint64_t user_since;
	bool in_user_half;
	bool has_open;
	uint8_t loss;	    /* why .cr3 is not known, or PTWHO_GAP_NONE */
	bool may_be_nested; /* .vmcs is inferred, and its vCPU has another for nested guests */

	/* With user-only or filtered tracing, there are no PIPs, or none for some VM entries. */
	bool hides_cr3s, hides_entries;
	/* Tracing follows tasks, and none of them is on this CPU. */
	bool untraced;
	unsigned int sideband_gaps; /* that are in force */
	unsigned int switch_gaps;   /* those of them in which this CPU's switches may be lost */
	/* This CPU's trace came after the sideband of its time had been taken. */
	uint64_t late_until;

	/* Answers of the owners that hold until .view.until. Each is NULL or false if not known. */
	struct viewpoint view;
	uint64_t owners_changes;
	const struct identity *who;	   /* of the open span */
	const struct identity *thread_who; /* of .thread on .thread_cr3 */
	uint64_t thread_cr3;
	uint64_t guest_version;		/* of .vmcs, with what .thread adds to its names */
	struct shortcuts *shortcuts[2]; /* by CR3_GUEST. If the second is set, so are all three */

	bool has_thread, has_incoming;
	/* No switch can have been missed, though the rest of .thread may be out of date. */
	bool has_thread_ids;
	struct ptwho_thread thread;
	uint32_t cgroup, incoming_cgroup;
	/* sched_switch fires before the new CR3 is loaded, so its thread waits here for that. */
	struct ptwho_thread incoming;
	uint64_t incoming_time;
};

void cpu_context_init(struct cpu_context *cpu, const struct machine *machine,
		      struct identity_index *index, uint32_t number);
void cpu_context_configure(struct cpu_context *cpu, const struct ptwho_cpu *setup);
/* Whether the CPU is offline, or its trace has ended. */
bool cpu_context_is_stopped(const struct cpu_context *cpu);

/* The calls that follow look at the owners as of @at. A step sets that by itself. */
void cpu_context_move_to(struct cpu_context *cpu, struct instant at);
/* The index is about to be cleared. */
void cpu_context_forget_identities(struct cpu_context *cpu);

/* Whether cpu_context_take_record() has a use for a @record of its own CPU. It takes moves too. */
bool cpu_context_wants(const struct ptwho_record *record);

/* These return 0, -ENOMEM or a listener's error. This one takes the steps up to @limit. */
int cpu_context_take_steps(struct cpu_context *cpu, struct step_queue *queue, uint64_t limit);
int cpu_context_take_record(struct cpu_context *cpu, const struct ptwho_record *record,
			    const void *payload);
/* Call it before moving past a switch inside a guest. Steps do so by themselves. */
int cpu_context_take_guest_switches(struct cpu_context *cpu, struct instant until);
int cpu_context_cut(struct cpu_context *cpu, uint64_t time);

/* Sideband is lost. With @switches, that may include this CPU's switches. */
void cpu_context_forget_thread(struct cpu_context *cpu, bool switches);

/* The last CPU's trace ended at @end, and the host ran on without a recorder. */
void cpu_context_end_recording(struct cpu_context *cpu, uint64_t end);

/* Who runs now, interned. NULL if memory ran out. */
const struct identity *cpu_context_identity(struct cpu_context *cpu);

#endif /* ATTRIB_CPU_CONTEXT_H */
