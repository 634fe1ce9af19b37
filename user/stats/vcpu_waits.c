// SPDX-License-Identifier: MIT
#include <errno.h>

#include "stats/vcpu_waits.h"
#include "util/util.h"

struct key {
	uint64_t vm_id;
	int64_t vcpu;
};

static struct vcpu_wait *wait_of(struct waiter *waiter)
{
	return container_of(waiter, struct vcpu_wait, waiter);
}

struct vcpu_wait *vcpu_waits_find(const struct vcpu_waits *waits, const struct identity *vcpu)
{
	return map_find(&waits->vcpus, &(struct key){ vcpu->vm_id, vcpu->vcpu });
}

static struct waiter *get_wait(struct vcpu_states *states, const struct identity *vcpu)
{
	struct vcpu_waits *waits = container_of(states, struct vcpu_waits, states);
	struct vcpu_wait *wait = map_get(&waits->vcpus, &(struct key){ vcpu->vm_id, vcpu->vcpu });

	if (!wait)
		return NULL;
	if (!wait->vcpu.where) {
		*wait = (struct vcpu_wait){
			.waiter = { vcpu->vm_id, vcpu->vcpu },
			.vcpu = *vcpu,
			.quotas = MAP_OF(uint32_t, struct quota_time),
			.holders = holders_new(),
			.lock = PTHREAD_MUTEX_INITIALIZER,
		};
	}
	wait->is_alive = true;
	return &wait->waiter;
}

static void put_wait(struct vcpu_states *states, struct waiter *waiter)
{
	wait_of(waiter)->is_alive = false;
}

static uint64_t selected_time(const struct vcpu_waits *waits, uint32_t cpu, uint64_t start,
			      uint64_t end)
{
	if (!selection_has_cpu(waits->selection, cpu) ||
	    !selection_clip(waits->selection, &start, &end))
		return 0;
	return end - start;
}

static int add_steal(struct vcpu_wait *wait, uint64_t time, uint32_t cgroup)
{
	struct quota_time *quota;

	wait->steal += time;
	wait->waiting += time;
	if (!cgroup)
		return 0;
	quota = map_get(&wait->quotas, &cgroup);
	if (!quota)
		return -ENOMEM;
	quota->cgroup = cgroup;
	quota->time += time;
	wait->throttled += time;
	return 0;
}

static int add_interval(struct vcpu_states *states, const struct vcpu_interval *interval)
{
	struct vcpu_waits *waits = container_of(states, struct vcpu_waits, states);
	uint64_t time = selected_time(waits, interval->cpu, interval->start, interval->end);
	struct vcpu_wait *wait = wait_of(interval->sums);

	if (!time)
		return 0;
	/* The VM may have got its name, or a namesake, since the last interval. */
	if (unlikely(wait->vcpu.host_cgroup != interval->vcpu->host_cgroup ||
		     wait->vcpu.vm_has_namesake != interval->vcpu->vm_has_namesake ||
		     strcmp(wait->vcpu.vm, interval->vcpu->vm) != 0 ||
		     !(wait->steal | wait->halted | wait->blocked)))
		wait->vcpu = *interval->vcpu;
	if (interval->state == PTWHO_RUN_READY)
		return add_steal(wait, time, interval->quota);
	if (interval->state == PTWHO_RUN_HALTED)
		wait->halted += time;
	else
		wait->blocked += time;
	return 0;
}

static int end_wait(struct vcpu_wait *wait)
{
	uint64_t length = wait->waiting;

	wait->waiting = 0;
	return histogram_add(&wait->waits, length);
}

static int add_slice(struct vcpu_states *states, const struct vcpu_interval *next)
{
	struct vcpu_waits *waits = container_of(states, struct vcpu_waits, states);
	struct vcpu_wait *wait = wait_of(next->sums);
	uint64_t start = next->start, end = start;

	wait->slices += selection_has_cpu(waits->selection, next->cpu) &&
			selection_has_time(waits->selection, start) &&
			analysis_clip(states->analysis, next->cpu, &start, &end);
	return wait->waiting ? end_wait(wait) : 0;
}

static int add_stolen(struct queue_waits *queues, const struct stolen_time *part)
{
	struct vcpu_waits *waits = container_of(queues, struct vcpu_waits, queues);
	uint64_t time = selected_time(waits, part->cpu, part->start, part->end);
	struct vcpu_wait *wait = wait_of(part->waiter);
	int err;

	if (!time)
		return 0;
	pthread_mutex_lock(&wait->lock);
	err = holders_add(&wait->holders, part->holder, time, part->end);
	pthread_mutex_unlock(&wait->lock);
	return err;
}

static int compare_quotas(const void *left, const void *right)
{
	const struct quota_time *a = *(void *const *)left, *b = *(void *const *)right;

	if (a->time != b->time)
		return a->time > b->time ? -1 : 1;
	return a->cgroup < b->cgroup ? -1 : 1;
}

struct quota_time **vcpu_wait_quotas(const struct vcpu_wait *wait, size_t *ret_count)
{
	return map_sorted(&wait->quotas, compare_quotas, ret_count);
}

int vcpu_waits_finish(struct vcpu_waits *waits)
{
	int err = vcpu_states_finish(&waits->states);
	struct vcpu_wait *wait;

	map_for_each(&waits->vcpus, wait) {
		if (!err && wait->waiting)
			err = end_wait(wait);
		err = err ?: holders_complete(&wait->holders, wait->steal - wait->throttled);
	}
	return err;
}

static void clear_wait(struct vcpu_wait *wait)
{
	wait->steal = wait->throttled = wait->halted = wait->blocked = wait->slices = 0;
	histogram_done(&wait->waits);
	wait->waits = (struct histogram){};
	map_clear(&wait->quotas);
	map_clear(&wait->holders);
}

int vcpu_waits_restart(struct vcpu_waits *waits)
{
	struct vcpu_wait *wait;
	struct map old;
	int err;

	map_for_each(&waits->vcpus, wait) {
		clear_wait(wait);
		if (!wait->is_alive)
			map_remove(&waits->vcpus, wait);
	}
	err = queue_waits_renew(&waits->queues, &old);
	map_clear(&old);
	return err;
}

void vcpu_waits_init(struct vcpu_waits *waits, struct analysis *analysis,
		     const struct selection *selection)
{
	vcpu_states_init(&waits->states, analysis);
	waits->states.interval = add_interval;
	waits->states.scheduled = add_slice;
	waits->states.get_sums = get_wait;
	waits->states.put_sums = put_wait;
	waits->states.queues = &waits->queues;
	queue_waits_init(&waits->queues, analysis);
	waits->queues.holder_of = vcpu_holder_of;
	waits->queues.stolen = add_stolen;
	waits->selection = selection;
	waits->vcpus = MAP_OF(struct key, struct vcpu_wait);
}

void vcpu_waits_done(struct vcpu_waits *waits)
{
	struct vcpu_wait *wait;

	map_for_each(&waits->vcpus, wait)
		clear_wait(wait);
	map_clear(&waits->vcpus);
	queue_waits_done(&waits->queues);
	vcpu_states_done(&waits->states);
}
