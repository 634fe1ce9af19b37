// SPDX-License-Identifier: MIT
#include "introspect/tasks.h"

#include <string.h>

#include "introspect/btf_layout.h"
#include "util/util.h"

#define WALK_BYTES (256u << 20)

/* Where a struct list_head has its link to the entry before. */
#define LIST_PREV 8

/* The part of a task_struct that holds our fields. One read of it costs less than several. */
struct task_copy {
	size_t from, to;
	uint8_t bytes[MAX_FIELD_OFFSET + PTWHO_COMM_BYTES];
};

struct walk {
	struct guest_memory *memory;
	const struct guest_layout *layout;
	bool goes_backwards;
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

/* Both fields of the mm come in one read, since a fork may have only microseconds to live. */
static bool describe(struct walk *walk, uint64_t mm, struct guest_sample *process)
{
	const struct guest_layout *layout = walk->layout;
	size_t from = min_u64(layout->mm.pgd, layout->mm.ctx_id);
	size_t to = max_u64(layout->mm.pgd, layout->mm.ctx_id) + sizeof(uint64_t);
	uint8_t fields[MAX_FIELD_OFFSET + sizeof(uint64_t)];
	const uint8_t *task = walk->task.bytes;
	uint64_t pgd;

	if (!memory_read(walk->memory, guest_physical(layout, mm) + from, fields + from, to - from))
		return false;
	pgd = word_at(fields + layout->mm.pgd);
	*process = (struct guest_sample){
		.space = { guest_physical(layout, pgd), word_at(fields + layout->mm.ctx_id) },
		.born = word_at(task + layout->task.start_time),
		.pid = (int32_t)half_word_at(task + layout->task.tgid),
		.flags = SAMPLE_OWNS_MM,
	};
	memcpy(process->comm, task + layout->task.comm, sizeof(process->comm));
	return pgd;
}

/*
 * The mm may have been freed and made anew since we read the task, and a task that is not in the
 * list may be a fork in the making, with a new mm and its parent's pid. The mm is asked for first,
 * because a process that exits keeps the other two for longer.
 */
static bool still_holds(struct walk *walk, uint64_t link, uint64_t mm,
			const struct guest_sample *process)
{
	const struct guest_layout *layout = walk->layout;
	uint64_t task = link - layout->task.tasks;
	uint64_t before = word_at(walk->task.bytes + layout->task.tasks + LIST_PREV);

	return follow(walk->memory, layout, task, layout->task.mm) == mm &&
	       follow(walk->memory, layout, before, 0) == link &&
	       (int32_t)follow(walk->memory, layout, task, layout->task.tgid) == process->pid;
}

/*
 * A vfork child only borrows its parent's space. An exec only ever leads to a newer space, so a
 * parent whose space is older than @space has never had that one.
 */
static bool is_not_borrowed(struct walk *walk, const struct ptwho_space *space)
{
	const struct guest_layout *layout = walk->layout;
	uint64_t parent = word_at(walk->task.bytes + layout->task.real_parent);
	uint64_t mm = follow(walk->memory, layout, parent, layout->task.mm);
	uint64_t id = mm ? follow(walk->memory, layout, mm, layout->mm.ctx_id) : 0;

	return id && id < space->id && follow(walk->memory, layout, parent, layout->task.mm) == mm;
}

enum visit {
	UNREADABLE,
	KNOWN_SPACE,
	OTHER_TASK
};

/* Leaves the task at @link in .task. */
static enum visit visit(struct walk *walk, uint64_t link, struct task_visitor *visitor)
{
	const struct guest_layout *layout = walk->layout;
	struct task_copy *task = &walk->task;
	struct guest_sample process;
	uint64_t mm;
	bool is_known;

	if (!memory_read(walk->memory,
			 guest_physical(layout, link - layout->task.tasks) + task->from,
			 task->bytes + task->from, task->to - task->from))
		return UNREADABLE;
	mm = word_at(task->bytes + layout->task.mm);
	/* A kernel thread's mm is borrowed. */
	if (!mm || word_at(task->bytes + layout->task.real_parent) == layout->kthreadd ||
	    !describe(walk, mm, &process))
		return OTHER_TASK;
	is_known = visitor->is_known(visitor, &process.space);
	if (!is_known && !still_holds(walk, link, mm, &process))
		return OTHER_TASK;
	/* Going forwards, a space's owner comes before those that borrow it. */
	if (!is_known && walk->goes_backwards && !is_not_borrowed(walk, &process.space))
		return OTHER_TASK;
	if (layout->task.cgroups)
		process.cgroup =
			follow(walk->memory, layout, word_at(task->bytes + layout->task.cgroups),
			       layout->cgroup.dfl_cgrp);
	visitor->take(visitor, &process);
	return is_known ? KNOWN_SPACE : OTHER_TASK;
}

void guest_tasks_walk(struct guest_memory *memory, const struct guest_layout *layout,
		      struct task_visitor *visitor)
{
	uint64_t head = layout->init_task + layout->task.tasks, link;
	struct walk walk = { memory, layout };

	choose_part(&walk.task, layout);
	memory->budget = WALK_BYTES;
	link = follow(memory, layout, head, 0);
	for (size_t count = 0; link != head && count < MAX_WALKED_TASKS; count++) {
		if (visit(&walk, link, visitor) == UNREADABLE)
			return;
		link = word_at(walk.task.bytes + layout->task.tasks);
	}
}

void guest_tasks_walk_newest(struct guest_memory *memory, const struct guest_layout *layout,
			     struct task_visitor *visitor, struct visited_tasks *visited)
{
	uint64_t head = layout->init_task + layout->task.tasks, last = visited->last, link;
	struct walk walk; /* not cleared, since it is large and this runs often */

	walk.memory = memory;
	walk.layout = layout;
	walk.goes_backwards = true;
	choose_part(&walk.task, layout);
	memory->budget = WALK_BYTES;
	visited->last = link = follow(memory, layout, head, LIST_PREV);
	for (size_t count = 0; count < MAX_NEWEST_TASKS; count++) {
		enum visit result;

		if (link == head || link == last || link == visited->known)
			return;
		result = visit(&walk, link, visitor);
		if (result == KNOWN_SPACE)
			visited->known = link;
		if (result != OTHER_TASK)
			return;
		link = word_at(walk.task.bytes + layout->task.tasks + LIST_PREV);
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
