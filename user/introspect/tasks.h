/* SPDX-License-Identifier: MIT */
/* Reads a running guest's processes. The guest changes them meanwhile, and may have forged them. */
#ifndef INTROSPECT_TASKS_H
#define INTROSPECT_TASKS_H

#include "introspect/findings.h"
#include "introspect/memory.h"

#define MAX_WALKED_TASKS 65536
#define MAX_NEWEST_TASKS 8

/*
 * Calls @take for each process that has an address space, oldest first, with the fields of a sample
 * that describe one. It may miss some, but what it gives was so at some time during the call.
 * @is_known spares the reads that only a new address space needs. Sets the memory's budget.
 */
struct task_visitor {
	bool (*is_known)(struct task_visitor *visitor, const struct ptwho_space *space);
	void (*take)(struct task_visitor *visitor, const struct guest_sample *process);
};

void guest_tasks_walk(struct guest_memory *memory, const struct guest_layout *layout,
		      struct task_visitor *visitor);

/* Tasks that need no second look. Zero it now and then, since their addresses get reused. */
struct visited_tasks {
	uint64_t last;	/* ended the list */
	uint64_t known; /* had a known space, and may end the list again once its forks are gone */
};

/* The same from the end of the list, where forks are added, and as far as a known address space. */
void guest_tasks_walk_newest(struct guest_memory *memory, const struct guest_layout *layout,
			     struct task_visitor *visitor, struct visited_tasks *visited);

/* A budget for the paths of one publication: about 512 names, at three reads for each. */
#define CGROUP_PATHS_BYTES (512 * (GUEST_CGROUP_BYTES + 2 * sizeof(uint64_t)))

/* The path of a struct cgroup. False if it is too long, or cannot be read within the budget. */
bool guest_cgroup_path(struct guest_memory *memory, const struct guest_layout *layout,
		       uint64_t cgroup, char path[GUEST_CGROUP_BYTES]);

#endif /* INTROSPECT_TASKS_H */
