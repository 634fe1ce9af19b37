/* SPDX-License-Identifier: MIT */
/* The recorder's end of a reader process. Nothing here waits for it. */
#ifndef INTROSPECT_PROCESS_H
#define INTROSPECT_PROCESS_H

#include <sys/types.h>

#include "introspect/protocol.h"

/* Zero-initialised, none is running. */
struct reader_process {
	pid_t pid;
	int socket;
};

/* Runs this program again with @argument, and with the VMM's memory open for reading. */
enum memory_trouble reader_process_start(struct reader_process *process, const char *argument,
					 pid_t vmm);
void reader_process_stop(struct reader_process *process);

/* False if the socket is full. */
bool reader_process_send(const struct reader_process *process, const struct request *request,
			 size_t payload_size);
/* Returns the size of the reply's payload, 0 if none waits, or -1 if none will come. */
ssize_t reader_process_receive(const struct reader_process *process, struct reply *reply);

#endif /* INTROSPECT_PROCESS_H */
