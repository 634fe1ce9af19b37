/* SPDX-License-Identifier: MIT */
/*
 * Jobs that threads work on in any order, and that come back in the order of submission. One thread
 * submits and takes them, and works too while it waits.
 */
#ifndef UTIL_PIPELINE_H
#define UTIL_PIPELINE_H

#include <stddef.h>

#include "util/pool.h"

struct pipeline;

/* @threads counts the caller. Jobs begin as all zeros, and keep their contents when reused. */
struct pipeline *pipeline_new(unsigned int threads, size_t job_size, void (*work)(void *job));
/* The same on threads that have other work too. @pool must outlive it. */
struct pipeline *pipeline_new_on(struct pool *pool, size_t job_size, void (*work)(void *job));

/* Waits for the jobs in work, and gives every job to @release. Accepts NULL. */
void pipeline_free(struct pipeline *pipeline, void (*release)(void *job));

/* The job to fill in and submit next, or NULL while all are in use. */
void *pipeline_vacancy(struct pipeline *pipeline);
void pipeline_submit(struct pipeline *pipeline);

/* The oldest job, once it is done, or NULL if there is none. It is valid until the next vacancy. */
void *pipeline_take(struct pipeline *pipeline);

#endif /* UTIL_PIPELINE_H */
