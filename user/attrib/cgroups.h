/* SPDX-License-Identifier: MIT */
/*
 * Gives each cgroup's path a small number, which is all that an identity holds of it. A service
 * that is restarted gets a new cgroup of the same path, and so keeps its number. Numbers begin at 1
 * and are never reused.
 */
#ifndef ATTRIB_CGROUPS_H
#define ATTRIB_CGROUPS_H

#include "attrib/span.h"
#include "util/map.h"

struct cgroups {
	struct map by_name;   /* parent and name to number */
	struct map by_number; /* of struct cgroup */
	uint32_t last_number;
	uint64_t sweeps; /* calls of cgroups_forget_unused() */
};

void cgroups_init(struct cgroups *cgroups);
void cgroups_done(struct cgroups *cgroups);

/*
 * The number of the child of @parent that has the first @length bytes of @name as its name, or with
 * @parent 0, of the root. It is in use until cgroups_put(). Returns 0 if memory ran out.
 */
uint32_t cgroups_get(struct cgroups *cgroups, uint32_t parent, const char *name, size_t length);
void cgroups_put(struct cgroups *cgroups, uint32_t number);

/* Forgets the paths that have not been in use since the last call. */
void cgroups_forget_unused(struct cgroups *cgroups);

/* NULL if it is not known. One that CGROUP_PATH_BYTES cannot hold ends in "...". */
const char *cgroups_path(const struct cgroups *cgroups, uint32_t number);
/* 0 for the root. */
uint32_t cgroups_parent(const struct cgroups *cgroups, uint32_t number);

#endif /* ATTRIB_CGROUPS_H */
