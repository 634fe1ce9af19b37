/* SPDX-License-Identifier: MIT */
/* Notes the VMs of an input as it is read, to tell the user who names one that is not there. */
#ifndef CLI_COMMON_VM_ROSTER_H
#define CLI_COMMON_VM_ROSTER_H

#include "record/sink.h"
#include "util/map.h"

struct vm_roster {
	struct record_sink sink; /* passes every record on */
	struct record_sink *next;
	struct map vms; /* of struct identity, by the VM's id */
};

void vm_roster_init(struct vm_roster *roster, struct record_sink *next);
void vm_roster_done(struct vm_roster *roster);

/* "the VMs are db01, web01", or that there are none. The caller frees it. */
char *vm_roster_describe(const struct vm_roster *roster);

/* Warns if @name, which was given to --@option, matches no VM as it would for --vm. */
void vm_roster_check(const struct vm_roster *roster, const char *option, const char *name);

#endif /* CLI_COMMON_VM_ROSTER_H */
