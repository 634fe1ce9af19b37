/* SPDX-License-Identifier: MIT */
/* Steps: what one CPU's trace says happened, each with its time. */
#ifndef CLOCK_STEP_H
#define CLOCK_STEP_H

#include <stddef.h>
#include <stdint.h>

enum step_kind {
	STEP_CR3,   /* value: CR3, with CR3_GUEST. It is a change, or the first after a loss */
	STEP_VMCS,  /* value: physical address, 0 if none is loaded */
	STEP_LOSS,  /* value: enum ptwho_gap_cause. CR3 and VMCS are unknown until stated again */
	STEP_BEGIN, /* tracing began */
	STEP_END,
	STEP_PSB,  /* nothing changes, but this ties an offset to a time. value: see RATE_SCALE */
	STEP_WAKE, /* likewise, at a TSC packet after the clocks had stopped */
	/* A CBR, PTW or power packet. detail: its enum token_kind; value: the token's. */
	STEP_PACKET,
	/* Internal: a guest's TSC, converted to the host's, that may become an anchor. */
	STEP_GUEST_TSC,
};

#define CR3_GUEST 1ull /* PIP's NR bit */

/*
 * The value of a STEP_PSB or STEP_WAKE is the cycle rate known by then: the TSC ticks in a cycle of
 * the bus clock, times this. It is 0 if the rate is not known.
 */
#define RATE_SCALE 0x1p32

#define STEP_ESTIMATED (1u << 0) /* the time is interpolated */
#define STEP_RESTATED  (1u << 1) /* it comes from a PSB+, so it need not be a change */

struct step {
	uint64_t time; /* until the step gets its time, this holds the CPU's cycle position */
	uint64_t offset;
	uint64_t value;
	uint32_t mtcs; /* the CPU's MTC position */
	uint8_t kind;
	uint8_t flags;
	uint8_t detail;
	uint8_t size; /* of a PTW's payload */
};

/* Returns .kind and .flags as one number, so that one comparison tests both. */
static inline uint16_t step_sort(const struct step *step)
{
	return step->kind | step->flags << 8;
}

/*
 * A step passes three stages here. It waits for the next anchor, which gives it a host TSC; then
 * for the next (TSC, CLOCK_MONOTONIC) pair, which converts that; and then for the other CPUs and
 * the sideband to catch up.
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
