// SPDX-License-Identifier: MIT
/*
 * Cuts a guest's spans at the switches that the guest has reported. A record does not say on which
 * CPU its vCPU runs, so each CPU looks for the switches of the VMCS that it has loaded.
 */
#include <errno.h>

#include "attrib/cpu_thread.h"
#include "util/util.h"

static const struct identity *identity_at(struct cpu_context *cpu, struct instant at)
{
	cpu->view.at = at;
	cpu_context_forget_identities(cpu);
	return cpu_context_identity(cpu);
}

static int take_turn(struct cpu_context *cpu, struct instant at)
{
	const struct identity *before, *after;
	int err;

	cpu_context_move_to(cpu, (struct instant){ at.time, at.rank - 1 });
	before = cpu_context_identity(cpu);
	after = identity_at(cpu, at);
	if (!before || !after)
		return -ENOMEM;
	if (before == after || at.time <= cpu->open.start)
		return 0;
	cpu->who = before;
	err = cpu_context_end_span(cpu, at.time,
				   (before->flags | after->flags) & IDENTITY_ESTIMATED);
	cpu->who = NULL;
	return err;
}

int cpu_context_take_guest_switches(struct cpu_context *cpu, struct instant until)
{
	const struct owners *owners = &cpu->machine->owners;
	const struct ptwho_vcpu *vcpu;
	int err = 0;

	vcpu = owners_vcpu(owners, &(struct viewpoint){ until }, cpu->vmcs);
	while (vcpu && !err) {
		const struct guest_turn *next =
			guest_turns_at(&owners->guest_threads, vcpu, &cpu->view).next;

		if (!next || instant_is_after(next->at, until))
			break;
		if (!in_guest(cpu)) {
			cpu_context_forget_identities(cpu);
			break;
		}
		err = take_turn(cpu, next->at);
	}
	return err;
}

void watch_guest_switches(struct cpu_context *cpu)
{
	owners_guest_turns(&cpu->machine->owners, &cpu->view, cpu->vmcs);
}
