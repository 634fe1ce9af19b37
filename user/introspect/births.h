/* SPDX-License-Identifier: MIT */
/*
 * When each of a guest's recent address spaces came to be. Linux numbers them from a counter, just
 * after it has allocated their root, and never reuses a number within a boot.
 */
#ifndef INTROSPECT_BIRTHS_H
#define INTROSPECT_BIRTHS_H

#include <stdbool.h>
#include <stdint.h>

#define KEPT_BIRTHS 8192

struct birth {
	uint64_t after;		/* the last time at which the counter was seen below its id */
	uint64_t by;		/* the first at which it was seen to have reached it */
	uint64_t root, root_of; /* .root is known if .root_of is its id */
};

/* Zero-initialise it. */
struct births {
	uint64_t newest;      /* the counter's highest value, or 0 */
	uint64_t newest_time; /* the last time at which it was seen to be no higher */
	uint64_t floor; /* nothing is kept of this id and older ones, but that they were born */
	uint64_t floor_time; /* by this time */
	bool went_back;	     /* as when the VM is restored from a snapshot */
	struct birth ring[KEPT_BIRTHS];
};

/* The counter had this value at some time from @from to @to. The calls need not be in order. */
void births_count(struct births *births, uint64_t counter, uint64_t from, uint64_t to);

void births_set_root(struct births *births, uint64_t id, uint64_t root);

/* The time from which the space is sure to have had its root. UINT64_MAX if none is known yet. */
uint64_t births_born_by(const struct births *births, uint64_t id);

/*
 * Until when no space that is newer than *@checked can have had @root. Raises *@checked past those
 * that have other roots. Returns 0 if that is too long ago to tell.
 */
uint64_t births_untaken_until(const struct births *births, uint64_t root, uint64_t *checked);

#endif /* INTROSPECT_BIRTHS_H */
