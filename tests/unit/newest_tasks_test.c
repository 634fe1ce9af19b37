// SPDX-License-Identifier: MIT
/* Looking for new forks at the end of a made-up guest's list of tasks, while the guest runs on. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "introspect/tasks.h"

#define PIDS	 32
#define KTHREADD 2
#define SHELL	 3 /* the only process that is known */

struct mm {
	uint64_t pgd, ctx_id;
};

/* The direct map starts at 0, so an address is an offset into this. */
static struct {
	struct task {
		uint64_t unused, next, prev, mm, parent, tgid;
		char comm[PTWHO_COMM_BYTES];
	} tasks[PIDS];
	struct mm mms[PIDS];
} ram;

#define ADDRESS(object) ((uint64_t)((char *)&(object) - (char *)&ram))

static const struct guest_layout layout = {
	.kthreadd = KTHREADD * sizeof(struct task),
	.task = { .tasks = offsetof(struct task, next),
		  .mm = offsetof(struct task, mm),
		  .tgid = offsetof(struct task, tgid),
		  .real_parent = offsetof(struct task, parent),
		  .comm = offsetof(struct task, comm) },
	.mm = { offsetof(struct mm, pgd), offsetof(struct mm, ctx_id) },
};

static struct visited_tasks visited;
static unsigned int newest_pid, reads, reads_until_exit;
static uint32_t found; /* a bit for each pid */

static uint64_t new_mm(unsigned int place, unsigned int id)
{
	ram.mms[place] = (struct mm){ 0x2000, id };
	return ADDRESS(ram.mms[place]);
}

static unsigned int add_task(unsigned int parent, uint64_t mm)
{
	unsigned int pid = ++newest_pid;

	ram.tasks[pid] = (struct task){ .next = ADDRESS(ram.tasks[0].next),
					.prev = ADDRESS(ram.tasks[pid - 1].next),
					.mm = mm,
					.parent = ADDRESS(ram.tasks[parent]),
					.tgid = pid };
	ram.tasks[pid - 1].next = ram.tasks[0].prev = ADDRESS(ram.tasks[pid].next);
	return pid;
}

/* Each process's space has its pid for an id. */
static unsigned int add_fork(unsigned int parent)
{
	return add_task(parent, new_mm(newest_pid + 1, newest_pid + 1));
}

static bool fetch(struct guest_memory *memory, uint64_t address, void *to, size_t size)
{
	/* The newest process exits, and the next fork gets its mm_struct and its root. */
	if (++reads == reads_until_exit) {
		ram.tasks[newest_pid].mm = 0;
		add_task(SHELL, new_mm(newest_pid, newest_pid + 1));
	}
	memcpy(to, (char *)&ram + address, size);
	return true;
}

static bool is_known(struct task_visitor *visitor, const struct ptwho_space *space)
{
	return space->id == SHELL;
}

static void take(struct task_visitor *visitor, const struct guest_sample *process)
{
	assert_int_equal(process->space.id, process->pid);
	found |= 1u << process->pid;
}

static uint32_t glance(void)
{
	struct guest_memory memory = { fetch, { { { 0, sizeof(ram) } } } };

	found = reads = 0;
	guest_tasks_walk_newest(&memory, &layout, &(struct task_visitor){ is_known, take },
				&visited);
	return found & ~(1u << SHELL);
}

static int boot(void **state)
{
	memset(&ram, 0, sizeof(ram));
	visited = (struct visited_tasks){};
	newest_pid = reads_until_exit = 0;
	add_fork(0);
	add_task(0, 0);
	add_fork(1);
	return 0;
}

static void each_fork_is_found_once_and_an_unchanged_list_takes_one_read(void **state)
{
	unsigned int first = add_fork(SHELL), second = add_fork(SHELL), third;

	assert_int_equal(glance(), 1u << first | 1u << second);
	assert_int_equal(glance(), 0);
	assert_int_equal(reads, 1);
	third = add_fork(SHELL);
	assert_int_equal(glance(), 1u << third);
}

static void zombies_and_tasks_that_borrow_a_space_are_passed_over(void **state)
{
	unsigned int owner = add_fork(SHELL);

	add_task(owner, ram.tasks[owner].mm);
	add_task(KTHREADD, ram.tasks[owner].mm);
	add_task(SHELL, 0);
	assert_int_equal(glance(), 1u << owner);
}

static void a_vfork_child_is_passed_over_even_if_its_parent_has_moved_on(void **state)
{
	unsigned int parent = add_fork(SHELL);

	add_task(parent, ram.tasks[parent].mm);
	ram.tasks[parent].mm = 0;
	assert_int_equal(glance(), 0);

	visited = (struct visited_tasks){};
	ram.tasks[parent].mm = new_mm(PIDS - 1, PIDS - 1);
	ram.tasks[parent].tgid = PIDS - 1;
	assert_int_equal(glance(), 1u << (PIDS - 1));
}

static void a_fork_that_exits_at_any_read_never_gets_its_successors_space(void **state)
{
	unsigned int all_reads, pid = add_fork(SHELL), missed = 0;

	assert_int_equal(glance(), 1u << pid);
	all_reads = reads;
	for (unsigned int read = 1; read <= all_reads; read++) {
		boot(state);
		add_fork(SHELL);
		reads_until_exit = read;
		missed += !(glance() & 1u << pid);
	}
	assert_true(missed > 0);
}

static void a_list_without_an_end_is_left(void **state)
{
	unsigned int zombie = add_task(SHELL, 0);

	ram.tasks[zombie].prev = ADDRESS(ram.tasks[zombie].next);
	assert_int_equal(glance(), 0);
	assert_in_range(reads, 1, 1 + MAX_NEWEST_TASKS);
}

#define TEST(name) cmocka_unit_test_setup(name, boot)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(each_fork_is_found_once_and_an_unchanged_list_takes_one_read),
		TEST(zombies_and_tasks_that_borrow_a_space_are_passed_over),
		TEST(a_vfork_child_is_passed_over_even_if_its_parent_has_moved_on),
		TEST(a_fork_that_exits_at_any_read_never_gets_its_successors_space),
		TEST(a_list_without_an_end_is_left),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
