/* SPDX-License-Identifier: MIT */
/*
 * The channels that a host has now: those that the user named, those that fit a pattern, and
 * libvirt's. Sockets and their folders come and go with their VMs, so it looks again and again.
 */
#ifndef GUEST_CHANNEL_SET_H
#define GUEST_CHANNEL_SET_H

#include "guest/channel.h"
#include "util/map.h"

struct channel {
	const struct channel_spec *spec;
	struct channel_listener listener;
	int error;		/* of the last try to listen */
	struct channel *origin; /* the pattern that found it, or itself if the user named it */
	bool is_overfull;	/* a pattern: a limit has kept it from finding all */
	bool is_gone;		/* nothing asks for it any more. The caller removes it */

	/* CHANNEL_LIBVIRT: when its folder had last changed as we read it, if that was long before.
	 */
	struct timespec read_at;

	/* The agent server's. */
	uint64_t vm_id; /* CHANNEL_CONNECT: whose link it is, or last was */
	uint64_t retry_time;
	bool heard;
	bool strange; /* it has led to no VM */
	unsigned int warned;
};

struct channel_set {
	struct map channels; /* by their specs. Patterns are among them */
	uint64_t scan_time;
};

void channel_set_init(struct channel_set *set);
void channel_set_done(struct channel_set *set);

/*
 * Replaces what the user has named, and begins to listen. Channels that stay are not disturbed. A
 * folder that does not exist is awaited. After any other error, with *@failed set if it is that of
 * a channel, the old ones stay in force.
 */
int channel_set_choose(struct channel_set *set, const struct channel_spec *specs, size_t count,
		       const struct channel_spec **failed);

/* If it is time, follows the patterns and binds again what was unlinked. Returns 0 or -ENOMEM. */
int channel_set_scan(struct channel_set *set, uint64_t now);

void channel_set_remove(struct channel_set *set, struct channel *channel);

#endif /* GUEST_CHANNEL_SET_H */
