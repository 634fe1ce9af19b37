// SPDX-License-Identifier: MIT
#include <errno.h>

#include "agent/agent.h"
#include "guest/link.h"
#include "util/util.h"

#define PTI_USER_HALF 0x1000

/* Two clock pairs closer than this would give a TSC rate that is mostly measurement error. */
#define MIN_BASELINE_NS (10 * NSEC_PER_MSEC)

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
					 .image = { image, size } };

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
		&(struct guest_message){ tsc, WIRE_IMAGE, .image = { &image, size } });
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
	} body;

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
	case PTWHO_RECORD_SIDEBAND_LOST:
		return start_over(agent);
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
}

void agent_done(struct agent *agent)
{
	map_clear(&agent->spaces);
	map_clear(&agent->newest);
	guest_images_clear(&agent->images);
	message_list_done(&agent->outbox);
}
