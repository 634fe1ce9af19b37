// SPDX-License-Identifier: MIT
/* For LD_PRELOAD: adds a line with the bytes of heap in use to the file $HEAP_LOG, every 10 ms. */
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *keep_log(void *log)
{
	for (;; usleep(10000)) {
		struct mallinfo2 heap = mallinfo2();

		fprintf(log, "%zu\n", heap.uordblks + heap.hblkhd);
		fflush(log);
	}
	return NULL;
}

static __attribute__((constructor)) void start(void)
{
	const char *path = getenv("HEAP_LOG");
	FILE *log = path ? fopen(path, "ae") : NULL;
	sigset_t all, before;
	pthread_t thread;

	/* The program's signals must not come to our thread. */
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	if (!log || pthread_create(&thread, NULL, keep_log, log))
		abort();
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}
