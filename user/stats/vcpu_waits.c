// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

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

/* Returns the selected length of @interval, and in @ret its vCPU, or NULL if memory ran out. */
static uint64_t select_interval(struct vcpu_waits *waits, const struct vcpu_interval *interval,
				struct vcpu_wait **ret)
{
	uint64_t start = interval->start, end = interval->end;
	struct key key = key_of(interval->vcpu);

	if (!selection_has_cpu(waits->selection, interval->cpu) ||
	    !selection_clip(waits->selection, &start, &end))
		return 0;
	*ret = map_get(&waits->vcpus, &key);
	if (*ret && !(*ret)->vcpu.vm_id)
		**ret = (struct vcpu_wait){ *interval->vcpu,
					    .holders = MAP_OF(struct key, struct holder) };
	return end - start;
}

static int add_interval(struct vcpu_states *states, const struct vcpu_interval *interval)
{
	struct vcpu_waits *waits = container_of(states, struct vcpu_waits, states);
	struct vcpu_wait *wait = NULL;
	uint64_t time = select_interval(waits, interval, &wait);

	if (!wait)
		return time ? -ENOMEM : 0;
	if (interval->state == PTWHO_RUN_READY)
		wait->steal += time;
	else if (interval->state == PTWHO_RUN_HALTED)
		wait->halted += time;
	else
		wait->blocked += time;
	return 0;
}

static struct identity narrow(const struct identity *who)
{
	struct identity holder = NOBODY;

	if (who->vm_id) {
		holder.where = WHERE_GUEST;
		holder.vm_id = who->vm_id;
		holder.vm_pid = who->vm_pid;
		holder.vcpu = who->vcpu;
		memcpy(holder.vm, who->vm, sizeof(holder.vm));
	} else if (who->where == WHERE_HOST && who->pid != NO_ID) {
		holder.where = WHERE_HOST;
		holder.pid = who->pid;
		holder.process_born = who->process_born;
		holder.flags = who->flags & (IDENTITY_IDLE | IDENTITY_KERNEL);
		memcpy(holder.comm, *who->process_comm ? who->process_comm : who->comm,
		       sizeof(holder.comm));
	} else {
		holder.cause = PTWHO_GAP_UNSTATED;
	}
	return holder;
}

static int add_stolen(struct vcpu_states *states, const struct vcpu_interval *part,
		      const struct identity *who)
{
	struct vcpu_waits *waits = container_of(states, struct vcpu_waits, states);
	struct identity narrowed = narrow(who);
	struct key key = key_of(&narrowed);
	struct vcpu_wait *wait = NULL;
	uint64_t time = select_interval(waits, part, &wait);
	struct holder *holder = wait ? map_get(&wait->holders, &key) : NULL;

	if (!holder)
		return time ? -ENOMEM : 0;
	holder->who = narrowed;
	holder->time += time;
	return 0;
}

static int compare_holders(const void *left, const void *right)
{
	const struct holder *a = *(struct holder *const *)left, *b = *(struct holder *const *)right;

	if (a->time != b->time)
		return a->time > b->time ? -1 : 1;
	return a->who.vm_pid - b->who.vm_pid	 ?:
		       a->who.vcpu - b->who.vcpu ?:
						   a->who.pid - b->who.pid;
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
	waits->states.stolen = add_stolen;
	waits->selection = selection;
	waits->vcpus = MAP_OF(struct key, struct vcpu_wait);
}

void vcpu_waits_done(struct vcpu_waits *waits)
{
	struct vcpu_wait *wait;

	map_for_each(&waits->vcpus, wait)
		map_clear(&wait->holders);
	map_clear(&waits->vcpus);
	vcpu_states_done(&waits->states);
}
