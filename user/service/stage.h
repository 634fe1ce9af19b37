/* SPDX-License-Identifier: MIT */
/*
 * A thread that works through a bounded queue of batches. Once the queue is full it refuses the
 * rest of that part, so what it takes after a drop always stands alone.
 */
#ifndef SERVICE_STAGE_H
#define SERVICE_STAGE_H

#include <pthread.h>

#include "record/batch.h"
#include "service/config.h"

_Static_assert(STAGES <= BATCH_QUEUES, "each stage has a queue");

/* The worker is called at least this often. */
#define STAGE_IDLE_MS 100

/* @batch is NULL if none came. @after_drop says that those just before it are missing. */
typedef int stage_worker(void *context, const struct batch *batch, bool after_drop);

struct stage_figures {
	uint64_t backlog, limit; /* bytes */
	uint64_t dropped;	 /* ns of traced time, over all CPUs */
	uint64_t rounds;	 /* of its worker */
	bool dropping;
	int error; /* the worker's, which ends the thread */
};

/* The caller sets the first five members. */
struct stage {
	enum stage_id id;
	stage_worker *work;
	void (*finish)(void *context); /* on the thread, after the last batch */
	void *context;
	notice_handler *notify;

	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t filled, emptied;
	struct batch *first, *last;
	struct stage_figures figures;
	uint64_t dropped_before; /* .figures.dropped when the present drop began */
	bool quiet;
	bool closed, running;
};

int stage_start(struct stage *stage);
/* Call it before the first batch. What a @quiet stage drops is no loss, so is not reported. */
void stage_configure(struct stage *stage, uint64_t limit, bool quiet);

/* Waits for room only if it is @patient. Returns 0 or the worker's error. */
int stage_offer(struct stage *stage, struct batch *batch, bool patient);

struct stage_figures stage_figures(struct stage *stage);

/* Whether it is dropping batches, but has room again and would resume if a part began. */
bool stage_awaits_part(struct stage *stage);

/* No more batches will come. */
void stage_close(struct stage *stage);
/*
 * Call it after stage_close(). Returns 0, the worker's error, or -ETIMEDOUT if the thread still
 * runs.
 */
int stage_join(struct stage *stage, uint64_t deadline);

#endif /* SERVICE_STAGE_H */
