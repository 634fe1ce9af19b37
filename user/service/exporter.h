/* SPDX-License-Identifier: MIT */
/*
 * Keeps the metrics file up to date. It has its own thread, since that file's disk may stall too.
 */
#ifndef SERVICE_EXPORTER_H
#define SERVICE_EXPORTER_H

#include <pthread.h>
#include <stdio.h>

#include "service/config.h"

/* The caller sets the first three members. */
struct exporter {
	int (*print)(void *context, FILE *to);
	void *context;
	notice_handler *notify;

	pthread_t thread;
	pthread_mutex_t lock; /* never held across I/O */
	pthread_cond_t woken;
	struct metrics_config config;
	bool due, stopping, running;
};

int exporter_start(struct exporter *exporter, const struct metrics_config *config);
void exporter_configure(struct exporter *exporter, const struct metrics_config *config);

/* Writes the file a last time. Returns 0, or -ETIMEDOUT, and then the thread is still there. */
int exporter_stop(struct exporter *exporter, uint64_t deadline);

#endif /* SERVICE_EXPORTER_H */
