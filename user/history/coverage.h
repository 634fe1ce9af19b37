/* SPDX-License-Identifier: MIT */
/* A set of stretches of time, each of one boot. Those that touch are joined, so it stays small. */
#ifndef HISTORY_COVERAGE_H
#define HISTORY_COVERAGE_H

#include <stdbool.h>

#include "history/interval.h"

struct stretch {
	struct boot boot;
	int64_t start, end;
};

/* Start from all zeros. */
struct coverage {
	struct stretch *stretches; /* by boot, and then by time */
	size_t count, capacity;
};

/* Returns 0 or -ENOMEM. */
int coverage_add(struct coverage *coverage, const struct boot *boot, int64_t start, int64_t end);
/* Leaves it empty. */
void coverage_done(struct coverage *coverage);

/* The first stretch of @boot that ends after @time, or NULL. */
const struct stretch *coverage_find(const struct coverage *coverage, const struct boot *boot,
				    int64_t time);

bool coverage_has_any(const struct coverage *coverage, const struct interval *interval);
bool coverage_has_all(const struct coverage *coverage, const struct interval *interval);

static inline int coverage_add_interval(struct coverage *coverage, const struct interval *interval)
{
	return coverage_add(coverage, &interval->boot, interval->start, interval->end);
}

#endif /* HISTORY_COVERAGE_H */
