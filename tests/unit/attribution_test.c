// SPDX-License-Identifier: MIT
/*
 * A seeded host is played straight into an analysis, and notes for itself who ran. The sums must be
 * those notes, and must be the same by epochs on any number of threads as in the order of time.
 */
#include <stdio.h>
#include <stdlib.h>

#include "stats/totals.h"
#include "support/dice.h"
#include "support/made_host.h"
#include "util/util.h"

#define CPUS	    6
#define PROCESSES   14 /* of two threads each */
#define VMS	    3  /* the first processes, whose threads are vCPUs */
#define GUEST_CR3S  4
#define GROUPINGS   (BY_LEAF + 1)
#define TICK	    (5 * NSEC_PER_MSEC)
#define KWORKER_PID 900

/* What the host knows of who ran. All zeros stands for unknown time. */
struct runner {
	uint64_t where, cr3, vm_id, born;
	int32_t pid, tid, vcpu, reserved;
	char comm[PTWHO_COMM_BYTES];
};

struct process {
	struct ptwho_thread threads[2];
	uint64_t vm_id;
	struct ptwho_guest_space spaces[GUEST_CR3S]; /* a pid of 0 if it has no name */
};

static struct world {
	struct made_host host;
	struct dice dice;
	uint64_t serial; /* makes ids and names */
	struct process processes[PROCESSES];
	struct {
		struct process *process; /* or NULL for a kernel thread */
		int guest_cr3;		 /* an index, or -1 on the host */
		uint64_t since;		 /* when the open span began */
		uint64_t lost_since;	 /* or 0 */
	} cpus[CPUS];
	bool all_lost;
	struct map times; /* by runner */
} world;

static uint64_t pick(uint64_t limit)
{
	return dice_below(&world.dice, limit);
}

static uint64_t guest_cr3(int index)
{
	return 0x1000 * (1 + index);
}

static uint64_t vmcs_of(const struct ptwho_thread *thread)
{
	return (uint64_t)thread->tid << 20;
}

static void add_time(struct map *times, const struct runner *runner, uint64_t time)
{
	if (time)
		*(uint64_t *)map_get(times, runner) += time;
}

/* A span has the names that hold at its end. */
static void end_span(uint32_t cpu)
{
	const struct ptwho_thread *thread = &world.host.cpus[cpu].thread;
	const struct process *process = world.cpus[cpu].process;
	int32_t vcpu = process && process->vm_id ? thread->tid - thread->pid : NO_ID;
	uint64_t vm_id = process ? process->vm_id : 0;
	int index = world.cpus[cpu].guest_cr3;
	struct runner runner = {};

	if (process && index >= 0) {
		const struct ptwho_guest_space *space = &process->spaces[index];

		runner = (struct runner){ WHERE_GUEST,
					  guest_cr3(index),
					  vm_id,
					  space->process_born,
					  space->pid ?: NO_ID,
					  NO_ID,
					  vcpu };
		memcpy(runner.comm, space->comm, sizeof(runner.comm));
	} else if (!world.cpus[cpu].lost_since) {
		runner = (struct runner){ WHERE_HOST,  world.host.cpus[cpu].cr3,
					  vm_id,       thread->born,
					  thread->pid, thread->tid,
					  vcpu };
		memcpy(runner.comm, thread->comm, sizeof(runner.comm));
	}
	add_time(&world.times, &runner, world.host.now - world.cpus[cpu].since);
	world.cpus[cpu].since = world.host.now;
}

static void make_name(char comm[PTWHO_COMM_BYTES])
{
	memset(comm, 0, PTWHO_COMM_BYTES);
	snprintf(comm, PTWHO_COMM_BYTES, "n%u", (unsigned int)++world.serial);
}

static struct ptwho_vcpu vcpu_of(const struct process *process, uint32_t index)
{
	const struct ptwho_thread *thread = &process->threads[index];

	return (struct ptwho_vcpu){ vmcs_of(thread),	process->vm_id, .vm_pid = thread->pid,
				    .tid = thread->tid, .vcpu = index,	.vmm_comm = "qemu" };
}

/* It takes the pid, the CR3 and the VMCS pages of the last process in its place. */
static void start_process(struct process *process)
{
	int32_t place = process - world.processes, pid = 100 + 2 * place;
	uint64_t born = ++world.serial;

	*process = (struct process){ .vm_id = place < VMS ? born : 0 };
	for (int i = 0; i < 2; i++) {
		struct ptwho_vcpu vcpu;

		process->threads[i] =
			made_thread(pid, pid + i, "", 0x100000ull * (1 + place), born);
		make_name(process->threads[i].comm);
		MADE_PUT(&world.host, FORK, PTWHO_NO_CPU, &process->threads[i]);
		vcpu = vcpu_of(process, i);
		if (process->vm_id)
			MADE_PUT(&world.host, VCPU, PTWHO_NO_CPU, &vcpu);
	}
}

static void replace_process(struct process *process)
{
	for (uint32_t cpu = 0; cpu < CPUS; cpu++) {
		if (world.host.cpus[cpu].cr3 == process->threads->space.root)
			return;
	}
	for (int i = 0; i < 2 && process->vm_id; i++) {
		struct ptwho_vcpu vcpu = vcpu_of(process, i);

		MADE_PUT(&world.host, VCPU_END, PTWHO_NO_CPU, &vcpu);
	}
	MADE_PUT(&world.host, SPACE_END, PTWHO_NO_CPU, &process->threads->space);
	start_process(process);
}

static void change_guest_names(struct process *vm)
{
	int index = pick(GUEST_CR3S);
	struct ptwho_guest_space *space = &vm->spaces[index];

	if (!pick(20)) {
		MADE_PUT(&world.host, GUEST_FORGET, PTWHO_NO_CPU, &vm->vm_id);
		memset(vm->spaces, 0, sizeof(vm->spaces));
	} else if (space->pid && !pick(3)) {
		MADE_PUT(&world.host, GUEST_SPACE_END, PTWHO_NO_CPU, space);
		*space = (struct ptwho_guest_space){};
	} else {
		/* Either a new process, which may have an old pid, or a new name. */
		if (!space->pid || pick(2))
			*space = (struct ptwho_guest_space){ vm->vm_id,
							     { guest_cr3(index), world.serial },
							     .process_born = world.serial,
							     .pid = 1 + pick(5) };
		make_name(space->comm);
		MADE_PUT(&world.host, GUEST_SPACE, PTWHO_NO_CPU, space);
	}
}

static void switch_thread(uint32_t cpu)
{
	struct process *process = pick(8) ? &world.processes[pick(PROCESSES)] : NULL;
	int32_t kworker = KWORKER_PID + cpu;
	struct ptwho_thread next = made_thread(0, 0, "swapper", 0, 0);

	if (process)
		next = process->threads[pick(2)];
	else if (pick(2))
		next = made_thread(kworker, kworker, "kworker", 0, 1);
	for (uint32_t other = 0; other < CPUS; other++) {
		if (next.tid && world.host.cpus[other].thread.tid == next.tid)
			return;
	}
	end_span(cpu);
	world.host.cpus[cpu].drops_switches =
		world.cpus[cpu].lost_since && !world.all_lost && pick(2);
	made_switch(&world.host, cpu, next);
	world.cpus[cpu].process = process;
}

static void rename_thread(uint32_t cpu)
{
	struct ptwho_thread *thread = &world.host.cpus[cpu].thread;

	make_name(thread->comm);
	world.cpus[cpu].process->threads[thread->tid - thread->pid] = *thread;
	MADE_PUT(&world.host, RENAME, cpu, thread);
}

/* With an @index of -1, the vCPU leaves its guest. */
static void move_vcpu(uint32_t cpu, int index)
{
	if (index == world.cpus[cpu].guest_cr3)
		return;
	end_span(cpu);
	world.cpus[cpu].guest_cr3 = index;
	if (index < 0)
		made_exit(&world.host, cpu);
	else
		made_enter(&world.host, cpu, vmcs_of(&world.host.cpus[cpu].thread),
			   guest_cr3(index));
}

static void begin_loss(uint32_t cpu)
{
	end_span(cpu);
	world.cpus[cpu].lost_since = world.host.now;
}

static bool has_loss(void)
{
	for (uint32_t cpu = 0; cpu < CPUS; cpu++) {
		if (world.cpus[cpu].lost_since)
			return true;
	}
	return false;
}

static void begin_loss_on_all_cpus(void)
{
	world.all_lost = true;
	for (uint32_t cpu = 0; cpu < CPUS; cpu++)
		begin_loss(cpu);
}

/* A loss is told when it is over, and a dump follows it. */
static void end_losses(void)
{
	for (uint32_t cpu = 0; cpu < CPUS; cpu++) {
		const struct ptwho_sideband_lost lost = { world.cpus[cpu].lost_since, 1 };

		if (!lost.since)
			continue;
		if (!world.all_lost || !cpu)
			MADE_PUT(&world.host, SIDEBAND_LOST, world.all_lost ? PTWHO_NO_CPU : cpu,
				 &lost);
		end_span(cpu);
		world.cpus[cpu].lost_since = 0;
		made_tell_running(&world.host, cpu);
	}
	for (int i = 0; i < 2 * VMS && world.all_lost; i++) {
		struct ptwho_vcpu vcpu = vcpu_of(&world.processes[i / 2], i % 2);

		MADE_PUT(&world.host, VCPU, PTWHO_NO_CPU, &vcpu);
	}
	world.all_lost = false;
}

static void act(void)
{
	uint32_t cpu = pick(CPUS), choice = pick(100);
	const struct process *process = world.cpus[cpu].process;

	if (choice < 15)
		replace_process(
			&world.processes[pick(4) ? VMS + pick(PROCESSES - VMS) : pick(VMS)]);
	else if (choice < 22)
		change_guest_names(&world.processes[pick(VMS)]);
	else if (choice < 23 && !pick(4) && !world.cpus[cpu].lost_since)
		begin_loss(cpu);
	else if (choice < 24 && !pick(20) && !has_loss())
		begin_loss_on_all_cpus();
	else if (world.cpus[cpu].guest_cr3 >= 0)
		move_vcpu(cpu, pick(2) ? -1 : (int)pick(GUEST_CR3S));
	else if (process && process->vm_id && choice < 65)
		move_vcpu(cpu, pick(GUEST_CR3S));
	else if (process && choice < 45)
		rename_thread(cpu);
	else
		switch_thread(cpu);
}

static void play_tick(void)
{
	uint64_t end = world.host.now + TICK;

	/* No two things happen at one time, so the host need not know how ties are broken. */
	while ((world.host.now += 1 + pick(50000)) < end)
		act();
	for (uint32_t cpu = 0; cpu < CPUS; cpu++)
		move_vcpu(cpu, -1);
	world.host.now++;
	end_losses();
	world.host.now++;
}

static void play(struct record_sink *sink, uint64_t seed, int ticks)
{
	map_clear(&world.times);
	world = (struct world){ .dice = { seed }, .times = MAP_OF(struct runner, uint64_t) };
	made_begin(&world.host, sink);
	for (int i = 0; i < PROCESSES; i++)
		start_process(&world.processes[i]);
	for (uint32_t cpu = 0; cpu < CPUS; cpu++) {
		world.cpus[cpu].process = &world.processes[cpu];
		world.cpus[cpu].guest_cr3 = -1;
		world.cpus[cpu].since = world.host.now;
		made_start_cpu(&world.host, cpu, world.processes[cpu].threads[0]);
	}
	for (play_tick(); --ticks; play_tick())
		made_tick(&world.host);
	for (uint32_t cpu = 0; cpu < CPUS; cpu++)
		end_span(cpu);
	made_stop(&world.host);
}

struct sums {
	uint64_t time, bytes, spans;
};

struct result {
	struct listener summing, ordered;
	struct map sums; /* by identity */
	struct totals totals[GROUPINGS];
	uint64_t cpu_ends[CPUS]; /* of each CPU's last span */
	bool has_hole[CPUS];
	bool was_swept;
};

static int add_span(struct listener *listener, const struct span *span)
{
	struct result *result = container_of(listener, struct result, summing);
	struct sums *memo = listener_memo(listener, span->who);

	/* This may be another thread, on which cmocka cannot fail a test. */
	result->has_hole[span->cpu] |= span->start != (result->cpu_ends[span->cpu] ?: MADE_START);
	result->cpu_ends[span->cpu] = span->end;
	memo->time += span->end - span->start;
	memo->bytes += span->bytes;
	memo->spans++;
	return 0;
}

static int collect(struct listener *listener, const struct identity *who, void *bytes)
{
	struct sums *sums = map_get(&container_of(listener, struct result, summing)->sums, who);
	const struct sums *memo = bytes;

	sums->time += memo->time;
	sums->bytes += memo->bytes;
	sums->spans += memo->spans;
	return 0;
}

static struct result *analyse(uint64_t seed, int ticks, unsigned int threads, bool in_order)
{
	struct result *result = calloc(1, sizeof(*result));
	struct analysis *analysis;

	assert_non_null(result);
	result->sums = MAP_OF(struct identity, struct sums);
	result->summing = (struct listener){ add_span, .collect = collect,
					     .memo_bytes = sizeof(struct sums), .sums = true };
	assert_int_equal(analysis_new(&analysis), 0);
	assert_int_equal(analysis_use_threads(analysis, threads), 0);
	analysis_listen(analysis, &result->summing);
	for (int by = 0; by < GROUPINGS; by++) {
		totals_init(&result->totals[by], by);
		analysis_listen(analysis, &result->totals[by].listener);
	}
	if (in_order)
		analysis_listen(analysis, &result->ordered);

	play(analysis_sink(analysis), seed, ticks);
	/* Nothing but a sweep collects memos before the end. */
	result->was_swept = map_count(&result->sums);
	assert_int_equal(analysis_finish(analysis), 0);
	analysis_free(analysis);
	for (uint32_t cpu = 0; cpu < CPUS; cpu++) {
		assert_false(result->has_hole[cpu]);
		assert_int_equal(result->cpu_ends[cpu], world.host.now);
	}
	return result;
}

static void result_free(struct result *result)
{
	for (int by = 0; by < GROUPINGS; by++)
		totals_done(&result->totals[by]);
	map_clear(&result->sums);
	free(result);
}

static void assert_same_maps(const struct map *got, const struct map *want)
{
	void *value;

	map_for_each(want, value) {
		const void *other = map_find(got, map_key(want, value));

		assert_non_null(other);
		assert_memory_equal(other, value, want->value_size);
	}
	assert_int_equal(map_count(got), map_count(want));
}

static void assert_is_what_ran(const struct result *result)
{
	struct map times = MAP_OF(struct runner, uint64_t);
	const struct sums *sums;

	map_for_each(&result->sums, sums) {
		const struct identity *who = map_key(&result->sums, sums);
		struct runner runner = { who->where, who->cr3, who->vm_id, who->process_born,
					 who->pid,   who->tid, who->vcpu };

		memcpy(runner.comm, who->comm, sizeof(runner.comm));
		add_time(&times, who->where == WHERE_UNKNOWN ? &(struct runner){} : &runner,
			 sums->time);
	}
	assert_non_null(map_find(&world.times, &(struct runner){}));
	assert_same_maps(&times, &world.times);
	map_clear(&times);
}

static void assert_same_rows(const struct totals *got, const struct totals *want)
{
	size_t got_count, count;
	struct row **got_rows = totals_sorted(got, &got_count),
		   **rows = totals_sorted(want, &count);

	assert_int_equal(got_count, count);
	for (size_t i = 0; i < count; i++) {
		const struct row *a = got_rows[i], *b = rows[i];

		assert_memory_equal(&a->who, &b->who, offsetof(struct identity, comm));
		assert_string_equal(a->who.comm, b->who.comm);
		assert_string_equal(a->who.vm, b->who.vm);
		assert_int_equal(a->time, b->time);
		assert_int_equal(a->bytes, b->bytes);
		assert_int_equal(a->switches, b->switches);
		assert_int_equal(a->host_time, b->host_time);
		assert_int_equal(a->guest_time, b->guest_time);
		assert_int_equal(a->idle_time, b->idle_time);
		assert_int_equal(a->unattributed, b->unattributed);
	}
	free(got_rows);
	free(rows);
}

static void check_host(uint64_t seed, int ticks, bool must_sweep)
{
	static const unsigned int threads[] = { 1, 2, 5 };
	struct result *in_order = analyse(seed, ticks, 1, true);

	assert_is_what_ran(in_order);
	assert_true(in_order->was_swept || !must_sweep);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++) {
		struct result *by_epochs = analyse(seed, ticks, threads[i], false);

		assert_true(by_epochs->was_swept || !must_sweep);
		assert_same_maps(&by_epochs->sums, &in_order->sums);
		for (int by = 0; by < GROUPINGS; by++)
			assert_same_rows(&by_epochs->totals[by], &in_order->totals[by]);
		result_free(by_epochs);
	}
	result_free(in_order);
	map_clear(&world.times);
}

static void a_host_of_one_epoch_sums_to_what_ran(void **state)
{
	for (uint64_t seed = 1; seed <= 10; seed++)
		check_host(seed, 10, false);
}

static void a_host_of_many_epochs_sums_to_what_ran(void **state)
{
	check_host(11, 100, false);
}

static void sweeping_an_index_loses_nothing(void **state)
{
	check_host(12, 600, true);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_host_of_one_epoch_sums_to_what_ran),
		cmocka_unit_test(a_host_of_many_epochs_sums_to_what_ran),
		cmocka_unit_test(sweeping_an_index_loses_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
