/* SPDX-License-Identifier: MIT */
/*
 * Sideband kept in memory, bounded and complete.
 *
 * Forgetting the oldest records one by one would lose the fork of a process that still runs. So a
 * history is a chain of segments that each begin with a dump of the whole state, and it forgets a
 * segment at a time. What remains explains everything from its first dump on.
 */
#ifndef SOURCE_SIDEBAND_HISTORY_H
#define SOURCE_SIDEBAND_HISTORY_H

#include <stdbool.h>
#include <stdint.h>

#include "capture/sink.h"

struct history_segment;

/* Zero is an empty history. */
struct history {
	struct record_sink sink; /* appends to the newest segment */
	struct history_segment *oldest;
	struct history_segment *newest;
	uint64_t bytes;
};

/* Begins a segment. Send a dump to .sink, then call history_dumped() with the time it ended. */
int history_begin(struct history *history);
void history_dumped(struct history *history, uint64_t time);

/*
 * Forgets segments until it fits in @limit bytes, but keeps the last two. Returns whether the
 * newest one is so long that another should begin.
 */
bool history_trim(struct history *history, uint64_t limit);

/* The time from which it is complete. It must not be empty. */
uint64_t history_since(const struct history *history);
int history_replay(const struct history *history, struct record_sink *sink);
void history_clear(struct history *history);

#endif /* SOURCE_SIDEBAND_HISTORY_H */
