/* SPDX-License-Identifier: GPL-2.0 */
/* One CPU's RTIT registers. Call these functions on that CPU, with interrupts off. */
#ifndef PTWHO_RTIT_H
#define PTWHO_RTIT_H

#include "topa.h"

struct rtit_registers {
	u64 ctl; /* without TraceEn */
	struct topa_pointer output;
	u64 cr3_match;
	struct ptwho_range ranges[PTWHO_MAX_RANGES];
};

struct rtit {
	const struct ptwho_cpu_info *cpu;
	struct rtit_registers ours;
	struct rtit_registers found; /* valid while .borrowed */
	unsigned int range_count;
	bool borrowed;
	u64 faults;
};

enum rtit_outcome {
	RTIT_WHOLE,    /* it traced until now */
	RTIT_STOPPED,  /* it filled the STOP region */
	RTIT_ERROR,    /* it halted on an operational error */
	RTIT_DISABLED, /* something cleared TraceEn */
	RTIT_TAKEN,    /* something reprogrammed it; the position is unknown */
};

/* Starts with a PSB+ at @output. -EBUSY if PT is not ours to use just now, -EIO on a fault. */
int rtit_start(struct rtit *rtit, struct topa_pointer output);
/* Stops, and makes all output up to *@output visible. */
enum rtit_outcome rtit_stop(struct rtit *rtit, struct topa_pointer *output);
/* After the last stop: puts back what the first start found. */
void rtit_restore(struct rtit *rtit);

#endif /* PTWHO_RTIT_H */
