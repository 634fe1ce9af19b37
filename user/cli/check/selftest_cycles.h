/* SPDX-License-Identifier: MIT */
/* Measures each CPU's cycle counter from the packets themselves, while the workers keep it awake.
 */
#ifndef CLI_CHECK_SELFTEST_CYCLES_H
#define CLI_CHECK_SELFTEST_CYCLES_H

#include "record/sink.h"
#include "cli/check/selftest_workload.h"

struct cycle_meter {
	struct record_sink sink; /* it passes every record on to .next */
	struct record_sink *next;
	const struct workload *workload;
	uint32_t tsc_khz;
	struct cycles_cpu *cpus; /* by number */
};

void cycle_meter_init(struct cycle_meter *meter, const struct workload *workload,
		      struct record_sink *next);
void cycle_meter_done(struct cycle_meter *meter);

/* The cycle rate and the wrap period in words. Where CPUs differ, it gives the range. */
void cycle_meter_describe(const struct cycle_meter *meter, char *text, size_t size);

#endif /* CLI_CHECK_SELFTEST_CYCLES_H */
