/* SPDX-License-Identifier: MIT */
/* The recorder's end of a reader process. */
#ifndef INTROSPECT_PROCESS_H
#define INTROSPECT_PROCESS_H

#include <sys/types.h>

#include "introspect/protocol.h"

/* Zero-initialised, none is running. */
struct reader_process {
	pid_t pid;
	int socket;
};

/* Readers that have been killed, and not yet reaped. Zero-initialised, it is empty. */
struct dying_readers {
	pid_t *pids;
	size_t count, capacity;
};

/* Runs this program again with @argument, and with the VMM's memory open for reading. */
enum memory_trouble reader_process_start(struct reader_process *process, const char *argument,
					 pid_t vmm);
/* Its end may take long, since it may free a whole VM's memory. Only a NULL @dying waits for that.
 */
void reader_process_stop(struct reader_process *process, struct dying_readers *dying);
/* Reaps those that have ended. */
void dying_readers_reap(struct dying_readers *dying);
/* Waits for all. */
void dying_readers_done(struct dying_readers *dying);

/* False if the socket is full. */
bool reader_process_send(const struct reader_process *process, const struct request *request,
			 size_t payload_size);
/* Returns the size of the reply's payload, 0 if none waits, or -1 if none will come. */
ssize_t reader_process_receive(const struct reader_process *process, struct reply *reply);

#endif /* INTROSPECT_PROCESS_H */
