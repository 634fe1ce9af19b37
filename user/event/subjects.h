/* SPDX-License-Identifier: MIT */
/* Whom a sideband event is about, which need not be who runs: a thread, a process or a VM. */
#ifndef EVENT_SUBJECTS_H
#define EVENT_SUBJECTS_H

#include <ptwho/event.h>

#include "attrib/analysis.h"
#include "util/map.h"

struct subjects {
	const struct analysis *analysis;
	struct map threads;   /* tid to struct ptwho_thread */
	struct map vms;	      /* vm_id to an identity with the VM's fields */
	struct map switching; /* the CPUs whose switches are recorded */
	uint64_t ending_vm;   /* kept until the next ends, since each of its vCPUs has a record */
};

void subjects_init(struct subjects *subjects, const struct analysis *analysis);
void subjects_done(struct subjects *subjects);

/* Takes every sideband record. Returns 0 or -ENOMEM. */
int subjects_put(struct subjects *subjects, const struct ptwho_record *record, const void *payload);

/* After subjects_put() of the event's record. It may fill in the event's pid. */
void subjects_identify(const struct subjects *subjects, unsigned int type,
		       struct ptwho_event *event, struct identity *who);

/* After that, so that what ends still has its names in its last event. */
void subjects_retire(struct subjects *subjects, const struct ptwho_record *record,
		     const void *payload);

#endif /* EVENT_SUBJECTS_H */
