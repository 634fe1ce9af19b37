/* SPDX-License-Identifier: MIT */
/*
 * The guests of a running host, as a source of records: each VM's name, and the names inside it
 * from its agent or its table. Calls return 0, -ENOMEM or the sink's error.
 */
#ifndef GUEST_HUB_H
#define GUEST_HUB_H

#include "guest/channel.h"
#include "guest/link.h"

/* Zero is VM names only. */
struct hub_config {
	struct channel_spec *channels;
	size_t channel_count;
	struct guest_tables tables;
	/* Optional. Told once of each trouble of a VM, or of a channel, whose name it gets. */
	void (*warn)(enum guest_trouble trouble, const char *name);
};

struct hub;

/* Begins to listen. If that fails, @failed is the channel. The config's lists are only lent. */
int hub_open(const struct hub_config *config, const struct channel_spec **failed, struct hub **ret);
/* Accepts NULL. */
void hub_close(struct hub *hub);

/* A sink for the sideband, valid until the next call. It puts a VM's record before its vCPUs'. */
struct record_sink *hub_watch(struct hub *hub, struct record_sink *next);

/* Sends what guests have said since the last call. Drain the sideband first. */
int hub_drain(struct hub *hub, const struct host_moment *now, struct record_sink *sink);

/* Sends every name that is in force. With all later drains, it needs nothing that came before. */
int hub_dump(struct hub *hub, struct record_sink *sink);

/* The time up to which all guests have been heard, as of the last drain. */
uint64_t hub_horizon(const struct hub *hub);

/* Asks the agents to send at once what they have. */
void hub_hurry(const struct hub *hub);

/*
 * For a recording that ends at @time: voids the names of guests that were not heard up to it. The
 * recording that follows, if there is one, gets them again.
 */
int hub_conclude(const struct hub *hub, uint64_t time, struct record_sink *ending,
		 struct record_sink *following);

#endif /* GUEST_HUB_H */
