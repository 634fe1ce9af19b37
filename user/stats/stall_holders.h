/* SPDX-License-Identifier: MIT */
/* Chooses a stall's culprit, and the few holders that it has room for. */
#ifndef STATS_STALL_HOLDERS_H
#define STATS_STALL_HOLDERS_H

#include "attrib/stall.h"
#include "stats/holders.h"

/* @holders has all of them. Returns 0 or -ENOMEM. */
int stall_set_holders(struct stall *stall, struct map *holders);

#endif /* STATS_STALL_HOLDERS_H */
