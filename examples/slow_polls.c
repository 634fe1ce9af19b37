// SPDX-License-Identifier: MIT
/*
 * Lists each time that a task held its event loop for more than a millisecond.
 *
 *     cc slow_polls.c $(pkg-config --cflags --libs libptwho) -o slow_polls
 *     ./slow_polls <trace.ptwho
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <ptwho/task.h>

#define SLOW_NS 1000000

static int on_exec_end(void *user, const struct ptwho_task_event *event)
{
	const struct ptwho_task *task = event->task;

	(void)user;
	if (task->source == PTWHO_SOURCE_MARKERS && event->duration != PTWHO_UNKNOWN &&
	    event->duration > SLOW_NS)
		printf("task %" PRIu32 " in the %s ran for %" PRIu64 " us\n", task->id,
		       task->context->where == PTWHO_PLACE_GUEST ? "guest" : "host",
		       event->duration / 1000);
	return 0;
}

int main(void)
{
	struct ptwho_task_hooks hooks = { .size = sizeof(hooks), .task_exec_end = on_exec_end };
	struct ptwho_reader *reader = NULL;
	int err = ptwho_reader_open_fd(STDIN_FILENO, NULL, &reader);

	if (!err)
		err = ptwho_reader_on_tasks(reader, &hooks);
	if (!err)
		err = ptwho_reader_run(reader);
	ptwho_reader_close(reader);

	if (err)
		fprintf(stderr, "slow_polls: %s\n", strerror(-err));
	return err != 0;
}
