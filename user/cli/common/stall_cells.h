/* SPDX-License-Identifier: MIT */
/* The cells of a stall, which are the same in `report`, `top` and `history`. */
#ifndef CLI_COMMON_STALL_CELLS_H
#define CLI_COMMON_STALL_CELLS_H

#include "attrib/stall.h"
#include "cli/common/input.h"
#include "cli/common/table.h"

/* Where the stall was found. */
struct stall_source {
	const struct input *input;
	const struct ptwho_host *host;
	const char *(*cgroup_path)(const void *context, uint32_t number);
	const void *context;
};

/* For a table of JSON or CSV. */
void stall_cells(struct table *table, const struct stall_source *source, const struct stall *stall);

/* @time is its length as text. */
void stall_cells_for_people(struct table *table, const struct stall_source *source,
			    const struct stall *stall, const char *time);

#endif /* CLI_COMMON_STALL_CELLS_H */
