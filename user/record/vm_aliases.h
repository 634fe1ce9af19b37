/* SPDX-License-Identifier: MIT */
/*
 * Each recorder numbers the VMs anew. Where a later recording meets a VM of an earlier one, this
 * filter puts the earlier number into its records, so that the VM stays one row.
 */
#ifndef RECORD_VM_ALIASES_H
#define RECORD_VM_ALIASES_H

#include "record/sink.h"
#include "util/map.h"

struct vm_aliases {
	struct record_sink *next;
	uint8_t boot_id[16];
	uint64_t recording; /* counts the host records */
	struct map births;  /* of this recording's processes, by pid */
	struct map vms;	    /* those that have not ended, by their first id */
	struct map vcpus;   /* likewise, by VMCS */
	struct map aliases; /* from a later id to the first */

	/* The record of a VM with an unknown id waits here, since only its vCPU tells who it is. */
	bool holds_vm;
	struct ptwho_record held_record;
	struct ptwho_vm held_vm;

	uint8_t *copy; /* of a payload that has to be changed */
	size_t copy_capacity;
};

void vm_aliases_init(struct vm_aliases *aliases, struct record_sink *next);
void vm_aliases_done(struct vm_aliases *aliases);

/* Returns 0, -ENOMEM or the next sink's error. */
int vm_aliases_put(struct vm_aliases *aliases, const struct ptwho_record *record,
		   const void *payload);

#endif /* RECORD_VM_ALIASES_H */
