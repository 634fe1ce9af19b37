/* SPDX-License-Identifier: MIT */
/* Finds the thread, process or VM that a sideband event is about. It need not be running. */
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
	uint64_t ending_vm;   /* the last VM to end; kept for its other vCPUs' end records */
};

void subjects_init(struct subjects *subjects, const struct analysis *analysis);
void subjects_done(struct subjects *subjects);

/* Takes every sideband record. Returns 0 or -ENOMEM. */
int subjects_put(struct subjects *subjects, const struct ptwho_record *record, const void *payload);

/* Call it after subjects_put() of the event's record. It may fill in the event's pid. */
void subjects_identify(const struct subjects *subjects, unsigned int type,
		       struct ptwho_event *event, struct identity *who);

/* Forgets a thread that has ended. Call it last, so that its final event still has its names. */
void subjects_retire(struct subjects *subjects, const struct ptwho_record *record,
		     const void *payload);

#endif /* EVENT_SUBJECTS_H */
