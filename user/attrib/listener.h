/* SPDX-License-Identifier: MIT */
/*
 * What hears the results of an analysis. There are two kinds.
 *
 * An ordered listener hears everything on one thread, in the order of time across all CPUs.
 *
 * A summing listener needs no order across CPUs. While all listeners are of this kind, the analysis
 * works by epochs: first it gives them an epoch's records, on the caller's thread, and then groups
 * of CPUs give them its spans, in parallel.
 */
#ifndef ATTRIB_LISTENER_H
#define ATTRIB_LISTENER_H

#include "attrib/span.h"
#include "clock/step.h"

enum listener_hears {
	HEARS_ALL,
	HEARS_SELECTED,		   /* only the spans, or parts of spans, of analysis_select() */
	HEARS_SELECTED_OR_UNKNOWN, /* also all unknown time that might be part of those */
	HEARS_SELECTED_TIME,	   /* all within the selected times and CPUs, whoever ran */
};

/* Each call may be NULL. A negative errno stops the analysis, and the source returns it. */
struct listener {
	/*
	 * At the span's end. One CPU's spans come in order, with no overlap and no hole. A summing
	 * listener may write only to its memo of the span's identity, and to state of the span's
	 * CPU.
	 */
	int (*span)(struct listener *listener, const struct span *span);
	/* In place of .span, and faster: one or more spans of one CPU that follow each other. */
	int (*spans)(struct listener *listener, const struct span *spans, size_t count);
	/*
	 * Every sideband record, of known type or not, once it has taken effect. A summing listener
	 * may miss a VM exit that directly follows another of its thread, if neither asks for
	 * sleep. With .times_exits it still hears the two exits around each switch, and around each
	 * stay on the host of MIN_STALL_NS or more.
	 */
	int (*record)(struct listener *listener, const struct ptwho_record *record,
		      const void *payload);
	/*
	 * Every step, once it has taken effect. A summing listener hears it as it does a span, and
	 * may miss PIPs.
	 */
	int (*step)(struct listener *listener, uint32_t cpu, const struct step *step);
	/* @vcpu has made @count VM exits, those without a record included. Called as .span is. */
	void (*exits)(struct listener *listener, const struct identity *vcpu, uint64_t count);
	/* On the caller's thread: each analysis_call_on_cpu() so far has run. */
	int (*settled)(struct listener *listener);
	/* The recording has ended, and the next does not go on from it. */
	int (*end)(struct listener *listener);
	/* Sideband is missing from @time on, or with @begins false, no longer. These may nest. */
	int (*sideband_gap)(struct listener *listener, uint64_t time, bool begins);

	/*
	 * These two add up what the groups have summed. They are called on the caller's thread, now
	 * and then, and always by analysis_cut() and analysis_finish(). .collect gets each memo
	 * that is not all zeros, in no order, and the memo is zeroed afterwards. Then .gather runs.
	 */
	int (*collect)(struct listener *listener, const struct identity *who, void *memo);
	int (*gather)(struct listener *listener);
	size_t memo_bytes; /* a multiple of 8 */

	bool sums;
	bool times_exits;
	enum listener_hears hears;

	/* The analysis's own. */
	size_t memo_offset;
	struct listener *next, *next_for_spans;
};

/* The listener's own bytes for the identity of a span or of exits. They begin as zeros. */
static inline void *listener_memo(const struct listener *listener, const struct identity *who)
{
	return (char *)who - listener->memo_offset;
}

#endif /* ATTRIB_LISTENER_H */
