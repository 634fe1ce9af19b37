/* SPDX-License-Identifier: MIT */
/*
 * Who occupies one CPU. The trace says which root is loaded and whether a guest runs; the scheduler
 * says which thread runs. A span ends when either changes. It gets its identity only then, by which
 * time the sideband that names a new process or vCPU has come.
 */
#ifndef ATTRIB_CPU_CONTEXT_H
#define ATTRIB_CPU_CONTEXT_H

#include "attrib/analysis.h"
#include "attrib/known.h"
#include "attrib/owners.h"

/* What all CPUs share. */
struct machine {
	struct ptwho_host host;
	struct owners owners;
	struct listener *listeners;
	bool step_listeners;
	bool single_spans;	   /* some listener takes spans only one at a time */
	uint64_t thread_serial;	   /* the last one given */
	unsigned int sideband_gap; /* losses of sideband that are in force */
	struct known_identities known;
};

struct cpu_context {
	struct machine *machine;
	struct span open; /* .who, .end and .bytes are filled in when it ends */
	uint64_t offset;  /* of the last step */
	uint64_t root;
	uint64_t vmcs;	    /* or 0 */
	bool may_be_nested; /* .vmcs is inferred, and its vCPU has another for nested guests */
	uint64_t user_since;
	bool in_user_half;
	bool has_open;
	uint8_t loss; /* why .root is not known, or PTWHO_GAP_NONE */

	/* With some settings the trace shows no roots, or not every VM entry. */
	bool hides_roots, hides_entries;
	/* Tracing follows tasks, and none of them is on this CPU. */
	bool untraced;
	/* This CPU's trace came after the sideband of its time had been taken. */
	uint64_t late_until;

	struct ptwho_thread thread;
	uint64_t thread_serial; /* 0 while .thread is not known */
	/* sched_switch fires before the new root is loaded, so its thread waits here for that. */
	struct ptwho_thread incoming;
	uint64_t incoming_time;
	bool has_incoming;
};

void cpu_context_init(struct cpu_context *cpu, struct machine *machine, uint32_t number);
void cpu_context_configure(struct cpu_context *cpu, const struct ptwho_cpu *setup);

/* These return 0 or a listener's error. */
int cpu_context_take_steps(struct cpu_context *cpu, const struct step *steps, size_t count);
int cpu_context_take_record(struct cpu_context *cpu, const struct ptwho_record *record,
			    const void *payload);
int cpu_context_cut(struct cpu_context *cpu, uint64_t time);

void cpu_context_forget_thread(struct cpu_context *cpu);
const struct identity *cpu_context_identity(struct cpu_context *cpu);

#endif /* ATTRIB_CPU_CONTEXT_H */
