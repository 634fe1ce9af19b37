/* SPDX-License-Identifier: MIT */
/* The loop that waits for the live source and drains it. */
#ifndef LIVE_FOLLOW_H
#define LIVE_FOLLOW_H

#include "live/live.h"

enum follow_end {
	FOLLOW_STOP = 1, /* .drained returned this */
	FOLLOW_TIMED_OUT,
	FOLLOW_HUNG_UP, /* the module has stopped the trace, as it does before a reboot */
};

/* All but .drained may be left zero. */
struct follower {
	/* Called after each drain. Returns 0 to go on, FOLLOW_STOP or a negative errno. */
	int (*drained)(void *context);
	void *context;
	uint64_t deadline; /* by host_now() */
	/* Takes the place of poll(), for a caller that also waits for something else. */
	void (*wait)(void *context, int fd, int ms);
	/* Called for each CPU that came online and is not traced. */
	void (*refused)(const struct ptwho_refusal *refusal);
	struct ptwho_refusal told; /* the last of those */
};

/* Returns an enum follow_end or a negative errno. live_finish() is left to the caller. */
int live_follow(struct live *live, struct record_sink *sink, struct follower *follower);

#endif /* LIVE_FOLLOW_H */
