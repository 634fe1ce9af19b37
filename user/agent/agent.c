// SPDX-License-Identifier: MIT
#include <errno.h>

#include "agent/agent.h"
#include "guest/link.h"
#include "util/util.h"

/* Two clock pairs closer than this would give a TSC rate that is mostly measurement error. */
#define MIN_BASELINE_NS (10 * NSEC_PER_MSEC)

/* Switches are kept for a new reader as long as names are, and as many as it could be sent. */
#define MAX_KEPT_SWITCHES 32768

/* Nothing tells of a cgroup's end. The table may grow by this many between two dumps. */
#define MAX_NEW_CGROUPS 8192

/* One address space of the guest, and its lifetime. */
struct space_state {
	struct ptwho_guest_space space;
	uint64_t began, ended; /* guest TSC; .ended is 0 while it lives */
	uint64_t ended_ns;
	uint64_t before_exec; /* the id of the address space that its process had before the exec */
};

static uint64_t tsc_at(const struct agent *agent, uint64_t ns)
{
	const struct host_moment *a = &agent->earlier, *b = &agent->later;

	if (b->ns <= a->ns || b->tsc <= a->tsc)
		return b->tsc;
	return b->tsc + (uint64_t)((__int128_t)(int64_t)(ns - b->ns) *
				   (__int128_t)(b->tsc - a->tsc) / (__int128_t)(b->ns - a->ns));
}

static int queue_space(struct agent *agent, uint16_t type, uint64_t tsc,
		       const struct space_state *state)
{
	return message_list_add(&agent->outbox,
				&(struct guest_message){ tsc, type, .space = state->space });
}

static void give_to_kernel(struct space_state *state)
{
	state->space.pid = 0;
	state->space.process_born = 0;
	strncpy(state->space.comm, "kernel", sizeof(state->space.comm));
}

static int add_kernel_space(struct agent *agent, const struct ptwho_space *space, uint64_t tsc)
{
	struct space_state *state = map_get(&agent->spaces, &space->id);

	if (!state)
		return -ENOMEM;
	*state = (struct space_state){ .space.space = *space, .began = state->began ?: tsc };
	give_to_kernel(state);
	return queue_space(agent, WIRE_SPACE, tsc, state);
}

static int add_space(struct agent *agent, const struct ptwho_thread *thread, uint64_t tsc)
{
	struct space_state *state = map_get(&agent->spaces, &thread->space.id);
	uint64_t *newest = map_get(&agent->newest, &thread->pid);

	if (!state || !newest)
		return -ENOMEM;
	*state = (struct space_state){
		.space = { .space = thread->space,
			   .user_root = agent->pti ? thread->space.root + PTI_USER_HALF : 0,
			   .process_born = thread->process_born,
			   .pid = thread->pid },
		.began = tsc,
		.before_exec = *newest,
	};
	memcpy(state->space.comm, thread->comm, sizeof(state->space.comm));
	*newest = thread->space.id;
	return queue_space(agent, WIRE_SPACE, tsc, state);
}

static bool is_process_of(const struct space_state *state, const struct ptwho_thread *thread)
{
	return state->space.pid == thread->pid && state->space.process_born == thread->process_born;
}

/*
 * Sends a new name for @state. If an exec left an old address space behind, that is renamed to
 * "kernel": an idle vCPU may keep it loaded, and would show up under the old name.
 */
static int rename_space(struct agent *agent, struct space_state *state,
			const struct ptwho_thread *thread, uint64_t tsc)
{
	struct space_state *before_exec = map_find(&agent->spaces, &state->before_exec);

	if (before_exec && !before_exec->ended && is_process_of(before_exec, thread)) {
		give_to_kernel(before_exec);
		if (queue_space(agent, WIRE_SPACE, tsc, before_exec))
			return -ENOMEM;
	}
	memcpy(state->space.comm, thread->comm, sizeof(state->space.comm));
	return queue_space(agent, WIRE_SPACE, tsc, state);
}

/* The first process seen in a space owns it: a vfork child only borrows its parent's. */
static int learn_thread(struct agent *agent, const struct ptwho_thread *thread, uint64_t tsc)
{
	struct space_state *state = map_find(&agent->spaces, &thread->space.id);

	if (!thread->space.root || thread->flags & PTWHO_THREAD_KERNEL)
		return 0;
	if (!state)
		return add_space(agent, thread, tsc);
	if (state->ended || thread->tid != thread->pid || !is_process_of(state, thread) ||
	    !strncmp(state->space.comm, thread->comm, sizeof(thread->comm)))
		return 0;
	return rename_space(agent, state, thread, tsc);
}

static int end_space(struct agent *agent, const struct ptwho_space *space, uint64_t ns)
{
	struct space_state *state = map_find(&agent->spaces, &space->id);

	if (!state) {
		guest_images_end(&agent->images, space->id);
		return 0;
	}
	state->ended = max_u64(tsc_at(agent, ns), state->began + 1);
	state->ended_ns = ns;
	return queue_space(agent, WIRE_SPACE_END, state->ended, state);
}

static int queue_image(void *user, uint64_t tsc, const struct named_guest_image *image,
		       uint32_t size)
{
	struct agent *agent = user;
	struct guest_message message = { tsc <= agent->later.tsc ? tsc : 1, WIRE_IMAGE,
					 .data = { image, size } };

	return message_list_add(&agent->outbox, &message);
}

/* The payload is a struct ptwho_image and its path. */
static int learn_image(struct agent *agent, const struct ptwho_record *record, const void *payload)
{
	uint64_t tsc = tsc_at(agent, record->time);
	struct named_guest_image image = {};
	uint32_t size;

	memcpy((char *)&image + offsetof(struct ptwho_guest_image, image), payload,
	       min_u64(record->size, sizeof(image.head.image) + sizeof(image.path) - 1));
	size = sizeof(image.head) + strlen(image.path) + 1;
	if (guest_images_put(&agent->images, tsc, &image, size) == -ENOMEM)
		return -ENOMEM;
	return message_list_add(
		&agent->outbox,
		&(struct guest_message){ tsc, WIRE_IMAGE, .data = { &image, size } });
}

static int learn_copy(struct agent *agent, const struct ptwho_image_copy *copy, uint64_t tsc)
{
	struct guest_message message;

	memset(&message, 0, sizeof(message));
	message.tsc = tsc;
	message.type = WIRE_IMAGE_COPY;
	message.copy.copy = *copy;
	if (guest_images_copy(&agent->images, copy) == -ENOMEM)
		return -ENOMEM;
	return message_list_add(&agent->outbox, &message);
}

/*
 * After lost sideband, any CR3 may have a new owner. So void the table, here and on the host. The
 * dump of all threads that follows a loss fills it again.
 */
static int start_over(struct agent *agent)
{
	map_clear(&agent->spaces);
	map_clear(&agent->newest);
	guest_images_clear(&agent->images);
	return message_list_add(&agent->outbox, &(struct guest_message){ .type = WIRE_HELLO });
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct agent *agent = container_of(sink, struct agent, sink);
	union {
		struct ptwho_thread thread;
		struct ptwho_space space;
		struct ptwho_image_copy copy;
		struct ptwho_cgroup cgroup;
	} body;

	if (switches_put(&agent->switches, record, payload))
		return -ENOMEM;
	if (record->type == PTWHO_RECORD_SWITCH)
		return 0;
	agent->newest_name = max_u64(agent->newest_name, record->time);
	record_read(&body, sizeof(body), record, payload);
	switch (record->type) {
	case PTWHO_RECORD_THREAD:
	case PTWHO_RECORD_FORK:
	case PTWHO_RECORD_EXEC_BEGIN:
	case PTWHO_RECORD_EXEC:
	case PTWHO_RECORD_RENAME:
		return learn_thread(agent, &body.thread, tsc_at(agent, record->time));
	case PTWHO_RECORD_SPACE_END:
		return end_space(agent, &body.space, record->time);
	case PTWHO_RECORD_KERNEL_SPACE:
		return add_kernel_space(agent, &body.space, tsc_at(agent, record->time));
	case PTWHO_RECORD_IMAGE:
	case PTWHO_RECORD_IMAGE_LOAD:
		return learn_image(agent, record, payload);
	case PTWHO_RECORD_IMAGE_COPY:
		return learn_copy(agent, &body.copy, tsc_at(agent, record->time));
	case PTWHO_RECORD_CGROUP:
		return switch_sender_learn_cgroup(&agent->sender, &body.cgroup);
	case PTWHO_RECORD_SIDEBAND_LOST:
		/* A CPU's own queue has only its switches. */
		return record->cpu == PTWHO_NO_CPU ? start_over(agent) : 0;
	default:
		return 0;
	}
}

/*
 * Forgets the address spaces that ended over LINK_PATIENCE_NS ago. They are kept that long because
 * a host that has just begun recording also needs the processes that ended before we noticed it.
 */
static void drop_ended_spaces(struct agent *agent, uint64_t now)
{
	struct space_state *state;
	uint64_t *newest;

	map_for_each(&agent->spaces, state) {
		if (state->ended && state->ended_ns + LINK_PATIENCE_NS < now) {
			guest_images_end(&agent->images, state->space.space.id);
			map_remove(&agent->spaces, state);
		}
	}
	map_for_each(&agent->newest, newest) {
		if (!map_find(&agent->spaces, newest))
			map_remove(&agent->newest, newest);
	}
}

void agent_set_clock(struct agent *agent, const struct host_moment *now)
{
	if (now->ns / NSEC_PER_SEC != agent->later.ns / NSEC_PER_SEC)
		drop_ended_spaces(agent, now->ns);
	if (now->ns - agent->later.ns >= MIN_BASELINE_NS)
		agent->earlier = agent->later;
	agent->later = *now;
}

int agent_vouch(struct agent *agent)
{
	return message_list_add(&agent->outbox,
				&(struct guest_message){ agent->later.tsc, WIRE_CLOCK,
							 .monotonic = agent->later.ns });
}

int agent_restate(struct agent *agent)
{
	struct space_state *state;
	int err;

	message_list_empty(&agent->outbox);
	err = message_list_add(&agent->outbox, &(struct guest_message){ .type = WIRE_HELLO });
	map_for_each(&agent->spaces, state) {
		/* If the guest's TSC has been set back since, use the earliest time instead. */
		uint64_t began = state->began <= agent->later.tsc ? state->began : 1;

		if (!err)
			err = queue_space(agent, WIRE_SPACE, began, state);
		if (!err && state->ended)
			err = queue_space(agent, WIRE_SPACE_END, state->ended, state);
	}
	if (!err)
		err = guest_images_each(&agent->images, queue_image, agent);
	message_list_sort(&agent->outbox);
	return err;
}

/* The outbox is filled again from its old messages and the switches, in order of time. */
struct merge {
	struct message_list others;
	size_t next;
};

static int copy_others(struct agent *agent, struct merge *merge, size_t at_least, uint64_t until)
{
	const struct guest_message *others = merge->others.messages;

	for (; merge->next < merge->others.count; merge->next++) {
		if (merge->next >= at_least && others[merge->next].tsc > until)
			break;
		if (message_list_add(&agent->outbox, &others[merge->next]))
			return -ENOMEM;
	}
	return 0;
}

static int send_turn(struct agent *agent, struct merge *merge, const struct cpu_turn *turn,
		     uint64_t time)
{
	uint64_t tsc = tsc_at(agent, time);

	if (copy_others(agent, merge, 0, tsc))
		return -ENOMEM;
	return switch_sender_send(&agent->sender, turn, tsc, &agent->outbox);
}

/* The count of messages up to and with the last greeting, which voids all before it. */
static size_t find_greeting(const struct message_list *list)
{
	size_t count = list->count;

	while (count && list->messages[count - 1].type != WIRE_HELLO)
		count--;
	return count;
}

static int send_history(struct agent *agent, struct merge *merge, size_t first)
{
	const struct switches *switches = &agent->switches;
	int err = 0;

	for (size_t i = first; i < switches->count && !err; i++)
		err = send_turn(agent, merge, &switches->turns[i], switches->turns[i].time);
	return err;
}

/* Says what the CPUs ran at @time, where the host does not know. */
static int send_state(struct agent *agent, struct merge *merge, const struct map *turns,
		      uint64_t time)
{
	const struct cpu_turn *turn;
	int err = 0;

	map_for_each(turns, turn) {
		if (!err && switch_sender_owes(&agent->sender, turn->cpu))
			err = send_turn(agent, merge, turn, time);
	}
	return err;
}

static int settle_switches(struct agent *agent)
{
	agent->settled = max_u64(agent->later.ns, agent->newest_name);
	return switches_settle(&agent->switches, agent->settled);
}

static int merge_switches(struct agent *agent, struct merge *merge)
{
	struct switches *switches = &agent->switches;
	size_t greeting = find_greeting(&merge->others);
	size_t first = greeting ? 0 : switches->count;
	int err = copy_others(agent, merge, greeting, 0);

	switch_sender_charge(&agent->sender, &merge->others, agent->later.ns);
	if (greeting) {
		switch_sender_start_over(&agent->sender);
		err = err ?: send_state(agent, merge, &switches->before, switches->trimmed);
	} else {
		err = err ?: send_state(agent, merge, &switches->latest, agent->settled);
	}
	err = err ?: settle_switches(agent);
	err = err ?: send_history(agent, merge, first);
	return err ?: copy_others(agent, merge, SIZE_MAX, 0);
}

int agent_add_switches(struct agent *agent, bool sends)
{
	uint64_t now = agent->later.ns;
	int err;

	if (sends) {
		struct merge merge = { agent->outbox };

		agent->outbox = (struct message_list){};
		err = merge_switches(agent, &merge);
		message_list_done(&merge.others);
	} else {
		err = settle_switches(agent);
	}
	return err   ?:
		       switches_trim(&agent->switches, now - min_u64(now, LINK_PATIENCE_NS),
				     MAX_KEPT_SWITCHES);
}

bool agent_drop_cgroups(struct agent *agent)
{
	size_t count = map_count(&agent->sender.cgroups);

	agent->dumped_cgroups = agent->dumped_cgroups ?: count;
	if (count <= agent->dumped_cgroups + MAX_NEW_CGROUPS)
		return false;
	map_clear(&agent->sender.cgroups);
	agent->dumped_cgroups = 0;
	return true;
}

void agent_init(struct agent *agent, bool pti, const struct host_moment *now)
{
	*agent = (struct agent){
		.sink.put = put,
		.pti = pti,
		.spaces = MAP_OF(uint64_t, struct space_state),
		.newest = MAP_OF(int32_t, uint64_t),
		.earlier = *now,
		.later = *now,
	};
	guest_images_init(&agent->images);
	switches_init(&agent->switches);
	switch_sender_init(&agent->sender);
}

void agent_done(struct agent *agent)
{
	map_clear(&agent->spaces);
	map_clear(&agent->newest);
	guest_images_clear(&agent->images);
	switches_done(&agent->switches);
	switch_sender_done(&agent->sender);
	message_list_done(&agent->outbox);
}
