/* SPDX-License-Identifier: MIT */
/* The part of owners.h that knows VMs by name, and the processes inside them. */
#ifndef ATTRIB_GUEST_OWNERS_H
#define ATTRIB_GUEST_OWNERS_H

#include "attrib/owners.h"

/* Steps over records that say nothing of VMs or guests. Returns 0 or -ENOMEM. */
int guest_owners_put(struct owners *owners, const struct ptwho_record *record, const void *payload);
void guest_owners_end_vm(struct owners *owners, uint64_t vm_id);
void guest_owners_clear(struct owners *owners);

/* Sets the fields of the VM and the vCPU. */
void name_vcpu(const struct owners *owners, const struct ptwho_vcpu *vcpu, struct identity *who);

#endif /* ATTRIB_GUEST_OWNERS_H */
