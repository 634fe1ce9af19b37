/* SPDX-License-Identifier: MIT */
/*
 * Says what code was at an address, in each address space and at each time. The code comes from the
 * capture, or else from a file with the same build id. Once all records have been put, any thread
 * may call code_map_find().
 */
#ifndef FLOW_CODE_MAP_H
#define FLOW_CODE_MAP_H

#include "attrib/span.h"
#include "flow/code_search.h"
#include "flow/region.h"

struct code_map;

struct code_map *code_map_new(void);
void code_map_free(struct code_map *code_map);

/* Where it seeks the code that the capture lacks. */
struct code_search *code_map_search(struct code_map *code_map);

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
