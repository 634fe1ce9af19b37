/* SPDX-License-Identifier: MIT */
/* What ends a live command, other than the clock: signals, and the end of the workload it runs. */
#ifndef CLI_COMMON_CONTROL_H
#define CLI_COMMON_CONTROL_H

#include <stdbool.h>
#include <sys/types.h>

struct workload {
	pid_t pid; /* 0 if there is none, or once it has ended */
	int status;
};

/* From here on, signals only interrupt poll() and are noted. */
void control_catch_signals(void);
bool control_wants_stop(void);
/* True once for each SIGUSR1. */
bool control_wants_snapshot(void);

/* Returns EXIT_SUCCESS, or explains and returns 126 or 127, as a shell does. */
int workload_start(struct workload *workload, char **argv, bool keep_stdout);
/* Does not wait. */
bool workload_has_ended(struct workload *workload);
/* Waits for it, and returns its exit status. If our SIGTERM ends it, that is a success. */
int workload_finish(struct workload *workload, bool terminate);

#endif /* CLI_COMMON_CONTROL_H */
