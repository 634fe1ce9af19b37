/* SPDX-License-Identifier: MIT */
/* Finds the events that the triggers watch for in a live analysis, describes them, and fires. */
#ifndef SERVICE_DETECTOR_H
#define SERVICE_DETECTOR_H

#include "service/triggers.h"
#include "stats/view.h"

struct detector {
	struct listener listener;
	struct analysis *analysis;
	struct triggers *triggers;
	struct trigger_config config;
	struct stall_hook hook;
	struct name_list vms; /* points into .config */
};

/* Call it before the analysis gets its first record. */
void detector_init(struct detector *detector, struct analysis *analysis, struct viewer *viewer,
		   struct triggers *triggers);
/* Not while the analysis takes a record. */
void detector_configure(struct detector *detector, const struct trigger_config *config);

/* Looks for lost trace. Give it every view. */
void detector_see_view(struct detector *detector, const struct view *view);

#endif /* SERVICE_DETECTOR_H */
