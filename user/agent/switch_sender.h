/* SPDX-License-Identifier: MIT */
/*
 * Turns the guest's switches into messages, within a rate that leaves the host's limit to the
 * names. A CPU whose switch does not fit is said to run something unknown, until there is room
 * again.
 */
#ifndef AGENT_SWITCH_SENDER_H
#define AGENT_SWITCH_SENDER_H

#include "agent/switches.h"
#include "guest/link.h"

#define SWITCH_BYTES_PER_SECOND (LINK_BYTES_PER_SECOND / 4 * 3)
#define SWITCH_BURST_BYTES	(1u << 20)

struct switch_sender {
	struct map cpus;    /* the guest's number to struct sent_cpu; only these are reported */
	struct map cgroups; /* id to struct ptwho_cgroup */
	struct map slots;   /* as the host has them: to struct wire_thread */
	struct map numbers; /* likewise: to the id of a cgroup */
	uint64_t debt, debt_time;
	uint64_t total, max_total; /* of all bytes. With a maximum, switches end there for good */
};

void switch_sender_init(struct switch_sender *sender);
void switch_sender_done(struct switch_sender *sender);

/* Those that return int give 0 or -ENOMEM. */
int switch_sender_add_cpu(struct switch_sender *sender, uint32_t cpu, uint32_t apic_id);
int switch_sender_learn_cgroup(struct switch_sender *sender, const struct ptwho_cgroup *cgroup);

/* The host has been greeted, and so knows nothing. */
void switch_sender_start_over(struct switch_sender *sender);

/* Begins a round at @now, in ns. The @others of that round are counted first. */
void switch_sender_charge(struct switch_sender *sender, const struct message_list *others,
			  uint64_t now);

/* Whether the host has not been told what this CPU runs. */
bool switch_sender_owes(const struct switch_sender *sender, uint32_t cpu);

int switch_sender_send(struct switch_sender *sender, const struct cpu_turn *turn, uint64_t tsc,
		       struct message_list *to);

#endif /* AGENT_SWITCH_SENDER_H */
