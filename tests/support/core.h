/* SPDX-License-Identifier: MIT */
/*
 * Writes the trace of a made-up CPU in the default mode, with the habits of real ones that
 * docs/rig-model.md lists. Its TSC counts ns, and its core runs at about 3 GHz.
 */
#ifndef SUPPORT_CORE_H
#define SUPPORT_CORE_H

#include "support/encoder.h"

#define CORE_NONTURBO_RATIO 10

/* Set .cr3 and, if wanted, .vmcs and .exact. Leave the rest zero. */
struct core {
	struct encoder out;
	uint64_t offset; /* of .out in the stream */
	uint64_t cr3, vmcs;
	bool guest;
	/*
	 * An ideal core instead: one frequency, its nominal rate, no wraps and no PSB+ unasked.
	 * Hours of it are small, and times can be found to the ns as long as each tick has a sleep.
	 */
	bool exact;

	uint64_t now;
	uint64_t cycles, fraction; /* since the last CYC */
	uint64_t psb_offset;
	uint8_t ratio;
};

/* Tracing is turned on. */
void core_start(struct core *core, uint64_t time);
/* These first run the core until @time. */
void core_run(struct core *core, uint64_t time);
void core_load_cr3(struct core *core, uint64_t time, uint64_t cr3, bool guest);
void core_load_vmcs(struct core *core, uint64_t time, uint64_t vmcs);
/* The cycle counter stands still from now until @time. */
void core_sleep(struct core *core, uint64_t time);
/* The caller is done with the bytes in .out. */
void core_drained(struct core *core);

#endif /* SUPPORT_CORE_H */
