/* SPDX-License-Identifier: MIT */
/*
 * The collector's flight recorder. The draining thread fills its history with batches, the capture
 * stage replaces each finished part by its packed form, and other threads take snapshots.
 *
 * A part that the capture stage does not get to stays as it is. So a stalled disk shortens the
 * recorder's reach, but makes no hole in it.
 */
#ifndef SERVICE_RECORDER_H
#define SERVICE_RECORDER_H

#include <pthread.h>

#include "record/history.h"
#include "service/snapshot.h"

#define RECORDER_NEEDS_NOTHING UINT64_MAX

struct recorder_figures {
	uint64_t reach; /* ns from its oldest record to its newest */
	uint64_t bytes, limit;
};

struct recorder {
	pthread_mutex_t lock; /* never held across I/O or compression */
	pthread_cond_t part_ended;
	struct recorder_config config;
	uint64_t spare_bytes; /* that it may hold beyond its size, for what is needed */
	uint64_t needed;
	uint64_t cpus; /* how many are traced */
	struct ptwho_host host;
	struct history history;
	uint64_t ends; /* how many parts have ended */
};

/* The default: 8 MiB for each traced CPU, up to 1/32 of memory, but at least 64 MiB. */
void recorder_size_by_host(struct recorder_config *config);

void recorder_init(struct recorder *recorder);
void recorder_done(struct recorder *recorder);
void recorder_configure(struct recorder *recorder, const struct collector_config *config);

void recorder_keep(struct recorder *recorder, struct batch *batch, uint64_t cpus);
/* Puts @packed in the place of its part, if that is still there. Takes over the reference. */
void recorder_replace(struct recorder *recorder, struct batch *packed);

/*
 * Says that a trigger may still want @time and all that follows. Its limit in time then counts back
 * from there, and it may exceed its size by the backlog.
 */
void recorder_need(struct recorder *recorder, uint64_t time);

struct recorder_figures recorder_figures(struct recorder *recorder);
/* The time of its newest record, or 0. */
uint64_t recorder_now(struct recorder *recorder);

/* A count to pass to recorder_await_end(), which returns when another part has ended. */
uint64_t recorder_ends(struct recorder *recorder);
void recorder_await_end(struct recorder *recorder, uint64_t ends, uint64_t deadline);

/*
 * Gives the batches from the part that holds the time @since, or else from the oldest, up to the
 * one numbered @last. Returns 0, -ENOMEM, -EOPNOTSUPP if it is off, or -ENODATA if it has none.
 */
int recorder_hold(struct recorder *recorder, uint64_t since, uint64_t last, struct snapshot *ret);

struct snapshot_place recorder_place(struct recorder *recorder);

#endif /* SERVICE_RECORDER_H */
