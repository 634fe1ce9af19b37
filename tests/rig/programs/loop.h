/* SPDX-License-Identifier: MIT */
/* A small event loop with markers and one planted stall, for hosts and guests alike. */
#ifndef RIG_LOOP_H
#define RIG_LOOP_H

#include <ptwho/marker.h>

#include "burn.h"

#define LOOP_EXECUTOR	 3
#define LOOP_ROUNDS	 20
#define LOOP_STALL_ROUND 12
#define LOOP_STALL_US	 5000
#define LOOP_WORK_US	 100
#define LOOP_DEADLINE_NS 3000000

enum loop_task {
	TASK_PARSE = 1,
	TASK_LOOKUP, /* stalls once */
	TASK_REPLY,  /* has a deadline, and waits behind the others */
};

static inline void loop_poll(enum loop_task task, unsigned int round)
{
	ptwho_mark_task_exec_begin(LOOP_EXECUTOR, task);
	burn(task == TASK_LOOKUP && round == LOOP_STALL_ROUND ? LOOP_STALL_US : LOOP_WORK_US);
	if (round == LOOP_ROUNDS - 1)
		ptwho_mark_task_end(task);
	ptwho_mark_task_exec_end(LOOP_EXECUTOR, task);
}

static inline void loop_wake_all(void)
{
	ptwho_mark_task_deadline_set(TASK_REPLY, LOOP_DEADLINE_NS);
	for (enum loop_task task = TASK_PARSE; task <= TASK_REPLY; task++)
		ptwho_mark_task_ready_begin(task);
}

/* @sleep returns once loop_wake_all() has been called. */
static inline void loop_run(void (*sleep)(void))
{
	ptwho_mark_task_name_set(TASK_PARSE, "parse");
	for (enum loop_task task = TASK_PARSE; task <= TASK_REPLY; task++)
		ptwho_mark_task_new(task);
	ptwho_mark_task_name_set(TASK_LOOKUP, "lookup");
	ptwho_mark_task_name_set(TASK_REPLY, "reply");
	ptwho_mark_task_priority_set(TASK_REPLY, -2);

	for (unsigned int round = 0; round < LOOP_ROUNDS; round++) {
		ptwho_mark_idle(LOOP_EXECUTOR);
		sleep();
		ptwho_mark_poll_start(LOOP_EXECUTOR);
		for (enum loop_task task = TASK_PARSE; task <= TASK_REPLY; task++)
			loop_poll(task, round);
		ptwho_mark_executor_idle(LOOP_EXECUTOR);
	}
}

#endif
