/* SPDX-License-Identifier: MIT */
/*
 * The guests of a running host, as a source of records: each VM's name, and the names inside it
 * from its agent or its table. Calls return 0, -ENOMEM or the sink's error.
 */
#ifndef GUEST_AGENT_SERVER_H
#define GUEST_AGENT_SERVER_H

#include "guest/channel.h"
#include "guest/link.h"

/* Another source of names, for the VMs that have neither an agent nor a table. */
struct guest_reader {
	int (*note_vcpu)(struct guest_reader *reader, struct guest_vm *vm,
			 const struct ptwho_vcpu *vcpu);
	/* At each drain. While it names the VM it sets .is_read, and keeps .names and .time. */
	int (*read)(struct guest_reader *reader, struct guest_vm *vm, bool is_wanted, uint64_t now,
		    struct record_sink *sink);
	void (*hurry)(struct guest_reader *reader);
	void (*leave)(struct guest_reader *reader, struct guest_vm *vm);
};

/* Zero is VM names only. */
struct agent_server_config {
	struct channel_spec *channels;
	size_t channel_count;
	struct guest_tables tables;
	struct guest_reader *reader; /* or NULL */
	/* Optional. Told once of each trouble of a VM, or of a channel, whose name it gets. */
	void (*warn)(enum guest_trouble trouble, const char *name);
};

struct agent_server;

/* Begins to listen. If that fails, @failed is the channel. The config's tables are only lent. */
int agent_server_open(const struct agent_server_config *config, const struct channel_spec **failed,
		      struct agent_server **ret);
/* Accepts NULL. */
void agent_server_close(struct agent_server *agent_server);

/*
 * Takes the channels of @config in place of its own, or none of them. Agents on those that stay are
 * not disturbed. Any thread may call it.
 */
int agent_server_set_channels(struct agent_server *agent_server,
			      const struct agent_server_config *config,
			      const struct channel_spec **failed);

/* A sink for the sideband, valid until the next call. It puts a VM's record before its vCPUs'. */
struct record_sink *agent_server_watch(struct agent_server *agent_server, struct record_sink *next);

/* Without a witness, a VM that ends before the next drain has no name. */
void agent_server_set_witness(struct agent_server *agent_server, struct vmm_witness witness);

/* Sends what guests have said since the last call. Drain the sideband first. */
int agent_server_drain(struct agent_server *agent_server, const struct host_moment *now,
		       struct record_sink *sink);

/* Sends every name that is in force. With all later drains, it needs nothing that came before. */
int agent_server_dump(struct agent_server *agent_server, struct record_sink *sink);

/* The time up to which all guests have been heard, as of the last drain. */
uint64_t agent_server_watermark(const struct agent_server *agent_server);

/* Asks the agents to send at once what they have. */
void agent_server_hurry(const struct agent_server *agent_server);

/*
 * For a recording that ends at @time: voids the names of guests that were not heard up to it. The
 * recording that follows, if there is one, gets them again.
 */
int agent_server_conclude(const struct agent_server *agent_server, uint64_t time,
			  struct record_sink *ending, struct record_sink *following);

#endif /* GUEST_AGENT_SERVER_H */
