/* SPDX-License-Identifier: MIT */
/*
 * A trace of one CPU, by a process that is pinned to it. Its timer is as slow as can be, so the
 * caller decides when it ticks. Calls return 0 or a negative errno.
 */
#ifndef CLI_CHECK_SELFTEST_SOLO_H
#define CLI_CHECK_SELFTEST_SOLO_H

#include "live/device.h"

/* Takes any record, and does nothing. */
extern struct record_sink discarding_sink;

/* Sets the CPU and the tick in @config itself. */
int solo_start(struct device *device, unsigned int cpu, struct ptwho_config *config);
/* Ticks, and sends all that the ring holds. */
int solo_read(struct device *device, struct record_sink *sink);

#endif /* CLI_CHECK_SELFTEST_SOLO_H */
