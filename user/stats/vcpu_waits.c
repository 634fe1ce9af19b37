// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "stats/projection.h"
#include "stats/vcpu_waits.h"
#include "util/util.h"

struct key {
	uint64_t vm_id, process_born;
	int32_t vcpu, pid;
};

static struct key key_of(const struct identity *who)
{
	return (struct key){ who->vm_id, who->process_born, who->vcpu, who->pid };
}

struct vcpu_wait *vcpu_waits_find(const struct vcpu_waits *waits, const struct identity *vcpu)
{
	const struct key key = { vcpu->vm_id, .vcpu = vcpu->vcpu, .pid = NO_ID };

	return map_find(&waits->vcpus, &key);
}

static void *get_wait(struct vcpu_states *states, const struct identity *vcpu)
{
	struct vcpu_waits *waits = container_of(states, struct vcpu_waits, states);
	struct key key = key_of(vcpu);
	struct vcpu_wait *wait = map_get(&waits->vcpus, &key);

	if (wait && !wait->vcpu.where)
		*wait = (struct vcpu_wait){ *vcpu, .holders = MAP_OF(struct key, struct holder),
					    .lock = PTHREAD_MUTEX_INITIALIZER };
	return wait;
}

static uint64_t selected_time(const struct vcpu_waits *waits, uint32_t cpu, uint64_t start,
			      uint64_t end)
{
	if (!selection_has_cpu(waits->selection, cpu) ||
	    !selection_clip(waits->selection, &start, &end))
		return 0;
	return end - start;
}

static int add_interval(struct vcpu_states *states, const struct vcpu_interval *interval)
{
	struct vcpu_waits *waits = container_of(states, struct vcpu_waits, states);
	uint64_t time = selected_time(waits, interval->cpu, interval->start, interval->end);
	struct vcpu_wait *wait = interval->sums;

	if (interval->state == PTWHO_RUN_READY)
		wait->steal += time;
	else if (interval->state == PTWHO_RUN_HALTED)
		wait->halted += time;
	else
		wait->blocked += time;
	return 0;
}

static struct identity holder_of(const struct identity *who)
{
	struct identity holder = *who;

	if (who->vm_id)
		return identity_of_vcpu(who);
	if (who->where == WHERE_HOST && who->pid != NO_ID) {
		identity_project(BY_PROCESS, &holder);
	} else {
		holder = NOBODY;
		holder.cause = PTWHO_GAP_UNSTATED;
	}
	return holder;
}

static const struct identity *get_holder(struct queue_waits *queues, const struct identity *who)
{
	struct vcpu_waits *waits = container_of(queues, struct vcpu_waits, queues);
	struct identity holder = holder_of(who);
	const void *entry;

	pthread_mutex_lock(&waits->lock);
	entry = map_get(&waits->holders, &holder);
	pthread_mutex_unlock(&waits->lock);
	return entry ? map_key(&waits->holders, entry) : NULL;
}

static int add_stolen(struct queue_waits *queues, const struct stolen_time *part)
{
	struct vcpu_waits *waits = container_of(queues, struct vcpu_waits, queues);
	uint64_t time = selected_time(waits, part->cpu, part->start, part->end);
	struct key key = key_of(part->holder);
	struct vcpu_wait *wait = part->waiter;
	struct holder *holder;

	if (!time)
		return 0;
	pthread_mutex_lock(&wait->lock);
	holder = map_get(&wait->holders, &key);
	if (holder && part->end > holder->named_at)
		*holder = (struct holder){ part->holder, holder->time + time, part->end };
	else if (holder)
		holder->time += time;
	pthread_mutex_unlock(&wait->lock);
	return holder ? 0 : -ENOMEM;
}

static int compare_holders(const void *left, const void *right)
{
	const struct holder *a = *(struct holder *const *)left, *b = *(struct holder *const *)right;

	if (a->time != b->time)
		return a->time > b->time ? -1 : 1;
	if (a->who->vm_pid != b->who->vm_pid)
		return a->who->vm_pid < b->who->vm_pid ? -1 : 1;
	if (a->who->vcpu != b->who->vcpu)
		return a->who->vcpu < b->who->vcpu ? -1 : 1;
	if (a->who->pid != b->who->pid)
		return a->who->pid < b->who->pid ? -1 : 1;
	return memcmp(a->who, b->who, sizeof(*a->who));
}

struct holder **vcpu_wait_holders(const struct vcpu_wait *wait, size_t *ret_count)
{
	return map_sorted(&wait->holders, compare_holders, ret_count);
}

void vcpu_waits_init(struct vcpu_waits *waits, struct analysis *analysis,
		     const struct selection *selection)
{
	vcpu_states_init(&waits->states, analysis);
	waits->states.interval = add_interval;
	waits->states.get_sums = get_wait;
	waits->states.queues = &waits->queues;
	queue_waits_init(&waits->queues, analysis);
	waits->queues.get_holder = get_holder;
	waits->queues.stolen = add_stolen;
	waits->holders = (struct map){ .key_size = sizeof(struct identity) };
	waits->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	waits->selection = selection;
	waits->vcpus = MAP_OF(struct key, struct vcpu_wait);
}

void vcpu_waits_done(struct vcpu_waits *waits)
{
	struct vcpu_wait *wait;

	map_for_each(&waits->vcpus, wait)
		map_clear(&wait->holders);
	map_clear(&waits->vcpus);
	map_clear(&waits->holders);
	queue_waits_done(&waits->queues);
	vcpu_states_done(&waits->states);
}
