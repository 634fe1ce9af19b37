/* SPDX-License-Identifier: MIT */
/* Where a range has data, and where it has none. */
#ifndef CLI_HISTORY_GAPS_H
#define CLI_HISTORY_GAPS_H

#include "cli/history/answer.h"

/* The parts of @range for which a host that has any data in it has none. The caller frees it. */
struct coverage gaps_find(const struct history_range *range);

/* How much of that time has data, for the host that has most. */
uint64_t gaps_covered(const struct history_range *range, int64_t from, int64_t to);

/* Its only host, or NULL. */
const char *gaps_only_host(const struct history_range *range);

/* Tells of the gaps, and of what had to differ from @asked. */
void gaps_warn(const struct answer *answer, const struct history_range *asked);

#endif /* CLI_HISTORY_GAPS_H */
