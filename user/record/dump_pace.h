/* SPDX-License-Identifier: MIT */
/*
 * When the next dump may be made. A dump visits every thread and open file of the host, and no ring
 * is drained meanwhile, so dumps that come too often cause the drops that call for more dumps.
 *
 * A dump's share is the CPU time that it took, divided by the time since it began. The next dump
 * waits until that share has fallen to a limit, which thereby bounds the share of all dumps.
 */
#ifndef RECORD_DUMP_PACE_H
#define RECORD_DUMP_PACE_H

#include <stdbool.h>
#include <stdint.h>

#define DUMP_MAX_SHARE 0.05

/* For a part that has grown to DUMP_URGENT_FILL times its limit, and so threatens a memory limit.
 */
#define DUMP_URGENT_SHARE 0.25
#define DUMP_URGENT_FILL  4

/* Zero means that there has been no dump. */
struct dump_cost {
	uint64_t began; /* CLOCK_MONOTONIC */
	uint64_t cpu_ns;
};

static inline double dump_share(const struct dump_cost *last, uint64_t now)
{
	return (double)last->cpu_ns / (double)(now > last->began ? now - last->began : 1);
}

/*
 * Whether to end a part that holds @amount, in bytes or in ns, and should hold @limit. The next
 * part will begin with a dump; @share is that of the dump that began this one.
 */
static inline bool part_is_due(uint64_t amount, uint64_t limit, double share)
{
	if (amount / DUMP_URGENT_FILL >= limit)
		return share <= DUMP_URGENT_SHARE;
	return amount >= limit && share <= DUMP_MAX_SHARE;
}

#endif /* RECORD_DUMP_PACE_H */
