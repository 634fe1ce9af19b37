/* SPDX-License-Identifier: MIT */
/*
 * Boils a run of trace down to its branch packets, for libipt, and a list of them with their times.
 *
 * So libipt meets no packet that it does not know and no guest's clock, and spends nothing on
 * timing. Every address is written in full, which lets it start again at any packet.
 */
#ifndef FLOW_DISTILL_H
#define FLOW_DISTILL_H

#include "flow/itinerary.h"

/* What distill_restart() may write before a packet. */
#define RESTART_BYTES 40

enum item_kind {
	ITEM_SYNC, /* a PSB+ stated the address. It has no packet */
	ITEM_TNT,
	ITEM_TIP,
	ITEM_FUP, /* an interruption; a TIP or a PGD follows */
	ITEM_PGE,
	ITEM_PGD,
	ITEM_END,
};

#define ITEM_GUEST    (1u << 0)
#define ITEM_WOKE     (1u << 1) /* the CPU slept before it */
#define ITEM_ABORTED  (1u << 2) /* the FUP of a transaction's abort */
#define ITEM_CUT      (1u << 3) /* our own FUP, where the next run begins */
#define ITEM_NEW_MODE (1u << 4) /* a MODE.Exec comes first, which libipt reads well ahead */

#define MODE_BYTES 2

struct item {
	uint64_t time;
	uint64_t value; /* the address or 0; or the TNT bits, the oldest highest */
	uint32_t at;	/* of its packets in .bytes */
	uint8_t kind;
	uint8_t count; /* of TNT bits */
	uint8_t flags;
	uint8_t mode; /* the payload of the MODE.Exec in force after it */
};

/* Start from all zeros. */
struct distillate {
	uint8_t *bytes;
	size_t size, capacity;
	LIST_OF(struct item) items; /* the last is ITEM_END */
	size_t reached;		    /* the first waypoint after the run, or the one at its end */
	bool whole;		    /* it ends at a PSB+ */
	uint8_t *raw;
	size_t raw_capacity;
};

/*
 * Distills from the PSB at waypoint @first to the waypoint @last, or to damage or a gap before it.
 * If it is whole and tracing is on there, it ends with an interruption. Returns 0 or an errno.
 */
int distill(struct distillate *run, const struct itinerary *itinerary, const struct lane *lane,
	    size_t first, size_t last);
void distillate_done(struct distillate *run);

/*
 * Writes a PSB+ at @address, and the @count low @bits as a TNT packet, over what precedes @next.
 * Returns the PSB's offset.
 */
size_t distill_restart(struct distillate *run, const struct item *next, uint64_t address,
		       uint8_t mode, uint64_t bits, unsigned int count);

#endif /* FLOW_DISTILL_H */
