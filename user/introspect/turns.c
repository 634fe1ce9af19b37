// SPDX-License-Identifier: MIT
#include "introspect/turns.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "util/array.h"
#include "util/util.h"

/* Past this rate, a vCPU's threads are unknown for a while. Its processes keep their names. */
#define TURNS_PER_SECOND 8192
#define BURST_NS	 NSEC_PER_SEC

/*
 * An idle loop that has run this long without an exit is taken to poll, for a second. One that
 * halts can have such runs too, as it serves interrupts, so a recent halt overrules this.
 */
#define POLLING_RUN_NS (500 * NSEC_PER_USEC)

/* No CR3 has this root. A thread that has it is believed only where its process has a name. */
#define NO_ROOT 1

struct pending_turn {
	uint64_t time, cgroup;
	struct ptwho_guest_switch turn;
};

void turns_init(struct turns *turns, bool (*find_path)(struct turns *turns, uint64_t cgroup,
						       char path[GUEST_CGROUP_BYTES]))
{
	memset(turns, 0, sizeof(*turns));
	turns->find_path = find_path;
	turns->numbers = MAP_OF(char[GUEST_CGROUP_BYTES], uint32_t);
	turns->paths = MAP_OF(uint64_t, uint32_t);
}

void turns_done(struct turns *turns)
{
	map_clear(&turns->numbers);
	free(turns->pending);
}

/* With a NULL @sample, nobody can tell who runs. */
static struct pending_turn describe(const struct guest_sample *sample)
{
	struct pending_turn found = { .turn.flags = PTWHO_GUEST_SWITCH_UNKNOWN };
	struct ptwho_thread *thread = &found.turn.next;

	if (!sample || !(sample->flags & (SAMPLE_OWNS_MM | SAMPLE_KERNEL)))
		return found;
	found.turn.flags = PTWHO_GUEST_SWITCH_ESTIMATED;
	found.cgroup = sample->cgroup;
	*thread = (struct ptwho_thread){ sample->pid, sample->tid, .process_born = sample->born };
	memcpy(thread->comm, sample->thread_comm,
	       strnlen(sample->thread_comm, PTWHO_COMM_BYTES - 1));
	if (sample->flags & SAMPLE_KERNEL) {
		thread->flags = PTWHO_THREAD_KERNEL;
		thread->space.root = sample->space.root ?: NO_ROOT;
	} else {
		thread->space.root = NO_ROOT;
	}
	return found;
}

static int take_turn(struct turns *turns, unsigned int number, uint64_t time,
		     const struct guest_sample *sample)
{
	struct pending_turn next = describe(turns->spent_until < time + BURST_NS ? sample : NULL);
	struct vcpu_turns *vcpu = &turns->vcpus[number];

	next.time = time;
	next.turn.apic_id = number;
	if (next.cgroup == vcpu->cgroup && !memcmp(&next.turn, &vcpu->turn, sizeof(next.turn)))
		return 0;
	if (array_reserve(&turns->pending, &turns->pending_capacity, turns->pending_count + 1))
		return -ENOMEM;
	turns->pending[turns->pending_count++] = next;
	turns->spent_until = max_u64(turns->spent_until, time) + NSEC_PER_SEC / TURNS_PER_SECOND;
	vcpu->turn = next.turn;
	vcpu->cgroup = next.cgroup;
	return 0;
}

static bool is_polling(const struct vcpu_turns *vcpu, uint64_t time)
{
	return time < vcpu->polls_until && time >= vcpu->halts_until;
}

/*
 * Linux's __schedule() raises a task's count of switches before it switches. After an exit between
 * the two, the task leaves and comes back with the same count. If another process ran meanwhile,
 * the task has borrowed that one's address space.
 */
static bool has_stayed(const struct guest_sample *before, const struct guest_sample *sample)
{
	return sample->flags & SAMPLE_UNSWITCHED && before && before->space.id == sample->space.id;
}

/* Who is given the run that ends in @sample. @before is the sample at its start, or NULL. */
static const struct guest_sample *owner_of_run(struct vcpu_turns *vcpu,
					       const struct guest_sample *before,
					       const struct guest_sample *sample)
{
	bool is_idle = sample->flags & SAMPLE_KERNEL && !sample->pid;

	if (has_stayed(before, sample)) {
		if (is_idle && sample->time - sample->entered >= POLLING_RUN_NS)
			vcpu->polls_until = sample->time + NSEC_PER_SEC;
		return sample;
	}
	if (sample->flags & SAMPLE_OWNS_MM ||
	    (is_idle && sample->flags & SAMPLE_INTERRUPTED && is_polling(vcpu, sample->time)))
		return sample;
	return before && before->flags & SAMPLE_OWNS_MM ? before : NULL;
}

int turns_sample(struct turns *turns, const struct guest_sample *sample)
{
	unsigned int number = sample->vcpu % MAX_SAMPLED_VCPUS;
	struct vcpu_turns *vcpu = &turns->vcpus[number];
	const struct guest_sample *before =
		sample_follows(sample, &vcpu->last) ? &vcpu->last : NULL;
	int err = 0;

	if (sample->flags & SAMPLE_NEWEST)
		return 0;
	if (vcpu->last.time && sample->halts != vcpu->last.halts)
		vcpu->halts_until = sample->time + NSEC_PER_SEC;
	/* The runs between two samples ended with nothing changed, not even a count of switches. */
	if (vcpu->last.time && (!before || sample->previous > before->time))
		err = take_turn(turns, number, vcpu->last.time, before);
	if (!err)
		err = take_turn(turns, number, sample->entered, owner_of_run(vcpu, before, sample));
	vcpu->last = *sample;
	return err;
}

/* Gives a path its number when it is first used. When they run out, the oldest one is reused. */
static int number_path(struct turns *turns, const char *path, uint64_t time, struct findings *to,
		       uint32_t *ret)
{
	uint32_t *number = map_find(&turns->numbers, path);
	struct finding *finding;

	if (number) {
		*ret = *number;
		return 0;
	}
	*ret = map_count(&turns->numbers) + 1;
	if (*ret > PTWHO_GUEST_MAX_CGROUPS) {
		number = map_next(&turns->numbers, NULL);
		*ret = *number;
		map_remove(&turns->numbers, number);
		map_clear(&turns->paths);
	}
	number = map_get(&turns->numbers, path);
	finding = number ? findings_add(to, PTWHO_RECORD_GUEST_CGROUP, time) : NULL;
	if (!finding)
		return -ENOMEM;
	finding->cgroup.number = *number = *ret;
	memcpy(finding->cgroup.path, path, GUEST_CGROUP_BYTES);
	return 0;
}

static int number_cgroup(struct turns *turns, struct pending_turn *pending, struct findings *to)
{
	uint32_t *known = map_find(&turns->paths, &pending->cgroup);
	char path[GUEST_CGROUP_BYTES];

	if (known || !pending->cgroup) {
		pending->turn.cgroup = known ? *known : 0;
		return 0;
	}
	if (turns->find_path(turns, pending->cgroup, path)) {
		memset(path + strlen(path), 0, sizeof(path) - strlen(path));
		if (number_path(turns, path, pending->time, to, &pending->turn.cgroup))
			return -ENOMEM;
	}
	known = map_get(&turns->paths, &pending->cgroup);
	if (known)
		*known = pending->turn.cgroup;
	return known ? 0 : -ENOMEM;
}

static int by_time(const void *left, const void *right)
{
	const struct pending_turn *a = left, *b = right;

	return (a->time > b->time) - (a->time < b->time);
}

int turns_publish(struct turns *turns, uint64_t until, struct findings *to)
{
	struct pending_turn *pending = turns->pending;
	size_t done = 0;
	int err = 0;

	if (!turns->pending_count)
		return 0;
	qsort(pending, turns->pending_count, sizeof(*pending), by_time);
	for (; done < turns->pending_count && pending[done].time <= until && !err; done++) {
		struct finding *finding = NULL;

		if (!number_cgroup(turns, &pending[done], to))
			finding = findings_add(to, PTWHO_RECORD_GUEST_SWITCH, pending[done].time);
		if (finding)
			finding->change = pending[done].turn;
		else
			err = -ENOMEM;
	}
	turns->pending_count -= done;
	memmove(pending, pending + done, turns->pending_count * sizeof(*pending));
	map_clear(&turns->paths);
	return err;
}
