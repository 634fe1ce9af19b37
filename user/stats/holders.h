/* SPDX-License-Identifier: MIT */
/* Sums who had the CPU while a vCPU waited for it. */
#ifndef STATS_HOLDERS_H
#define STATS_HOLDERS_H

#include "attrib/queue_waits.h"

struct holder {
	const struct identity *who; /* that of a struct stolen_time */
	uint64_t time;
	uint64_t named_at; /* the end of the time that .who is from */
};

/* Another vCPU, in its guest or not; a process of the host, with its VM if any; or unknown. */
struct identity vcpu_holder_of(const struct identity *who);
/* The same, but in a guest the process, and apart from that the vCPU's time on the host. */
struct identity process_holder_of(const struct identity *who);

/* What the holders of a stall are joined by: their VM, or on the host their name. */
struct identity holder_group_of(const struct identity *holder);

/* An empty map of struct holder. */
struct map holders_new(void);

bool holders_are_same(const struct identity *a, const struct identity *b);
bool holders_have(const struct map *holders, const struct identity *who);

/* These return 0 or -ENOMEM. */
int holders_add(struct map *holders, const struct identity *who, uint64_t time, uint64_t end);
/* Makes them add up to @total, by giving the rest to an unknown holder. */
int holders_complete(struct map *holders, uint64_t total);

/* Longest first. The caller frees the array. NULL if memory ran out. */
struct holder **holders_sorted(const struct map *holders, size_t *ret_count);

/* Stands for time whose holder is not known. */
extern const struct identity unknown_holder;

#endif /* STATS_HOLDERS_H */
