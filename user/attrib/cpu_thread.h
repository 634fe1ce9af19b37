/* SPDX-License-Identifier: MIT */
/*
 * What the parts of cpu_context.h share: cpu_context.c for steps, cpu_thread.c for the host's
 * sideband, and cpu_guest.c for the switches inside guests.
 */
#ifndef ATTRIB_CPU_THREAD_H
#define ATTRIB_CPU_THREAD_H

#include "attrib/cpu_context.h"

int cpu_context_end_span(struct cpu_context *cpu, uint64_t time, bool estimated);

/* Lowers .view.until to the loaded vCPU's next switch, so that the steps pause there. */
void watch_guest_switches(struct cpu_context *cpu);

static inline bool in_guest(const struct cpu_context *cpu)
{
	return !cpu->loss && cpu->cr3 & CR3_GUEST;
}

/* With user-only or CR3-filtered tracing there are no PIPs, so the CR3 comes from sched_switch. */
static inline bool lacks_pips(const struct cpu_context *cpu)
{
	return cpu->hides_cr3s && cpu->loss == PTWHO_GAP_UNSTATED;
}

static inline void forget_host_answers(struct cpu_context *cpu)
{
	cpu->who = cpu->thread_who = NULL;
}

/* A guest's identity depends on the thread too: on its cgroup, and whether it is the vCPU's. */
static inline void forget_thread_answers(struct cpu_context *cpu)
{
	forget_host_answers(cpu);
	cpu->shortcuts[CR3_GUEST] = NULL;
}

static inline void set_thread(struct cpu_context *cpu, const struct ptwho_thread *thread,
			      uint32_t cgroup)
{
	cpu->thread = *thread;
	cpu->cgroup = cgroup;
	cpu->has_thread = true;
	cpu->has_thread_ids = !cpu->switch_gaps;
	forget_thread_answers(cpu);
}

static inline void admit_incoming(struct cpu_context *cpu)
{
	if (cpu->has_incoming)
		set_thread(cpu, &cpu->incoming, cpu->incoming_cgroup);
	cpu->has_incoming = false;
}

#endif /* ATTRIB_CPU_THREAD_H */
