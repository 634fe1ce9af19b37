/* SPDX-License-Identifier: MIT */
/* Decodes a stretch of trace into a list of its branch packets ("items"), with their times. */
#ifndef FLOW_BRANCH_LIST_H
#define FLOW_BRANCH_LIST_H

#include <endian.h>

#include "flow/trace_index.h"

enum item_kind {
	ITEM_TNT,
	ITEM_TIP,
	ITEM_SYNC, /* a PSB+ stated the address */
	ITEM_FUP,  /* an asynchronous event, such as an interrupt; a TIP or a PGD follows */
	ITEM_PGE,
	ITEM_PGD,
	ITEM_END,
};

#define ITEM_GUEST   (1u << 0)
#define ITEM_WOKE    (1u << 1) /* the CPU slept before it */
#define ITEM_ABORTED (1u << 2) /* the FUP of a transaction's abort */
#define ITEM_CUT     (1u << 3) /* a FUP that we made up, at the PSB where the next list begins */

struct item {
	uint64_t time;
	/* The IP, or 0 if suppressed. For ITEM_TNT, the bits from bit 63 down and a stop bit. */
	uint64_t value;
	union {
		struct {
			uint8_t kind;
			uint8_t flags;
			uint8_t mode; /* the payload of the MODE.Exec in force after it */
		};
		uint32_t tag; /* all three, to be compared at once */
	};
	uint32_t executed; /* see move_writer.h. It wraps */
};

static inline uint32_t item_tag(enum item_kind kind, uint8_t flags, uint8_t mode)
{
	return htole32(kind | flags << 8 | mode << 16);
}

/* Zero-initialise it. */
struct branch_list {
	LIST_OF(struct item) items; /* the last is ITEM_END */
	/* The index of the first time anchor after the list, or of the one at its end. */
	size_t reached;
	bool whole; /* it ends at a PSB+ */
	uint8_t *raw;
	size_t raw_capacity;
};

/*
 * Decodes from the PSB at time anchor @first up to time anchor @last, or up to damage or a gap
 * before that. If the list is .whole and tracing is on at its end, it ends with an ITEM_CUT FUP and
 * a PGD. Returns 0 or a negative errno.
 */
int branch_list_decode(struct branch_list *list, const struct trace_index *trace_index,
		       const struct cpu_trace *cpu_trace, size_t first, size_t last);
void branch_list_done(struct branch_list *list);

#endif /* FLOW_BRANCH_LIST_H */
