/* SPDX-License-Identifier: MIT */
/*
 * Records in, spans out. Live and offline analysis are both this.
 *
 * Each CPU's trace becomes dated steps. Those of all CPUs and the sideband are then taken in time
 * order, up to the time that every CPU has reached, and listeners hear of them in that order.
 */
#ifndef ATTRIB_ANALYSIS_H
#define ATTRIB_ANALYSIS_H

#include "attrib/run.h"
#include "attrib/selection.h"
#include "record/sink.h"

/* Each call may be NULL. A negative errno stops the analysis, and the source returns it. */
struct listener {
	/* At the span's end. One CPU's spans have no overlap and no hole. */
	int (*span)(struct listener *listener, const struct span *span);
	/* Beside .span, if it only sums. While all listeners have it, most spans come this way. */
	int (*run)(struct listener *listener, const struct span_run *run);
	/* Every sideband record, of known type or not, once it has taken effect. */
	int (*record)(struct listener *listener, const struct ptwho_record *record,
		      const void *payload);
	/* Every step, once it has taken effect. */
	int (*step)(struct listener *listener, uint32_t cpu, const struct step *step);
	/* The recording has ended, and the next does not go on from it. */
	int (*end)(struct listener *listener);
	/* Sideband is missing from @time on, or with @begins false, no longer. These may nest. */
	int (*sideband_gap)(struct listener *listener, uint64_t time, bool begins);
	struct listener *next; /* the analysis's own */
};

struct analysis;
struct owners;

int analysis_new(struct analysis **ret);
void analysis_free(struct analysis *analysis);

/* Before the first record. Listeners are called in the order in which they were added. */
void analysis_listen(struct analysis *analysis, struct listener *listener);

/*
 * Resolves @selection, if it is not yet, as soon as the recording's start is known, and stops the
 * source with SINK_HAS_ENOUGH once its end has passed. It filters nothing: see selector.h.
 */
void analysis_select(struct analysis *analysis, struct selection *selection);

/*
 * Lets a source that reads a file unpack and scan it on up to @threads threads, or with 0, on one
 * a core. Listeners are still called on the caller's thread alone, with the same results.
 */
void analysis_use_threads(struct analysis *analysis, unsigned int threads);

struct record_sink *analysis_sink(struct analysis *analysis);

/* The input has ended: attributes all that was held back. */
int analysis_finish(struct analysis *analysis);

/* For live totals: ends each CPU's open span at analysis_now(), and opens the next. */
int analysis_cut(struct analysis *analysis);

/*
 * For totals of exact intervals: stops when analysis_now() is .time. The call is no listener's, so
 * it may cut. It must move .time on, or fail. Nothing that is held happens before @next.
 */
struct analysis_alarm {
	uint64_t time; /* UINT64_MAX for never */
	int (*ring)(struct analysis_alarm *alarm, uint64_t next);
};

void analysis_set_alarm(struct analysis *analysis, struct analysis_alarm *alarm);

/* The time up to which everything has been taken. */
uint64_t analysis_now(const struct analysis *analysis);

/* All zeros before the first record. Times are in ns with PTWHO_HOST_HAS_CLOCK, else TSC ticks. */
const struct ptwho_host *analysis_host(const struct analysis *analysis);

/* Whether the trace showed signs of erratum SKZ84, on a CPU whose model is not known. */
bool analysis_met_skz84(const struct analysis *analysis);

/* For listeners: who runs on @cpu now. Valid until the next call into the analysis. */
const struct identity *analysis_running(struct analysis *analysis, uint32_t cpu);

/* For listeners, as of the record or step that they hear. */
const struct owners *analysis_owners(const struct analysis *analysis);

/* Sideband reaches beyond the trace. Cuts a past interval down to the CPU's traced time, if any. */
bool analysis_clip(const struct analysis *analysis, uint32_t cpu, uint64_t *start, uint64_t *end);

/* For listeners: who @thread is, whether it runs or not. */
void analysis_identify(const struct analysis *analysis, const struct ptwho_thread *thread,
		       struct identity *who);

#endif /* ATTRIB_ANALYSIS_H */
