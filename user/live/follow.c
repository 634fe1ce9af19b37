// SPDX-License-Identifier: MIT
/* The loop that waits for the live source and drains it. */
#include <poll.h>

#include "live/device.h"
#include "live/live.h"
#include "util/host.h"
#include "util/util.h"

/* Returns 0 when it is time for the next drain, or why there will be none. */
static int await_trace(const struct live *live, const struct follower *follower)
{
	struct pollfd device = { .fd = live_fd(live), .events = POLLIN };
	uint64_t now = host_now(), ns = LIVE_PERIOD_MS * NSEC_PER_MSEC;

	if (follower->deadline && now >= follower->deadline)
		return FOLLOW_TIMED_OUT;
	if (follower->deadline)
		ns = min_u64(ns, follower->deadline - now);
	if (follower->wait) {
		follower->wait(follower->context, device.fd, (int)((ns - 1) / NSEC_PER_MSEC + 1));
		ns = 0;
	}
	if (ppoll(&device, 1, &(struct timespec){ .tv_nsec = (long)ns }, NULL) > 0 &&
	    device.revents & (POLLHUP | POLLERR))
		return FOLLOW_HUNG_UP;
	return 0;
}

int live_follow(struct live *live, struct record_sink *sink, struct follower *follower)
{
	const struct ptwho_refusal *refusal;
	struct ptwho_refusal told = {};
	int result;

	do {
		result = live_drain(live, sink);
		if (result)
			return result;
		refusal = &device_status(live_device(live))->refusal;
		if (follower->refused && refusal->reason &&
		    (refusal->reason != told.reason || refusal->cpu != told.cpu)) {
			told = *refusal;
			follower->refused(refusal);
		}
		result = follower->drained(follower->context);
		if (!result)
			result = await_trace(live, follower);
	} while (!result);
	return result;
}
