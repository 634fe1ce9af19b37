/* SPDX-License-Identifier: MIT */
/* Stands between an analysis and a listener, and passes on only the selected spans. */
#ifndef ATTRIB_SELECTOR_H
#define ATTRIB_SELECTOR_H

#include "attrib/analysis.h"
#include "attrib/selection.h"

#define REMEMBERED_VERDICTS 256

struct selector {
	struct listener listener;
	struct listener *target;
	const struct selection *selection;
	bool keeps_unknown;			/* unknown time might have been anyone's */
	uint64_t verdicts[REMEMBERED_VERDICTS]; /* twice an identity's serial, plus 1 if selected */
};

/* Returns the listener to add. @target still hears every record and step. */
struct listener *selector_init(struct selector *selector, const struct selection *selection,
			       struct listener *target);

#endif /* ATTRIB_SELECTOR_H */
