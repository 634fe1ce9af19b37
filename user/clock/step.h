/* SPDX-License-Identifier: MIT */
/* Steps: what one CPU's trace says happened, each with its time. */
#ifndef CLOCK_STEP_H
#define CLOCK_STEP_H

#include <stddef.h>
#include <stdint.h>

enum step_kind {
	STEP_ROOT,  /* value: CR3, with ROOT_GUEST. It differs from the last one, or follows a loss
		     */
	STEP_VMCS,  /* value: physical address, 0 if none is loaded */
	STEP_LOSS,  /* value: enum ptwho_gap_cause. Root and VMCS are unknown until stated again */
	STEP_BEGIN, /* tracing began */
	STEP_END,
	STEP_PSB,	/* nothing changes, but this ties an offset to a time */
	STEP_WAKE,	/* the same, where the clocks had stopped */
	STEP_PACKET,	/* detail: the enum token_kind of a CBR, PTW or power packet; value: its
			 * token's
			 */
	STEP_GUEST_TSC, /* the clock's own note */
};

#define ROOT_GUEST 1ull /* PIP's NR bit */

#define STEP_ESTIMATED (1u << 0) /* the time is interpolated */
#define STEP_RESTATED  (1u << 1) /* it comes from a PSB+, so it need not be a change */

struct step {
	uint64_t time; /* until it is dated, the CPU's cycle position */
	uint64_t offset;
	uint64_t value;
	uint32_t mtcs; /* the CPU's MTC position */
	uint8_t kind;
	uint8_t flags;
	uint8_t detail;
	uint8_t size; /* of a PTW's payload */
};

/* Its kind and flags, to compare at once. */
static inline uint16_t step_sort(const struct step *step)
{
	return step->kind | step->flags << 8;
}

/*
 * A step waits here for the time stamp after it, then for the clock pair after it, and then for the
 * other CPUs and the sideband to catch up.
 */
struct step_queue {
	struct step *steps;
	size_t head;  /* the first that attribution has not taken */
	size_t ready; /* those before this are on the output's clock */
	size_t dated; /* those before this are at least on the host's TSC */
	size_t count;
	size_t capacity;
};

#endif /* CLOCK_STEP_H */
