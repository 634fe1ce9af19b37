// SPDX-License-Identifier: MIT
#include "introspect/tasks.h"

#include <string.h>

#include "introspect/btf_layout.h"
#include "util/util.h"

#define WALK_BYTES (256u << 20)

/* The part of a task_struct that holds our fields. One read of it costs less than several. */
struct task_copy {
	size_t from, to;
	uint8_t bytes[MAX_FIELD_OFFSET + PTWHO_COMM_BYTES];
};

struct walk {
	struct guest_memory *memory;
	const struct guest_layout *layout;
	struct task_copy task;
};

static void choose_part(struct task_copy *copy, const struct guest_layout *layout)
{
	const uint16_t fields[] = { layout->task.tasks,	      layout->task.mm,
				    layout->task.tgid,	      layout->task.comm,
				    layout->task.real_parent, layout->task.start_time,
				    layout->task.cgroups };

	copy->from = copy->to = layout->task.tasks;
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		if (fields[i])
			copy->from = min_u64(copy->from, fields[i]);
		copy->to = max_u64(copy->to, fields[i] + PTWHO_COMM_BYTES);
	}
}

static uint64_t follow(struct guest_memory *memory, const struct guest_layout *layout,
		       uint64_t object, uint16_t offset)
{
	return memory_word(memory, guest_physical(layout, object + offset));
}

static bool describe(struct walk *walk, uint64_t mm, struct guest_sample *process)
{
	const struct guest_layout *layout = walk->layout;
	const uint8_t *task = walk->task.bytes;
	uint64_t pgd = follow(walk->memory, layout, mm, layout->mm.pgd);

	*process = (struct guest_sample){
		.space = { guest_physical(layout, pgd),
			   follow(walk->memory, layout, mm, layout->mm.ctx_id) },
		.born = word_at(task + layout->task.start_time),
		.pid = (int32_t)half_word_at(task + layout->task.tgid),
		.flags = SAMPLE_OWNS_MM,
	};
	memcpy(process->comm, task + layout->task.comm, sizeof(process->comm));
	if (layout->task.cgroups)
		process->cgroup = follow(walk->memory, layout, word_at(task + layout->task.cgroups),
					 layout->cgroup.dfl_cgrp);
	return pgd;
}

/*
 * The mm may have been freed and made anew since we read the task, and a task that is not in the
 * list may be a fork in the making, with a new mm and its parent's pid.
 */
static bool still_holds(struct walk *walk, uint64_t link, uint64_t mm,
			const struct guest_sample *process)
{
	const struct guest_layout *layout = walk->layout;
	uint64_t task = link - layout->task.tasks;
	uint64_t before = word_at(walk->task.bytes + layout->task.tasks + 8);

	return follow(walk->memory, layout, before, 0) == link &&
	       follow(walk->memory, layout, task, layout->task.mm) == mm &&
	       (int32_t)follow(walk->memory, layout, task, layout->task.tgid) == process->pid;
}

void guest_tasks_walk(struct guest_memory *memory, const struct guest_layout *layout,
		      struct task_visitor *visitor)
{
	uint64_t head = layout->init_task + layout->task.tasks, link;
	struct walk walk = { memory, layout };
	struct task_copy *task = &walk.task;

	choose_part(task, layout);
	memory->budget = WALK_BYTES;
	link = follow(memory, layout, head, 0);
	for (size_t count = 0; link != head && count < MAX_WALKED_TASKS; count++) {
		uint64_t address = guest_physical(layout, link - layout->task.tasks), mm;
		struct guest_sample process;

		if (!memory_read(memory, address + task->from, task->bytes + task->from,
				 task->to - task->from))
			return;
		mm = word_at(task->bytes + layout->task.mm);
		/* A kernel thread's mm is borrowed. */
		if (mm && word_at(task->bytes + layout->task.real_parent) != layout->kthreadd &&
		    describe(&walk, mm, &process) &&
		    (visitor->is_known(visitor, &process.space) ||
		     still_holds(&walk, link, mm, &process)))
			visitor->take(visitor, &process);
		link = word_at(task->bytes + layout->task.tasks);
	}
}

bool guest_cgroup_path(struct guest_memory *memory, const struct guest_layout *layout,
		       uint64_t cgroup, char path[GUEST_CGROUP_BYTES])
{
	size_t start = GUEST_CGROUP_BYTES - 1;
	uint64_t node, parent;

	node = follow(memory, layout, cgroup, layout->cgroup.kn);
	path[start] = '\0';
	/* Each round makes the path longer, which bounds them. */
	for (;; node = parent) {
		char name[GUEST_CGROUP_BYTES];
		size_t length;

		if (!memory_read(memory, guest_physical(layout, node + layout->cgroup.parent),
				 &parent, sizeof(parent)))
			return false;
		if (!parent)
			break;
		memory_read(
			memory,
			guest_physical(layout, follow(memory, layout, node, layout->cgroup.name)),
			name, sizeof(name));
		length = strnlen(name, sizeof(name));
		if (!length || length >= start)
			return false;
		start -= length;
		memcpy(path + start, name, length);
		path[--start] = '/';
	}
	if (!path[start])
		path[--start] = '/';
	memmove(path, path + start, GUEST_CGROUP_BYTES - start);
	return true;
}
