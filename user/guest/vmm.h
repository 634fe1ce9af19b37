/* SPDX-License-Identifier: MIT */
/* What a VMM's command line says of its VM. Nothing else of it is kept: it may hold secrets. */
#ifndef GUEST_VMM_H
#define GUEST_VMM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <ptwho/record.h>

struct vmm_facts {
	char name[PTWHO_VM_NAME_BYTES]; /* terminated; empty if there is none */
	char uuid[PTWHO_VM_UUID_BYTES]; /* likewise */
	char unit[PTWHO_VM_NAME_BYTES]; /* see vmm_find_unit(); only for a VM without a name */
	uint32_t cid;			/* its vhost-vsock address, or 0 */
	uint32_t flags;			/* of struct ptwho_vm */
};

/* A command line, or its start. Each argument ends in a NUL, as in /proc/PID/cmdline. */
struct vmm_command {
	const char *arguments;
	size_t size;
	bool is_whole;
};

/* Gives the command line as it was at a VM's first entry, until the next call; or a size of 0. */
struct vmm_witness {
	struct vmm_command (*recall)(void *context, uint64_t vm_id);
	void *context;
};

/* Returns 0 or -ENOMEM. */
int vmm_parse(const char *arguments, size_t size, struct vmm_facts *ret);

/* Asks @witness, which may be zeroed, and reads /proc for what it lacks. Returns 0 or -ENOMEM. */
int vmm_inspect(const struct ptwho_vcpu *vcpu, const struct vmm_witness *witness,
		struct vmm_facts *ret);

/*
 * For a VM whose command line has no name, takes one that outlives its restarts: its unit's,
 * unless another such VM is in that unit, or else one made from its vsock address.
 */
void vmm_choose_name(struct vmm_facts *facts, const struct ptwho_vcpu *vcpu, bool shares_unit);

/* The name that users see: the VM's own, or else its VMM's command and pid. */
void vmm_label(char label[PTWHO_VM_NAME_BYTES], const char name[PTWHO_VM_NAME_BYTES],
	       const struct ptwho_vcpu *vcpu);

#endif /* GUEST_VMM_H */
