/* SPDX-License-Identifier: MIT */
/* The collector's threads, and waits that end at a time on CLOCK_MONOTONIC. */
#ifndef SERVICE_THREAD_H
#define SERVICE_THREAD_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* Names the thread and lowers its priority. Every thread but the draining one calls it first. */
void thread_become_worker(const char *name);

/* Returns false once @deadline has passed. */
bool thread_wait(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline);

/* Returns 0 or -ETIMEDOUT. A thread stuck in disk I/O can be neither joined nor cancelled. */
int thread_join(pthread_t thread, uint64_t deadline);

#endif /* SERVICE_THREAD_H */
