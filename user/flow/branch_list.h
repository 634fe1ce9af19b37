/* SPDX-License-Identifier: MIT */
/* Boils a run of trace down to a list of its branch packets, with their times. */
#ifndef FLOW_BRANCH_LIST_H
#define FLOW_BRANCH_LIST_H

#include "flow/trace_index.h"

enum item_kind {
	ITEM_TNT,
	ITEM_TIP,
	ITEM_SYNC, /* a PSB+ stated the address */
	ITEM_FUP,  /* an interruption; a TIP or a PGD follows */
	ITEM_PGE,
	ITEM_PGD,
	ITEM_END,
};

#define ITEM_GUEST   (1u << 0)
#define ITEM_WOKE    (1u << 1) /* the CPU slept before it */
#define ITEM_ABORTED (1u << 2) /* the FUP of a transaction's abort */
#define ITEM_CUT     (1u << 3) /* our own FUP, where the next run begins */

struct item {
	uint64_t time;
	uint64_t value; /* the address or 0; or the TNT bits from the top down, and then a 1 */
	uint8_t kind;
	uint8_t flags;
	uint8_t mode; /* the payload of the MODE.Exec in force after it */
};

/* Start from all zeros. */
struct branch_list {
	LIST_OF(struct item) items; /* the last is ITEM_END */
	size_t reached;		    /* the first time anchor after the run, or the one at its end */
	bool whole;		    /* it ends at a PSB+ */
	uint8_t *raw;
	size_t raw_capacity;
};

/*
 * Distills from the PSB at time anchor @first to the time anchor @last, or to damage or a gap
 * before it. If it is whole and tracing is on there, it ends with an interruption. Returns 0 or an
 * errno.
 */
int branch_list_decode(struct branch_list *run, const struct trace_index *trace_index,
		       const struct cpu_trace *cpu_trace, size_t first, size_t last);
void branch_list_done(struct branch_list *run);

#endif /* FLOW_BRANCH_LIST_H */
