/* SPDX-License-Identifier: MIT */
/*
 * Code whose branch trace is known in advance, and a sink that checks it. The code jumps to a row
 * of targets in turn, so its trace is nothing but TIPs, and each names the target after the last.
 */
#ifndef CLI_CHECK_SELFTEST_PATTERN_H
#define CLI_CHECK_SELFTEST_PATTERN_H

#include <ptwho/packet.h>
#include <ptwho/uapi.h>

#include "record/sink.h"

#define PATTERN_JUMP_BYTES 3 /* a TIP with 16 bits of address */

/* What was found since pattern_reset(). */
struct pattern_findings {
	uint64_t jumps;
	uint64_t wrong;	  /* jumps out of turn, and places where no packet starts */
	uint32_t gaps;	  /* a bit for each enum ptwho_gap_cause */
	bool passed_end;  /* the CPU went from the ring's end to its start within a tick */
	bool was_stopped; /* the CPU ran into the STOP entry */
};

struct pattern {
	struct record_sink sink;
	struct pattern_findings found;
	struct ptwho_decoder *decoder;
	unsigned int written;  /* the target of the next jump to be made */
	unsigned int expected; /* and of the next to be read, unless .lost */
	bool lost;
	bool after_bytes; /* the last record was trace */
};

/* Returns 0 or a negative errno. @signature is that of the traced CPU. */
int pattern_init(struct pattern *pattern, uint32_t signature);
void pattern_done(struct pattern *pattern);

/* Where the code is, for an address filter. */
struct ptwho_range pattern_range(void);

/* Forgets what was found. The sink then expects a new tick, and the jumps made from now on. */
void pattern_reset(struct pattern *pattern);
void pattern_write(struct pattern *pattern, unsigned int jumps);

#endif /* CLI_CHECK_SELFTEST_PATTERN_H */
