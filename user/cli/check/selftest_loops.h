/* SPDX-License-Identifier: MIT */
/* The loops that the overhead line times. Calls return 0 or a negative errno. */
#ifndef CLI_CHECK_SELFTEST_LOOPS_H
#define CLI_CHECK_SELFTEST_LOOPS_H

#include <sys/types.h>

#include "cli/check/selftest_guest.h"

enum loop_kind {
	LOOP_COMPUTE,
	LOOP_SWITCH,
	LOOP_EXIT,
	LOOP_KINDS
};

struct loops {
	unsigned int kinds; /* without a guest, LOOP_EXIT is left out */
	pid_t partner;	    /* the other side of the switch loop */
	int to_partner, from_partner;
	struct test_guest guest;
};

/* Call it in a child process: only the end of the process frees what it takes. */
int loops_create(struct loops *loops, bool with_guest);
/* Moves the caller and its partner to @cpu. */
int loops_move(const struct loops *loops, unsigned int cpu);
/* Runs a loop for a fraction of a millisecond, and gives the ns for each switch, exit or sum. */
int loops_run(const struct loops *loops, enum loop_kind kind, double *ret_ns);

#endif /* CLI_CHECK_SELFTEST_LOOPS_H */
