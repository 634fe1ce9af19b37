/* SPDX-License-Identifier: MIT */
/*
 * What code was at which address, in each space and at each time. The code is the capture's own,
 * or else a file with the same build id. Once the records are in, any thread may ask.
 */
#ifndef FLOW_CODE_MAP_H
#define FLOW_CODE_MAP_H

#include "attrib/span.h"
#include "flow/code.h"

struct code_map;

/* Addresses that hold one run of code, or none. */
struct region {
	uint64_t start, last;
	uint64_t until;	   /* the time at which it may change */
	struct code *code; /* prepared; or NULL, and .blind says why */
	uint64_t base;	   /* where the code's first byte is, or would be */
	const struct function *blind;
};

struct code_map *code_map_new(void);
void code_map_free(struct code_map *code_map);

/*
 * Code that the user gives. @vm is a name, a pattern or a VMM's pid; NULL stands for the host.
 * A kernel is an ELF file or a folder for kcore_read(), and the errors are those readers'. The
 * strings are only lent, and the latest to be added is tried first.
 */
int code_map_add_kernel(struct code_map *code_map, const char *vm, const char *path);
int code_map_add_root(struct code_map *code_map, const char *vm, const char *folder);
void code_map_set_debug_dirs(struct code_map *code_map, const char *dirs);

/* Takes code records in the file's order, and those of images in time order. Ignores the rest. */
int code_map_put(struct code_map *code_map, const struct ptwho_record *record, const void *payload);

/* Returns 0, or a negative errno if memory or descriptors ran out. */
int code_map_find(struct code_map *code_map, const struct identity *who, uint64_t time,
		  uint64_t address, struct region *ret);

bool code_map_has_host_kernel(const struct code_map *code_map);

/* How many files ran but were refused for their build id, and the name of one of them. */
unsigned int code_map_stale_files(const struct code_map *code_map, const char **ret_example);

#endif /* FLOW_CODE_MAP_H */
