// SPDX-License-Identifier: MIT
#include <errno.h>

#include "agent/agent.h"
#include "guest/link.h"
#include "util/util.h"

#define PTI_USER_HALF 0x1000

/* A rate from moments closer than this would be mostly their error. */
#define LEAST_BASELINE_NS (10 * NSEC_PER_MSEC)

struct life {
	struct ptwho_guest_space space;
	uint64_t began, ended; /* guest TSC; .ended is 0 while it lives */
	uint64_t ended_ns;
	uint64_t left; /* the id of the space that its process left for it, by exec */
};

static uint64_t tsc_at(const struct agent *agent, uint64_t ns)
{
	const struct host_moment *a = &agent->earlier, *b = &agent->later;

	if (b->ns <= a->ns || b->tsc <= a->tsc)
		return b->tsc;
	return b->tsc + (uint64_t)((__int128_t)(int64_t)(ns - b->ns) *
				   (__int128_t)(b->tsc - a->tsc) / (__int128_t)(b->ns - a->ns));
}

static int tell(struct agent *agent, uint16_t type, uint64_t tsc, const struct life *life)
{
	return message_list_add(&agent->outbox,
				&(struct guest_message){ tsc, type, .space = life->space });
}

static void give_to_kernel(struct life *life)
{
	life->space.pid = 0;
	life->space.process_born = 0;
	strncpy(life->space.comm, "kernel", sizeof(life->space.comm));
}

static int add_kernel_space(struct agent *agent, const struct ptwho_space *space, uint64_t tsc)
{
	struct life *life = map_get(&agent->spaces, &space->id);

	if (!life)
		return -ENOMEM;
	*life = (struct life){ .space.space = *space, .began = life->began ?: tsc };
	give_to_kernel(life);
	return tell(agent, WIRE_SPACE, tsc, life);
}

static int add_space(struct agent *agent, const struct ptwho_thread *thread, uint64_t tsc)
{
	struct life *life = map_get(&agent->spaces, &thread->space.id);
	uint64_t *newest = map_get(&agent->newest, &thread->pid);

	if (!life || !newest)
		return -ENOMEM;
	*life = (struct life){
		.space = { .space = thread->space,
			   .user_root = agent->pti ? thread->space.root + PTI_USER_HALF : 0,
			   .process_born = thread->process_born,
			   .pid = thread->pid },
		.began = tsc,
		.left = *newest,
	};
	memcpy(life->space.comm, thread->comm, sizeof(life->space.comm));
	*newest = thread->space.id;
	return tell(agent, WIRE_SPACE, tsc, life);
}

static bool is_process_of(const struct life *life, const struct ptwho_thread *thread)
{
	return life->space.pid == thread->pid && life->space.process_born == thread->process_born;
}

/* An idle vCPU may keep the space that an exec has left, and would revive the old name. */
static int rename_space(struct agent *agent, struct life *life, const struct ptwho_thread *thread,
			uint64_t tsc)
{
	struct life *left = map_find(&agent->spaces, &life->left);

	if (left && !left->ended && is_process_of(left, thread)) {
		give_to_kernel(left);
		if (tell(agent, WIRE_SPACE, tsc, left))
			return -ENOMEM;
	}
	memcpy(life->space.comm, thread->comm, sizeof(life->space.comm));
	return tell(agent, WIRE_SPACE, tsc, life);
}

/* The first process seen in a space owns it: a vfork child only borrows its parent's. */
static int learn_thread(struct agent *agent, const struct ptwho_thread *thread, uint64_t tsc)
{
	struct life *life = map_find(&agent->spaces, &thread->space.id);

	if (!thread->space.root || thread->flags & PTWHO_THREAD_KERNEL)
		return 0;
	if (!life)
		return add_space(agent, thread, tsc);
	if (life->ended || thread->tid != thread->pid || !is_process_of(life, thread) ||
	    !strncmp(life->space.comm, thread->comm, sizeof(thread->comm)))
		return 0;
	return rename_space(agent, life, thread, tsc);
}

static int end_space(struct agent *agent, const struct ptwho_space *space, uint64_t ns)
{
	struct life *life = map_find(&agent->spaces, &space->id);

	if (!life) {
		guest_images_end(&agent->images, space->id);
		return 0;
	}
	life->ended = max_u64(tsc_at(agent, ns), life->began + 1);
	life->ended_ns = ns;
	return tell(agent, WIRE_SPACE_END, life->ended, life);
}

static int tell_image(void *user, uint64_t tsc, const struct named_guest_image *image,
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

/* Any root may have changed hands. The sideband follows its loss with a dump. */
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

/* A host that has just begun still wants the processes that ended before we noticed it. */
static void drop_old_lives(struct agent *agent, uint64_t now)
{
	struct life *life;
	uint64_t *newest;

	map_for_each(&agent->spaces, life) {
		if (life->ended && life->ended_ns + LINK_PATIENCE_NS < now) {
			guest_images_end(&agent->images, life->space.space.id);
			map_remove(&agent->spaces, life);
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
		drop_old_lives(agent, now->ns);
	if (now->ns - agent->later.ns >= LEAST_BASELINE_NS)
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
	struct life *life;
	int err;

	message_list_empty(&agent->outbox);
	err = message_list_add(&agent->outbox, &(struct guest_message){ .type = WIRE_HELLO });
	map_for_each(&agent->spaces, life) {
		/* The guest's TSC may have been set back since. */
		uint64_t began = life->began <= agent->later.tsc ? life->began : 1;

		err = err ?: tell(agent, WIRE_SPACE, began, life);
		if (life->ended)
			err = err ?: tell(agent, WIRE_SPACE_END, life->ended, life);
	}
	err = err ?: guest_images_each(&agent->images, tell_image, agent);
	message_list_sort(&agent->outbox);
	return err;
}

void agent_init(struct agent *agent, bool pti, const struct host_moment *now)
{
	*agent = (struct agent){
		.sink.put = put,
		.pti = pti,
		.spaces = MAP_OF(uint64_t, struct life),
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
