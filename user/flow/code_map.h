/* SPDX-License-Identifier: MIT */
/*
 * Says what code was at an address, in each address space and at each time. The code comes from the
 * capture, or else from a file with the same build id. Once all records have been put, any thread
 * may call code_map_find().
 */
#ifndef FLOW_CODE_MAP_H
#define FLOW_CODE_MAP_H

#include "attrib/span.h"
#include "flow/region.h"

struct code_map;

struct code_map *code_map_new(void);
void code_map_free(struct code_map *code_map);

/*
 * These add code that the user names: a kernel, or a folder that serves as the root file system.
 * @vm is a name, a pattern or a VMM's pid; NULL stands for the host. A kernel is an ELF file or a
 * folder for kcore_read(), and the errors are those of the two readers. The strings are not copied.
 * What was added last is tried first.
 */
int code_map_add_kernel(struct code_map *code_map, const char *vm, const char *path);
int code_map_add_root(struct code_map *code_map, const char *vm, const char *folder);
void code_map_set_debug_dirs(struct code_map *code_map, const char *dirs);

const char *code_map_debug_dirs(const struct code_map *code_map);
/* The root folders of the host and of all VMs, from 0 on. NULL after the last. */
const char *code_map_root(const struct code_map *code_map, size_t index);

/*
 * Takes the records of code in the file's order, and the records of mappings ("images") in time
 * order. Ignores other records.
 */
int code_map_put(struct code_map *code_map, const struct ptwho_record *record, const void *payload);

/* Returns 0, or a negative errno if memory or descriptors ran out. */
int code_map_find(struct code_map *code_map, const struct identity *who, uint64_t time,
		  uint64_t address, struct region *ret);

/* How many files ran but were refused for their build id, and the name of one of them. */
unsigned int code_map_stale_files(const struct code_map *code_map, const char **ret_example);

#endif /* FLOW_CODE_MAP_H */
