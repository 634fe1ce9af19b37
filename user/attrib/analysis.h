/* SPDX-License-Identifier: MIT */
/*
 * Records in, spans out. Live and offline analysis are both this.
 *
 * Each CPU's trace becomes dated steps. Those and the sideband are held until every CPU has reached
 * their time, and are then taken: one by one, or by epochs if the listeners allow it (listener.h).
 */
#ifndef ATTRIB_ANALYSIS_H
#define ATTRIB_ANALYSIS_H

#include "attrib/listener.h"
#include "attrib/selection.h"
#include "record/sink.h"

struct analysis;
struct owners;

int analysis_new(struct analysis **ret);
void analysis_free(struct analysis *analysis);

/* Before the first record. Listeners are called in the order in which they were added. */
void analysis_listen(struct analysis *analysis, struct listener *listener);

/*
 * Resolves @selection, if it is not yet, as soon as the recording's start is known, and stops the
 * source with SINK_HAS_ENOUGH once its end has passed. It filters the spans of those listeners
 * that ask for it with .hears.
 */
void analysis_select(struct analysis *analysis, struct selection *selection);

/*
 * Before the first record. Uses up to @threads threads, the caller's included, for epochs and for a
 * source's unpacking and scanning. 0 means one a core, up to 16. The results do not depend on the
 * number. Returns 0 or -ENOMEM.
 */
int analysis_use_threads(struct analysis *analysis, unsigned int threads);

/* In place of that, for a source that traces this host. Returns 0 or -ENOMEM. */
int analysis_follow_live(struct analysis *analysis);

struct record_sink *analysis_sink(struct analysis *analysis);

/* The input has ended: attributes all that was held back. */
int analysis_finish(struct analysis *analysis);

/* For live totals: takes what is due, ends each CPU's open span at analysis_now(), and opens the
 * next. */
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
/* The time at which analysis_cut() would cut. It may be ahead of that by an epoch. */
uint64_t analysis_due(const struct analysis *analysis);

/*
 * No CPU is traced from analysis_now() up to this time. It is 0 if one is traced now, and
 * UINT64_MAX if none is known to start again.
 */
uint64_t analysis_untraced_until(const struct analysis *analysis);

/* All zeros before the first record. Times are in ns with PTWHO_HOST_HAS_CLOCK, else TSC ticks. */
const struct ptwho_host *analysis_host(const struct analysis *analysis);

/* Whether the trace showed signs of erratum SKZ84, on a CPU whose model is not known. */
bool analysis_met_skz84(const struct analysis *analysis);

/* What a summing listener learns from a record, but can act on only among one CPU's spans. */
struct cpu_call {
	int (*run)(const struct cpu_call *call);
	void *context; /* this and the rest are the listener's own */
	void *subject;
	uint64_t start, end;
	uint32_t cpu;
};

/*
 * Has a copy of @call run when the spans of its CPU have come as far as the record that is being
 * heard, on the thread that they come on. Returns 0, -ENOMEM or the call's error.
 */
int analysis_call_on_cpu(struct analysis *analysis, const struct cpu_call *call);

/* Calls wait for the end of an epoch. This is its number, or 0 if they run at once. */
uint64_t analysis_open_epoch(const struct analysis *analysis);

struct call_ticket {
	uint32_t cpu, index;
};

/* While an epoch is open, one of its calls can be taken back. */
struct call_ticket analysis_last_call(const struct analysis *analysis, uint32_t cpu);
void analysis_cancel_call(struct analysis *analysis, struct call_ticket ticket);

/*
 * Who runs on @cpu now, for an ordered listener or in a call on that CPU. Valid until the listener
 * returns.
 */
const struct identity *analysis_running(struct analysis *analysis, uint32_t cpu);

/* For listeners, as of the record or step that they hear. */
const struct owners *analysis_owners(const struct analysis *analysis);

/* The paths of the cgroups in identities. */
const struct cgroups *analysis_cgroups(const struct analysis *analysis);
/*
 * For an analysis that runs for months: forgets the paths of the cgroups that were already gone at
 * the last call. Not from a listener.
 */
void analysis_forget_cgroups(struct analysis *analysis);

/* Sideband reaches beyond the trace. Cuts a past interval down to the CPU's traced time, if any. */
bool analysis_clip(const struct analysis *analysis, uint32_t cpu, uint64_t *start, uint64_t *end);

/* For listeners: who @thread is, whether it runs or not. */
void analysis_identify(const struct analysis *analysis, const struct ptwho_thread *thread,
		       struct identity *who);

#endif /* ATTRIB_ANALYSIS_H */
