// SPDX-License-Identifier: MIT
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "guest/agent_server.h"
#include "guest/channel_set.h"

#define RETRY_NS    (250 * NSEC_PER_MSEC)
#define MAX_ACCEPTS 32

/* Agents that ran before us need this long to notice. Their names reach back to our start. */
#define MUSTER_NS NSEC_PER_SEC

struct member {
	struct guest_vm vm;
	struct ptwho_vcpu first_vcpu;
	struct link link;
	struct channel *channel; /* of the link */
	unsigned int warned;
};

struct agent_server {
	struct record_sink watcher;
	struct record_sink *next;
	struct agent_server_config config;
	struct vmm_witness witness;
	struct map members; /* by the VM's id */
	uint64_t began;	    /* the first drain */
	uint64_t watermark;
	struct host_moment now; /* the last */

	/* Another thread may change the channels, so they are used only in a drain, under the lock.
	 */
	pthread_mutex_t lock;
	struct channel_set set;
	void (*_Atomic warn)(enum guest_trouble trouble, const char *name);
	atomic_bool has_had_channels; /* a reader that has had a watermark waits for the next */
};

static void warn_once(const struct agent_server *agent_server, unsigned int *warned,
		      enum guest_trouble trouble, const char *name)
{
	if (agent_server->warn && !(*warned & 1u << trouble))
		agent_server->warn(trouble, name);
	*warned |= 1u << trouble;
}

static void warn_of_channel(const struct agent_server *agent_server, struct channel *channel,
			    enum guest_trouble trouble)
{
	char port[32];

	snprintf(port, sizeof(port), "vsock port %u", channel->spec->port);
	warn_once(agent_server, &channel->warned, trouble,
		  channel->spec->kind == CHANNEL_VSOCK ? port : channel->spec->path);
}

static void remove_member(struct agent_server *agent_server, struct member *member)
{
	if (agent_server->config.reader)
		agent_server->config.reader->leave(agent_server->config.reader, &member->vm);
	link_close(&member->link);
	guest_vm_done(&member->vm);
	map_remove(&agent_server->members, member);
}

static int hear(struct agent_server *agent_server, struct member *member,
		const struct host_moment *now, struct record_sink *sink)
{
	struct guest_reader *reader = agent_server->config.reader;
	struct guest_vm *vm = &member->vm;
	uint64_t before = vm->time;
	int result = link_read(&member->link, vm, now, sink);

	if (member->channel && (member->link.greeted || vm->time != before))
		member->channel->heard = true;
	if (result > 0)
		warn_once(agent_server, &member->warned, result, vm->label);
	if (vm->overfull)
		warn_once(agent_server, &member->warned, GUEST_OVERFULL, vm->label);
	if (reader && result >= 0)
		result = reader->read(reader, vm, !member->link.greeted && !vm->table, now->ns,
				      sink);
	return result < 0 ? result : guest_vm_read_table(vm, now->ns, now, sink);
}

/* A VM's last words may still be in the socket, or its table. */
static int retire(struct agent_server *agent_server, struct member *member, uint64_t time)
{
	struct host_moment end = agent_server->now;
	int err = 0;

	if (end.tsc_khz) {
		end.ns = max_u64(end.ns, time);
		end.tsc +=
			(__uint128_t)(end.ns - agent_server->now.ns) * end.tsc_khz / NSEC_PER_MSEC;
		member->warned |= 1u << GUEST_GONE;
		err = hear(agent_server, member, &end, agent_server->next);
	}
	remove_member(agent_server, member);
	return err;
}

static int send_vm(const struct agent_server *agent_server, const struct ptwho_record *cause,
		   const struct guest_vm *vm)
{
	struct ptwho_vm payload = { vm->id, vm->pid, vm->facts.flags };
	struct ptwho_record record = *cause;

	memcpy(payload.name, vm->facts.name, sizeof(payload.name));
	memcpy(payload.uuid, vm->facts.uuid, sizeof(payload.uuid));
	record.type = PTWHO_RECORD_VM;
	record.size = sizeof(payload);
	return record_put(agent_server->next, &record, &payload);
}

static bool is_dead(const struct member *member)
{
	return kill(member->vm.pid, 0) && errno == ESRCH;
}

/* Names a nameless VM. A unit that turns out to hold two of them names neither. */
static int choose_name(struct agent_server *agent_server, const struct ptwho_record *record,
		       const struct ptwho_vcpu *vcpu, struct vmm_facts *facts)
{
	struct member *member;
	bool shares_unit = false;
	int err = 0;

	map_for_each(&agent_server->members, member) {
		struct guest_vm *other = &member->vm;

		/* After a restart, a dump may show the new VM before the old one's end is read. */
		if (!*facts->unit || strcmp(other->facts.unit, facts->unit) != 0 || is_dead(member))
			continue;
		shares_unit = true;
		if (strcmp(other->facts.name, facts->unit) != 0)
			continue;
		vmm_choose_name(&other->facts, &member->first_vcpu, true);
		vmm_label(other->label, other->facts.name, &member->first_vcpu);
		err = err ?: send_vm(agent_server, record, other);
	}
	vmm_choose_name(facts, vcpu, shares_unit);
	return err;
}

static int add_member(struct agent_server *agent_server, const struct ptwho_record *record,
		      const struct ptwho_vcpu *vcpu, struct member **ret)
{
	struct vmm_facts facts;
	struct member *member;
	int err = vmm_inspect(vcpu, &agent_server->witness, &facts);

	if (!err && !*facts.name)
		err = choose_name(agent_server, record, vcpu, &facts);
	if (err)
		return err;
	member = map_get(&agent_server->members, &vcpu->vm_id);
	if (!member)
		return -ENOMEM;
	member->first_vcpu = *vcpu;
	guest_vm_init(&member->vm, vcpu, &facts, record->time);
	guest_vm_choose_table(&member->vm, &agent_server->config.tables);
	*ret = member;
	return 0;
}

/* The name is repeated before each vCPU record, so that it goes wherever that does. */
static int introduce(struct agent_server *agent_server, const struct ptwho_record *record,
		     const struct ptwho_vcpu *vcpu)
{
	struct member *member = map_find(&agent_server->members, &vcpu->vm_id);
	int err = member ? 0 : add_member(agent_server, record, vcpu, &member);

	if (err)
		return err;
	guest_vm_note_vcpu(&member->vm, vcpu, record->time);
	if (agent_server->config.reader &&
	    agent_server->config.reader->note_vcpu(agent_server->config.reader, &member->vm, vcpu))
		return -ENOMEM;
	return send_vm(agent_server, record, &member->vm);
}

/* The record of a VM's end may have been among those lost. */
static void remove_dead_members(struct agent_server *agent_server)
{
	struct member *member;

	map_for_each(&agent_server->members, member) {
		if (is_dead(member))
			remove_member(agent_server, member);
	}
}

static int watch(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct agent_server *agent_server = container_of(sink, struct agent_server, watcher);
	struct ptwho_vcpu vcpu;
	struct member *member;
	int err = 0;

	if (record->type == PTWHO_RECORD_VCPU) {
		record_read(&vcpu, sizeof(vcpu), record, payload);
		err = introduce(agent_server, record, &vcpu);
	} else if (record->type == PTWHO_RECORD_VCPU_END) {
		record_read(&vcpu, sizeof(vcpu), record, payload);
		member = map_find(&agent_server->members, &vcpu.vm_id);
		if (member)
			err = retire(agent_server, member, record->time);
	} else if (record->type == PTWHO_RECORD_SIDEBAND_LOST) {
		remove_dead_members(agent_server);
	}
	return err ?: record_put(agent_server->next, record, payload);
}

struct record_sink *agent_server_watch(struct agent_server *agent_server, struct record_sink *next)
{
	agent_server->next = next;
	return &agent_server->watcher;
}

void agent_server_set_witness(struct agent_server *agent_server, struct vmm_witness witness)
{
	agent_server->witness = witness;
}

static bool is_behind(const struct guest_vm *vm, const struct channel_spec *spec,
		      const struct channel_peer *peer)
{
	if (*spec->vm)
		return guest_vm_is(vm, spec->vm);
	return peer->cid ? vm->facts.cid == peer->cid : vm->pid == peer->pid;
}

/* NULL unless exactly one VM fits: anyone who may start a VM can copy a name or an address. */
static struct member *find_member(const struct agent_server *agent_server,
				  const struct channel_spec *spec, const struct channel_peer *peer)
{
	struct member *member, *found = NULL;

	map_for_each(&agent_server->members, member) {
		if (!is_behind(&member->vm, spec, peer))
			continue;
		if (found)
			return NULL;
		found = member;
	}
	return found;
}

static int admit(struct agent_server *agent_server, struct channel *channel, int fd,
		 const struct channel_peer *peer)
{
	struct member *member = find_member(agent_server, channel->spec, peer);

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
		warn_once(agent_server, &member->warned, GUEST_TWICE, member->vm.label);
	/* A VMM makes its socket before its vCPUs, so that is a fault only if it lasts. */
	else if (channel->spec->kind != CHANNEL_CONNECT)
		warn_of_channel(agent_server, channel, GUEST_STRANGER);
	else
		channel->origin->strange = true;
	return 0;
}

static const struct link *link_of(const struct agent_server *agent_server,
				  const struct channel *channel)
{
	const struct member *member = map_find(&agent_server->members, &channel->vm_id);

	return member && member->link.open && member->channel == channel ? &member->link : NULL;
}

static int dial(struct agent_server *agent_server, struct channel *channel, uint64_t now)
{
	bool is_typed = channel->origin == channel;
	struct channel_peer peer;
	int fd;

	if (link_of(agent_server, channel) || now < channel->retry_time)
		return 0;
	channel->retry_time = now + RETRY_NS;
	fd = channel_connect(channel->spec, is_typed ? CHANNEL_ANY_LINKS : CHANNEL_SAFE_LINKS,
			     &peer);
	return fd < 0 ? 0 : admit(agent_server, channel, fd, &peer);
}

static int answer(struct agent_server *agent_server, struct channel *channel)
{
	int err = 0;

	for (int i = 0; i < MAX_ACCEPTS && !err; i++) {
		struct channel_peer peer;
		int fd = channel_accept(channel->spec, channel->listener.fd, &peer);

		if (fd >= 0)
			err = admit(agent_server, channel, fd, &peer);
		else if (fd == -EACCES)
			warn_of_channel(agent_server, channel, GUEST_NOT_ROOT);
		else
			break;
	}
	return err;
}

/* Its agents' last words have been read. */
static int remove_channel(struct agent_server *agent_server, struct channel *channel,
			  struct record_sink *sink)
{
	struct member *member;
	int err = 0;

	map_for_each(&agent_server->members, member) {
		if (member->channel != channel)
			continue;
		err = err ?: link_end(&member->link, &member->vm, sink);
		link_close(&member->link);
		member->channel = NULL;
	}
	channel_set_remove(&agent_server->set, channel);
	return err;
}

static int serve_channel(struct agent_server *agent_server, struct channel *channel, uint64_t now)
{
	if (channel->is_overfull)
		warn_of_channel(agent_server, channel, GUEST_TOO_MANY);
	if (channel->is_gone || channel->spec->is_pattern)
		return 0;
	channel->origin->heard |= channel->heard;
	if (channel->spec->kind == CHANNEL_CONNECT)
		return dial(agent_server, channel, now);
	if (!channel->error)
		return answer(agent_server, channel);
	warn_of_channel(agent_server, channel,
			channel->error == -ENOENT ? GUEST_NO_FOLDER : GUEST_NO_LISTEN);
	return 0;
}

static uint64_t find_watermark(const struct agent_server *agent_server, uint64_t now)
{
	const struct channel *channel;
	uint64_t watermark = now;
	struct member *member;

	map_for_each(&agent_server->set.channels, channel) {
		if (now >= agent_server->began + MUSTER_NS)
			break;
		if (!channel->spec->is_pattern &&
		    (channel->spec->kind != CHANNEL_CONNECT || !channel->heard))
			watermark = agent_server->began;
	}
	map_for_each(&agent_server->members, member) {
		if (member->link.greeted || member->vm.is_read)
			watermark = min_u64(watermark, member->vm.time);
	}
	return watermark;
}

static bool lags(const struct agent_server *agent_server, const struct member *member)
{
	return (member->link.greeted || member->vm.is_read) &&
	       member->vm.time + PTWHO_GUEST_LAG_NS < agent_server->now.ns;
}

static int send_watermark(const struct agent_server *agent_server, struct record_sink *sink)
{
	struct ptwho_record record = {
		.type = PTWHO_RECORD_GUEST_HORIZON,
		.cpu = PTWHO_NO_CPU,
		.time = agent_server->watermark,
	};
	struct member *member;
	uint64_t *vm_ids;
	size_t count = 0;
	int err;

	if ((!agent_server->has_had_channels && !agent_server->config.reader) ||
	    !agent_server->watermark)
		return 0;
	vm_ids = calloc(map_count(&agent_server->members) + 1, sizeof(*vm_ids));
	if (!vm_ids)
		return -ENOMEM;
	map_for_each(&agent_server->members, member) {
		if (lags(agent_server, member))
			vm_ids[count++] = member->vm.id;
	}
	record.size = count * sizeof(*vm_ids);
	err = record_put(sink, &record, vm_ids);
	free(vm_ids);
	return err;
}

int agent_server_drain(struct agent_server *agent_server, const struct host_moment *now,
		       struct record_sink *sink)
{
	uint64_t before = agent_server->watermark;
	struct channel *channel;
	struct member *member;
	int err;

	agent_server->now = *now;
	agent_server->began = agent_server->began ?: now->ns;
	pthread_mutex_lock(&agent_server->lock);
	err = channel_set_scan(&agent_server->set, now->ns);
	map_for_each(&agent_server->set.channels, channel)
		err = err ?: serve_channel(agent_server, channel, now->ns);
	map_for_each(&agent_server->members, member)
		err = err ?: hear(agent_server, member, now, sink);
	map_for_each(&agent_server->set.channels, channel) {
		if (channel->is_gone && !err)
			err = remove_channel(agent_server, channel, sink);
	}
	agent_server->watermark = find_watermark(agent_server, now->ns);
	pthread_mutex_unlock(&agent_server->lock);
	/* While one agent holds it still, others may join or leave the list of those that lag. */
	if (!err && (agent_server->watermark != before || before + PTWHO_GUEST_LAG_NS < now->ns))
		err = send_watermark(agent_server, sink);
	return err;
}

int agent_server_dump(struct agent_server *agent_server, struct record_sink *sink)
{
	struct member *member;
	int err = 0;

	map_for_each(&agent_server->members, member)
		err = err ?: guest_vm_restate(&member->vm, sink);
	return err ?: send_watermark(agent_server, sink);
}

uint64_t agent_server_watermark(const struct agent_server *agent_server)
{
	return agent_server->watermark;
}

void agent_server_hurry(const struct agent_server *agent_server)
{
	struct member *member;

	map_for_each(&agent_server->members, member) {
		if (member->link.greeted)
			link_ask(&member->link, WIRE_ASK_FLUSH);
	}
	if (agent_server->config.reader)
		agent_server->config.reader->hurry(agent_server->config.reader);
}

int agent_server_conclude(const struct agent_server *agent_server, uint64_t time,
			  struct record_sink *ending, struct record_sink *following)
{
	struct member *member;
	int err = 0;

	map_for_each(&agent_server->members, member) {
		if (err || (!member->link.greeted && !member->vm.is_read) ||
		    member->vm.time >= time)
			continue;
		err = guest_vm_send_forget(&member->vm, ending);
		if (!err && following)
			err = guest_vm_restate(&member->vm, following);
	}
	return err;
}

int agent_server_set_channels(struct agent_server *agent_server,
			      const struct agent_server_config *config,
			      const struct channel_spec **failed)
{
	int err;

	pthread_mutex_lock(&agent_server->lock);
	err = channel_set_choose(&agent_server->set, config->channels, config->channel_count,
				 failed);
	if (!err && config->channel_count) {
		agent_server->warn = config->warn;
		agent_server->has_had_channels = true;
	}
	pthread_mutex_unlock(&agent_server->lock);
	return err;
}

int agent_server_open(const struct agent_server_config *config, const struct channel_spec **failed,
		      struct agent_server **ret)
{
	struct agent_server *agent_server = calloc(1, sizeof(*agent_server));
	int err;

	if (!agent_server)
		return -ENOMEM;
	agent_server->watcher.put = watch;
	agent_server->config = *config;
	agent_server->warn = config->warn;
	agent_server->members = MAP_OF(uint64_t, struct member);
	pthread_mutex_init(&agent_server->lock, NULL);
	channel_set_init(&agent_server->set);

	err = agent_server_set_channels(agent_server, config, failed);
	if (err)
		agent_server_close(agent_server);
	else
		*ret = agent_server;
	return err;
}

void agent_server_close(struct agent_server *agent_server)
{
	struct channel *channel;
	struct member *member;

	if (!agent_server)
		return;
	map_for_each(&agent_server->members, member)
		remove_member(agent_server, member);
	map_for_each(&agent_server->set.channels, channel) {
		if (!channel->is_gone && channel->origin)
			channel->origin->heard |= channel->heard;
	}
	map_for_each(&agent_server->set.channels, channel) {
		if (agent_server->began && !channel->heard && channel->origin == channel)
			warn_of_channel(agent_server, channel,
					channel->strange ? GUEST_STRANGER : GUEST_NO_ANSWER);
	}
	channel_set_done(&agent_server->set);
	pthread_mutex_destroy(&agent_server->lock);
	free(agent_server);
}
