/* SPDX-License-Identifier: MIT */
/*
 * Turns one CPU's tokens into steps (step.h). It also finds the anchors, the places whose host TSC
 * is known, from which timestamps.h gives the steps their times.
 */
#ifndef CLOCK_CLOCK_H
#define CLOCK_CLOCK_H

#include <ptwho/record.h>

#include "clock/mtc.h"
#include "clock/timestamps.h"
#include "packet/scan.h"
#include "util/map.h"

#define NOT_STATED UINT64_MAX

/* The packets of a PSB+ come in no fixed order, so they are collected here until its PSBEND. */
struct psb_state {
	bool open;
	uint64_t offset, cycles; /* the position of its PSB */
	uint64_t tma, cr3, vmcs; /* or NOT_STATED */
	struct anchor stamp;	 /* .tsc is the packet's 56 bits, or NOT_STATED */
};

struct clock {
	struct timestamps timestamps;
	struct mtc mtc;
	struct position at;
	struct psb_state psb;
	const struct map *guest_tscs; /* VMCS address to struct guest_tsc */
	uint64_t cr3, vmcs;	      /* or NOT_STATED */
	uint64_t host_tsc;	      /* of the last TSC packet or pause that was accepted */
	uint64_t step_cycles;	      /* .at.cycles at the last step */
	struct anchor guest_stamp;    /* the last TSC packet of a guest, while .host_tsc is 0 */
	uint64_t guest_stamp_vmcs;
	uint64_t corrupt_tmas; /* with reserved bits set, as erratum SKZ84 leaves them */
	uint32_t nonturbo_ratio;
	int last_mtc; /* or -1 */
	uint8_t cbr;
	uint8_t loss; /* enum ptwho_gap_cause: why .cr3 is NOT_STATED */
	/* Clock or sideband records share this stream's clock, so a TSC that jumps is ignored. */
	bool supervised;
	bool begun;	   /* STEP_BEGIN is queued, and no STEP_END since */
	bool paused;	   /* no TSC packet has come since clock_pause() */
	bool tma_expected; /* the last token was a host TSC */
	bool seen_vmcs;
};

/* The most steps that one token, or one call below, adds. The caller reserves the queue's room. */
#define STEPS_PER_TOKEN 8

void clock_init(struct clock *clock, struct step_queue *queue, const struct map *guest_tscs);
void clock_configure(struct clock *clock, const struct ptwho_cpu *cpu, bool supervised);

void clock_take_tokens(struct clock *clock, const struct token *tokens, size_t count);

/* Takes the sums that scanner_finish() gave, and the stream's offset. */
void clock_take_tail(struct clock *clock, const struct token *tail, uint64_t offset);

/*
 * Tracing was off at this point of the stream, at host time @tsc, as at each tick of the module.
 * Adds STEP_BEGIN if tracing had not begun yet.
 */
void clock_pause(struct clock *clock, uint64_t tsc);

/* Trace is missing at this point. CR3 and the VMCS are unknown until a packet states them. */
void clock_lose(struct clock *clock, enum ptwho_gap_cause cause);

/* Tracing ends at this point. On return, every queued step has its time. */
void clock_end(struct clock *clock);

#endif /* CLOCK_CLOCK_H */
