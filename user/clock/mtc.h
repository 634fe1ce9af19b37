/* SPDX-License-Identifier: MIT */
/* Turns MTC packets into the host's TSC, from the last TSC and TMA pair (SDM, "Tracking Time"). */
#ifndef CLOCK_MTC_H
#define CLOCK_MTC_H

#include <stdbool.h>
#include <stdint.h>

#include <ptwho/record.h>

#include "record/rtit.h"

enum mtc_state {
	MTC_UNKNOWN,
	MTC_ALIGNED,  /* a TMA has been seen, but no MTC since */
	MTC_COUNTING, /* .ticks is that of the last MTC */
};

struct mtc {
	uint32_t tsc_ticks, crystal_ticks; /* their ratio; 0 if it or .period_shift is not known */
	unsigned int period_shift;	   /* MTCFreq */
	enum mtc_state state;
	uint16_t ctc;  /* the crystal clock's count (CTC) in the TMA */
	uint64_t base; /* the TSC when the CTC reached that count */
	/* Crystal ticks since .base; converted as a whole, so rounding errors do not add up. */
	int64_t ticks;
};

static inline void mtc_configure(struct mtc *mtc, const struct ptwho_cpu *cpu)
{
	*mtc = (struct mtc){};
	if (cpu->rtit_ctl & RTIT_MTC_EN && cpu->leaf_15[0] && cpu->leaf_15[1]) {
		mtc->crystal_ticks = cpu->leaf_15[0];
		mtc->tsc_ticks = cpu->leaf_15[1];
		mtc->period_shift = RTIT_MTC_FREQ(cpu->rtit_ctl);
	}
}

/* @tma is the value of a TOKEN_TMA. */
static inline void mtc_align(struct mtc *mtc, uint64_t tsc, uint64_t tma)
{
	if (!mtc->crystal_ticks)
		return;
	mtc->state = MTC_ALIGNED;
	mtc->ctc = tma;
	mtc->base = tsc - (tma >> 16);
}

static inline void mtc_take_first(struct mtc *mtc, uint8_t payload)
{
	/* The TMA has CTC[15:0] and the MTC has CTC[N+7:N]: compare only the bits in both. */
	int64_t wrap = mtc->period_shift < 8 ? 256 << mtc->period_shift : 1 << 16;

	mtc->ticks = (((int64_t)payload << mtc->period_shift) - mtc->ctc) & (wrap - 1);
	/* An MTC that was due just before the TSC packet may follow it. */
	if (mtc->ticks > wrap - (1 << mtc->period_shift))
		mtc->ticks -= wrap;
	mtc->state = MTC_COUNTING;
}

static inline void mtc_count(struct mtc *mtc, uint32_t periods)
{
	mtc->ticks = (int64_t)(mtc->ticks + ((uint64_t)periods << mtc->period_shift));
}

static inline uint64_t mtc_tsc(const struct mtc *mtc)
{
	return mtc->base + (uint64_t)((__int128_t)mtc->ticks * mtc->tsc_ticks / mtc->crystal_ticks);
}

#endif /* CLOCK_MTC_H */
