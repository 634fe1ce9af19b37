// SPDX-License-Identifier: MIT
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "guest/hub.h"

#define RETRY_NS     (250 * NSEC_PER_MSEC)
#define MOST_ACCEPTS 32

/* Agents that ran before us need this long to notice. Their names reach back to our start. */
#define MUSTER_NS NSEC_PER_SEC

struct channel {
	const struct channel_spec *spec;
	int listener;
	uint64_t vm_id; /* CHANNEL_CONNECT: whose link it is, or last was */
	uint64_t retry_time;
	bool heard;
	bool strange; /* it has led to no VM */
	unsigned int warned;
};

struct member {
	struct guest_vm vm;
	struct link link;
	struct channel *channel; /* of the link */
	unsigned int warned;
};

struct hub {
	struct record_sink watcher;
	struct record_sink *next;
	struct hub_config config;
	struct map members; /* by the VM's id */
	uint64_t began;	    /* the first drain */
	uint64_t horizon;
	struct host_moment now; /* the last */
	struct channel channels[];
};

static void warn_once(const struct hub *hub, unsigned int *warned, enum guest_trouble trouble,
		      const char *name)
{
	if (hub->config.warn && !(*warned & 1u << trouble))
		hub->config.warn(trouble, name);
	*warned |= 1u << trouble;
}

static void warn_of_channel(const struct hub *hub, struct channel *channel,
			    enum guest_trouble trouble)
{
	char port[32];

	snprintf(port, sizeof(port), "vsock port %u", channel->spec->port);
	warn_once(hub, &channel->warned, trouble,
		  channel->spec->kind == CHANNEL_VSOCK ? port : channel->spec->path);
}

static void remove_member(struct hub *hub, struct member *member)
{
	link_close(&member->link);
	guest_vm_done(&member->vm);
	map_remove(&hub->members, member);
}

static int hear(struct hub *hub, struct member *member, const struct host_moment *now,
		struct record_sink *sink)
{
	struct guest_vm *vm = &member->vm;
	uint64_t before = vm->time;
	int result = link_read(&member->link, vm, now, sink);

	if (member->channel && (member->link.greeted || vm->time != before))
		member->channel->heard = true;
	if (result > 0)
		warn_once(hub, &member->warned, result, vm->label);
	if (vm->overfull)
		warn_once(hub, &member->warned, GUEST_OVERFULL, vm->label);
	return result < 0 ? result : guest_vm_read_table(vm, now->ns, now, sink);
}

/* A VM's last words may still be in the socket, or its table. */
static int retire(struct hub *hub, struct member *member, uint64_t time)
{
	struct host_moment end = hub->now;
	int err = 0;

	if (end.tsc_khz) {
		end.ns = max_u64(end.ns, time);
		end.tsc += (__uint128_t)(end.ns - hub->now.ns) * end.tsc_khz / NSEC_PER_MSEC;
		member->warned |= 1u << GUEST_GONE;
		err = hear(hub, member, &end, hub->next);
	}
	remove_member(hub, member);
	return err;
}

/* The name is repeated before each vCPU record, so that it goes wherever that does. */
static int introduce(struct hub *hub, const struct ptwho_record *record,
		     const struct ptwho_vcpu *vcpu)
{
	struct member *member = map_get(&hub->members, &vcpu->vm_id);
	struct ptwho_record header = *record;
	struct ptwho_vm vm = { vcpu->vm_id, vcpu->vm_pid };

	if (!member)
		return -ENOMEM;
	if (!member->vm.id) {
		struct vmm_facts facts;

		vmm_inspect(vcpu, &facts);
		guest_vm_init(&member->vm, vcpu, &facts, record->time);
		guest_vm_choose_table(&member->vm, &hub->config.tables);
	}
	guest_vm_note_vcpu(&member->vm, vcpu, record->time);

	vm.flags = member->vm.facts.flags;
	memcpy(vm.name, member->vm.facts.name, sizeof(vm.name));
	header.type = PTWHO_RECORD_VM;
	header.size = sizeof(vm);
	return record_put(hub->next, &header, &vm);
}

/* The record of a VM's end may have been among those lost. */
static void remove_dead_members(struct hub *hub)
{
	struct member *member;

	map_for_each(&hub->members, member) {
		if (kill(member->vm.pid, 0) && errno == ESRCH)
			remove_member(hub, member);
	}
}

static int watch(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct hub *hub = container_of(sink, struct hub, watcher);
	struct ptwho_vcpu vcpu;
	struct member *member;
	int err = 0;

	if (record->type == PTWHO_RECORD_VCPU) {
		record_read(&vcpu, sizeof(vcpu), record, payload);
		err = introduce(hub, record, &vcpu);
	} else if (record->type == PTWHO_RECORD_VCPU_END) {
		record_read(&vcpu, sizeof(vcpu), record, payload);
		member = map_find(&hub->members, &vcpu.vm_id);
		if (member)
			err = retire(hub, member, record->time);
	} else if (record->type == PTWHO_RECORD_SIDEBAND_LOST) {
		remove_dead_members(hub);
	}
	return err ?: record_put(hub->next, record, payload);
}

struct record_sink *hub_watch(struct hub *hub, struct record_sink *next)
{
	hub->next = next;
	return &hub->watcher;
}

static bool is_behind(const struct guest_vm *vm, const struct channel_spec *spec,
		      const struct channel_peer *peer)
{
	if (*spec->vm)
		return guest_vm_is(vm, spec->vm);
	return peer->cid ? vm->facts.cid == peer->cid : vm->pid == peer->pid;
}

/* NULL unless exactly one VM fits: anyone who may start a VM can copy a name or an address. */
static struct member *find_member(const struct hub *hub, const struct channel_spec *spec,
				  const struct channel_peer *peer)
{
	struct member *member, *found = NULL;

	map_for_each(&hub->members, member) {
		if (!is_behind(&member->vm, spec, peer))
			continue;
		if (found)
			return NULL;
		found = member;
	}
	return found;
}

static int admit(struct hub *hub, struct channel *channel, int fd, const struct channel_peer *peer)
{
	struct member *member = find_member(hub, channel->spec, peer);

	if (member && !member->link.open && !member->vm.table) {
		int err = link_open(&member->link, fd);

		member->channel = channel;
		channel->vm_id = member->vm.id;
		/* Behind a serial port, the agent may not have seen the last reader go. */
		if (channel->spec->kind == CHANNEL_CONNECT)
			link_ask(&member->link, WIRE_ASK_RESTATE);
		return err;
	}

	close(fd);
	if (member)
		warn_once(hub, &member->warned, GUEST_TWICE, member->vm.label);
	/* A VMM makes its socket before its vCPUs, so that is a fault only if it lasts. */
	else if (channel->spec->kind != CHANNEL_CONNECT)
		warn_of_channel(hub, channel, GUEST_STRANGER);
	else
		channel->strange = true;
	return 0;
}

static const struct link *link_of(const struct hub *hub, const struct channel *channel)
{
	const struct member *member = map_find(&hub->members, &channel->vm_id);

	return member && member->link.open && member->channel == channel ? &member->link : NULL;
}

static int dial(struct hub *hub, struct channel *channel, uint64_t now)
{
	struct channel_peer peer;
	int fd;

	if (link_of(hub, channel) || now < channel->retry_time)
		return 0;
	channel->retry_time = now + RETRY_NS;
	fd = channel_connect(channel->spec, &peer);
	return fd < 0 ? 0 : admit(hub, channel, fd, &peer);
}

static int answer(struct hub *hub, struct channel *channel)
{
	int err = 0;

	for (int i = 0; i < MOST_ACCEPTS && !err; i++) {
		struct channel_peer peer;
		int fd = channel_accept(channel->spec, channel->listener, &peer);

		if (fd >= 0)
			err = admit(hub, channel, fd, &peer);
		else if (fd == -EACCES)
			warn_of_channel(hub, channel, GUEST_NOT_ROOT);
		else
			break;
	}
	return err;
}

static uint64_t find_horizon(const struct hub *hub, uint64_t now)
{
	uint64_t horizon = now;
	struct member *member;

	for (size_t i = 0; i < hub->config.channel_count && now < hub->began + MUSTER_NS; i++) {
		if (hub->channels[i].spec->kind != CHANNEL_CONNECT || !hub->channels[i].heard)
			horizon = hub->began;
	}
	map_for_each(&hub->members, member) {
		if (member->link.greeted)
			horizon = min_u64(horizon, member->vm.time);
	}
	return horizon;
}

static int send_horizon(const struct hub *hub, struct record_sink *sink)
{
	const struct ptwho_record record = {
		.type = PTWHO_RECORD_GUEST_HORIZON,
		.cpu = PTWHO_NO_CPU,
		.time = hub->horizon,
	};

	return hub->config.channel_count && hub->horizon ? record_put(sink, &record, NULL) : 0;
}

int hub_drain(struct hub *hub, const struct host_moment *now, struct record_sink *sink)
{
	uint64_t before = hub->horizon;
	struct member *member;
	int err = 0;

	hub->now = *now;
	hub->began = hub->began ?: now->ns;
	for (size_t i = 0; i < hub->config.channel_count && !err; i++) {
		struct channel *channel = &hub->channels[i];

		err = channel->listener < 0 ? dial(hub, channel, now->ns) : answer(hub, channel);
	}
	map_for_each(&hub->members, member)
		err = err ?: hear(hub, member, now, sink);
	hub->horizon = find_horizon(hub, now->ns);
	return err ?: (hub->horizon == before ? 0 : send_horizon(hub, sink));
}

int hub_dump(struct hub *hub, struct record_sink *sink)
{
	struct member *member;
	int err = 0;

	map_for_each(&hub->members, member)
		err = err ?: guest_vm_restate(&member->vm, sink);
	return err ?: send_horizon(hub, sink);
}

uint64_t hub_horizon(const struct hub *hub)
{
	return hub->horizon;
}

void hub_hurry(const struct hub *hub)
{
	struct member *member;

	map_for_each(&hub->members, member) {
		if (member->link.greeted)
			link_ask(&member->link, WIRE_ASK_FLUSH);
	}
}

int hub_conclude(const struct hub *hub, uint64_t time, struct record_sink *ending,
		 struct record_sink *following)
{
	struct member *member;
	int err = 0;

	map_for_each(&hub->members, member) {
		if (err || !member->link.open || member->vm.time >= time)
			continue;
		err = guest_vm_send_forget(&member->vm, ending);
		if (!err && following)
			err = guest_vm_restate(&member->vm, following);
	}
	return err;
}

int hub_open(const struct hub_config *config, const struct channel_spec **failed, struct hub **ret)
{
	struct hub *hub = calloc(1, sizeof(*hub) + config->channel_count * sizeof(*hub->channels));

	if (!hub)
		return -ENOMEM;
	hub->watcher.put = watch;
	hub->config = *config;
	hub->members = MAP_OF(uint64_t, struct member);

	for (size_t i = 0; i < config->channel_count; i++) {
		const struct channel_spec *spec = &config->channels[i];
		int listener = spec->kind == CHANNEL_CONNECT ? -1 : channel_listen(spec);

		if (listener < 0 && spec->kind != CHANNEL_CONNECT) {
			*failed = spec;
			hub->config.channel_count = i;
			hub_close(hub);
			return listener;
		}
		hub->channels[i] = (struct channel){ spec, listener };
	}
	*ret = hub;
	return 0;
}

void hub_close(struct hub *hub)
{
	struct member *member;

	if (!hub)
		return;
	map_for_each(&hub->members, member)
		remove_member(hub, member);
	for (size_t i = 0; i < hub->config.channel_count; i++) {
		struct channel *channel = &hub->channels[i];

		if (hub->began && !channel->heard)
			warn_of_channel(hub, channel,
					channel->strange ? GUEST_STRANGER : GUEST_NO_ANSWER);
		if (channel->listener >= 0)
			channel_stop_listening(channel->spec, channel->listener);
	}
	free(hub);
}
