/* SPDX-License-Identifier: MIT */
/*
 * Numbers the live VMs that have the same name and no vm_id, so that each has series of its own.
 * A VM takes the lowest number that is free and keeps it for life. So one that is restarted gets
 * its number back, unless a namesake starts or ends in between.
 */
#ifndef SERVICE_NAMESAKES_H
#define SERVICE_NAMESAKES_H

#include "attrib/owners.h"

struct namesakes {
	struct map vms;	  /* by .vm_id */
	struct map taken; /* has only keys: the name and number of each live VM */
	const struct owners *owners;
};

void namesakes_init(struct namesakes *namesakes);
void namesakes_done(struct namesakes *namesakes);

/*
 * Call it before each view's VMs are numbered. Those that have ended free their numbers, but
 * still get them for that view.
 */
void namesakes_release(struct namesakes *namesakes, const struct owners *owners);

#define VM_ID_BYTES (PTWHO_VM_UUID_BYTES + 1)

/* The VM's own id, or else "#2" and so on for all but the first of a name. Returns 0 or -ENOMEM. */
int namesakes_id(struct namesakes *namesakes, const struct identity *who, char ret[VM_ID_BYTES]);

#endif /* SERVICE_NAMESAKES_H */
