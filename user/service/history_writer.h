/* SPDX-License-Identifier: MIT */
/*
 * The thread that writes the history, so that its disk holds up neither draining nor analysis. What
 * it cannot store waits in a short queue, and is tried again every second.
 */
#ifndef SERVICE_HISTORY_WRITER_H
#define SERVICE_HISTORY_WRITER_H

#include "history/coverage.h"
#include "history/rowset.h"
#include "service/config.h"

/* In a notice: nothing has failed, but the queue is full. */
#define HISTORY_STALLED (-ETIME)

struct history_figures {
	uint64_t bytes;
	uint64_t dropped;  /* ns of the wall clock */
	uint64_t repeated; /* likewise: what the history had already */
	int error;	   /* while nothing can be stored */
};

struct history_writer;

/*
 * A @patient writer makes its caller wait for room, and gives up at its first error. It opens the
 * history before it returns. Any other stores through history_process.h, which has rules for the
 * program.
 */
int history_writer_start(const struct history_config *config, notice_handler *notify, bool patient,
			 struct history_writer **ret);
/* Stores what waits. Returns 0, or -ETIMEDOUT, and then the thread is still there. Accepts NULL. */
int history_writer_stop(struct history_writer *writer, uint64_t deadline);
/* Accepts NULL. */
void history_writer_free(struct history_writer *writer);

void history_writer_configure(struct history_writer *writer, const struct history_config *config);
struct history_figures history_writer_figures(struct history_writer *writer);

/* What the history held when a patient writer started. It never changes. */
const struct coverage *history_writer_found(const struct history_writer *writer);

/* Takes the contents of @rows, and leaves it empty. */
void history_writer_offer(struct history_writer *writer, const struct interval *interval,
			  struct rowset *rows);

#endif /* SERVICE_HISTORY_WRITER_H */
