/* SPDX-License-Identifier: MIT */
/* Turns MTC packets into the host's TSC, from the last TSC and TMA pair (SDM, "Tracking Time"). */
#ifndef CLOCK_CRYSTAL_H
#define CLOCK_CRYSTAL_H

#include <stdbool.h>
#include <stdint.h>

enum crystal_state {
	CRYSTAL_UNKNOWN,
	CRYSTAL_ALIGNED,  /* by a TMA; the first MTC after it is awaited */
	CRYSTAL_COUNTING, /* .ticks is that of the last MTC */
};

struct crystal {
	uint32_t tsc_ticks, crystal_ticks; /* their ratio; 0 if it or .period_shift is not known */
	unsigned int period_shift;	   /* MTCFreq */
	enum crystal_state state;
	uint16_t ctc;  /* at the TMA */
	uint64_t base; /* the TSC at that CTC's edge */
	int64_t ticks; /* since .base. Summed and divided once, so that no rounding adds up */
};

/* @tma is the value of a MARK_TMA. */
static inline void crystal_align(struct crystal *crystal, uint64_t tsc, uint64_t tma)
{
	if (!crystal->crystal_ticks)
		return;
	crystal->state = CRYSTAL_ALIGNED;
	crystal->ctc = tma;
	crystal->base = tsc - (tma >> 16);
}

static inline void crystal_first_mtc(struct crystal *crystal, uint8_t payload)
{
	/* The TMA has CTC[15:0] and the MTC has CTC[N+7:N]: only the bits in both can be compared.
	 */
	int64_t wrap = crystal->period_shift < 8 ? 256 << crystal->period_shift : 1 << 16;

	crystal->ticks = (((int64_t)payload << crystal->period_shift) - crystal->ctc) & (wrap - 1);
	/* An MTC that was due just before the TSC packet may follow it. */
	if (crystal->ticks > wrap - (1 << crystal->period_shift))
		crystal->ticks -= wrap;
	crystal->state = CRYSTAL_COUNTING;
}

static inline void crystal_count(struct crystal *crystal, uint32_t periods)
{
	crystal->ticks = (int64_t)(crystal->ticks + ((uint64_t)periods << crystal->period_shift));
}

static inline uint64_t crystal_tsc(const struct crystal *crystal)
{
	return crystal->base +
	       (uint64_t)((__int128_t)crystal->ticks * crystal->tsc_ticks / crystal->crystal_ticks);
}

#endif /* CLOCK_CRYSTAL_H */
