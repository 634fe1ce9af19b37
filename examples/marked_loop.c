// SPDX-License-Identifier: MIT
/*
 * An event loop that marks what it does. It needs only the header, and runs on any CPU.
 *
 *     cc marked_loop.c $(pkg-config --cflags libptwho) -o marked_loop
 *     sudo ptwho record --ptwrite -- ./marked_loop
 *     sudo ptwho report --by task --comm marked_loop
 */
#include <stdio.h>
#include <unistd.h>

#include <ptwho/marker.h>

#define EXECUTOR 0
#define TASKS	 2
#define ROUNDS	 10

static const struct {
	const char *name;
	unsigned int blocks_us;
} tasks[TASKS] = { { "quick", 0 }, { "blocking", 2000 } };

static void poll_all(void)
{
	ptwho_mark_poll_start(EXECUTOR);
	for (uint32_t id = 0; id < TASKS; id++) {
		ptwho_mark_task_exec_begin(EXECUTOR, id);
		if (tasks[id].blocks_us)
			usleep(tasks[id].blocks_us);
		ptwho_mark_task_exec_end(EXECUTOR, id);
	}
	ptwho_mark_executor_idle(EXECUTOR);
}

int main(void)
{
	printf("markers are %s\n", ptwho_marker_init() ? "on" : "off");
	for (uint32_t id = 0; id < TASKS; id++) {
		ptwho_mark_task_new(id);
		ptwho_mark_task_name_set(id, tasks[id].name);
	}
	for (int round = 0; round < ROUNDS; round++) {
		ptwho_mark_idle(EXECUTOR);
		usleep(1000);
		for (uint32_t id = 0; id < TASKS; id++)
			ptwho_mark_task_ready_begin(id);
		poll_all();
	}
	for (uint32_t id = 0; id < TASKS; id++)
		ptwho_mark_task_end(id);
	return 0;
}
