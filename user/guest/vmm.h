/* SPDX-License-Identifier: MIT */
/* What a VMM's command line says of its VM. Nothing else of it is kept: it may hold secrets. */
#ifndef GUEST_VMM_H
#define GUEST_VMM_H

#include <stddef.h>
#include <stdint.h>

#include <ptwho/record.h>

struct vmm_facts {
	char name[PTWHO_VM_NAME_BYTES]; /* terminated; empty if there is none */
	uint32_t cid;			/* its vsock address, or 0 */
	uint32_t flags;			/* of struct ptwho_vm */
};

/* Each argument ends in a NUL, as in /proc/PID/cmdline. */
void vmm_parse(const char *arguments, size_t size, struct vmm_facts *ret);

/* Reads /proc. The name is empty if the process is gone, or is no longer the one that ran @vcpu. */
void vmm_inspect(const struct ptwho_vcpu *vcpu, struct vmm_facts *ret);

/* The name that users see: the VM's own, or else its VMM's command and pid. */
void vmm_label(char label[PTWHO_VM_NAME_BYTES], const char name[PTWHO_VM_NAME_BYTES],
	       const struct ptwho_vcpu *vcpu);

#endif /* GUEST_VMM_H */
