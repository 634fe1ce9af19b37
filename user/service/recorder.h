/* SPDX-License-Identifier: MIT */
/*
 * The service's flight recorder: a history that the draining thread fills while another writes it
 * out as a snapshot.
 */
#ifndef SERVICE_RECORDER_H
#define SERVICE_RECORDER_H

#include <pthread.h>

#include "record/history.h"
#include "service/config.h"

struct recorder {
	pthread_mutex_t lock; /* never held across I/O */
	pthread_cond_t part_ended;
	struct recorder_config config;
	struct history history;
	uint64_t ends; /* how many parts have ended */
};

void recorder_init(struct recorder *recorder, const struct recorder_config *config);
void recorder_done(struct recorder *recorder);
void recorder_configure(struct recorder *recorder, const struct recorder_config *config);

void recorder_keep(struct recorder *recorder, struct batch *batch);

/* A count to pass to recorder_await_end(), which returns when another part has ended. */
uint64_t recorder_ends(struct recorder *recorder);
void recorder_await_end(struct recorder *recorder, uint64_t ends, uint64_t deadline);

/* Writes the history to a new file, while recording goes on. Returns as client_snapshot() does. */
int recorder_dump(struct recorder *recorder, char ret_path[PATH_MAX]);

#endif /* SERVICE_RECORDER_H */
