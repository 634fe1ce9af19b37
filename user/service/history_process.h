/* SPDX-License-Identifier: MIT */
/*
 * Runs a history_keeper in a child process.
 *
 * SQLite writes the index of its log through a shared mapping. On a frozen or stalled file system
 * that page fault waits while it holds the process's mmap_lock, and the next mmap() or mprotect()
 * then stops every thread. In a process of its own, it cannot stop the draining one.
 *
 * The program must ignore SIGPIPE, and run history_process_main() when it is given
 * HISTORY_PROCESS_ARGUMENT. The child dies with the thread that first stored something.
 */
#ifndef SERVICE_HISTORY_PROCESS_H
#define SERVICE_HISTORY_PROCESS_H

#include <sys/types.h>

#include "history/interval.h"
#include "history/rowset.h"
#include "service/config.h"

#define HISTORY_PROCESS_ARGUMENT "--keep-history"

/* The child has died. The next call starts another. */
#define HISTORY_PROCESS_DIED (-ECHILD)

/* Initialise it as { config, notify }. The settings may change while it is closed. */
struct history_process {
	const struct history_config *config;
	notice_handler *notify;
	pid_t pid; /* or 0 */
	int socket;
};

/* As history_keeper_store() and history_keeper_close(). */
int history_process_store(struct history_process *process, const struct interval *interval,
			  const struct rowset *rows, uint64_t *ret_bytes);
int history_process_close(struct history_process *process);

/* Returns the child's exit status. */
int history_process_main(void);

#endif /* SERVICE_HISTORY_PROCESS_H */
