/* SPDX-License-Identifier: MIT */
/* Draws who ran: a track for each CPU, and a group for each VM. docs/timelines.md lists them. */
#ifndef EXPORT_PERFETTO_SPANS_H
#define EXPORT_PERFETTO_SPANS_H

#include "attrib/vm_exits.h"
#include "export/perfetto.h"
#include "stats/worst_stalls.h"

struct perfetto_spans {
	struct listener listener;
	struct vcpu_states states;
	struct stalls stalls;
	struct vm_exits exits;
	struct perfetto *writer;
	const struct selection *selection;
};

/*
 * After this, add .listener to @analysis behind the selection's filter. The listeners in .states,
 * .stalls and .exits are added here.
 */
void perfetto_spans_init(struct perfetto_spans *spans, struct perfetto *writer,
			 struct analysis *analysis, const struct selection *selection);

/* After analysis_finish(). Returns 0 or -ENOMEM. */
int perfetto_spans_finish(struct perfetto_spans *spans);
void perfetto_spans_done(struct perfetto_spans *spans);

#endif /* EXPORT_PERFETTO_SPANS_H */
