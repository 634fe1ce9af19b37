// SPDX-License-Identifier: MIT
/*
 * Writes the capture of a made-up KVM host in the default mode, in parts as the collector would,
 * and prints its own totals as JSON.
 *
 *	simulate FILE [NAME=NUMBER...]
 *
 * Each tick of each CPU is a row of equal slices: a process, vCPUs in turn, and last the idle task,
 * which sleeps in three ticks of four. The TSC counts ns.
 */
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "capture/writer.h"
#include "support/core.h"
#include "support/dice.h"
#include "util/parse.h"
#include "util/util.h"

#define CONTEXT_MODE 0x50f
#define GUEST_SPACES 16
#define FIRST_JOB    1000000
#define HOG_TICKS    5
#define EXIT_REASON  10 /* CPUID */

static struct plan {
	uint64_t cpus, vms, vcpus, ticks, tick_ms, part_ticks;
	uint64_t slices; /* in a tick */
	uint64_t exits;	 /* in a vCPU's slice */
	uint64_t roots;	 /* that a guest loads between an entry and its exit */
	uint64_t jobs;	 /* of a tick's slices, how many go to processes that end with them */
	uint64_t vm_starts;
	uint64_t exact;	   /* see struct core */
	uint64_t hog_tick; /* from this one on, CPU 0 runs no vCPU for HOG_TICKS */
} plan = { 2, 2, 2, 100, 10, 100, 10, 4, 1, 1, 0 };

struct cpu {
	uint32_t number;
	struct core core;
	uint64_t turn;
	bool hogged;
	struct ptwho_thread running;
};

static struct record_sink *sink;
static struct dice dice = { 1 };
static uint64_t *generations; /* of each VM's place */
static struct {
	uint64_t guest, steal, exits, jobs, vm_starts;
} truth;

static const struct ptwho_thread idle = { .comm = "swapper", .flags = PTWHO_THREAD_KERNEL };

static void emit(struct ptwho_record record, const void *payload)
{
	if (record_put(sink, &record, payload))
		err(EXIT_FAILURE, "cannot write");
}

#define EMIT(kind, on, at, payload, ...)                                               \
	emit((struct ptwho_record){ sizeof(payload), PTWHO_RECORD_##kind, .cpu = (on), \
				    .time = (at), __VA_ARGS__ },                       \
	     &(payload))

static uint64_t vm_id(uint64_t vm)
{
	return 1 + vm + generations[vm] * plan.vms;
}

/* Ids are never used again and pages are, so whatever is kept by id has to be forgotten. */
static struct ptwho_thread vcpu_thread(uint64_t vm, uint64_t index)
{
	int32_t pid = (int32_t)(100 + vm_id(vm) * plan.vcpus);

	return (struct ptwho_thread){
		pid, pid + (int32_t)index, 1, 1, { 0x100000000 + (vm << 13), vm_id(vm) }, "qemu"
	};
}

static uint64_t vmcs_of(uint64_t vm, uint64_t index)
{
	return 0x200000000 + ((vm * plan.vcpus + index) << 12);
}

/* @type is that of its threads' records: they start, exit, or are in a dump. */
static void state_vm(uint64_t vm, uint16_t type, uint64_t time)
{
	struct ptwho_thread leader = vcpu_thread(vm, 0);
	struct ptwho_vm name = { vm_id(vm), leader.pid };

	snprintf(name.name, sizeof(name.name), "vm%" PRIu64, vm_id(vm));
	if (type != PTWHO_RECORD_EXIT)
		EMIT(VM, PTWHO_NO_CPU, time, name);
	for (uint64_t i = 0; i < plan.vcpus; i++) {
		struct ptwho_thread thread = vcpu_thread(vm, i);
		struct ptwho_vcpu vcpu = { vmcs_of(vm, i), vm_id(vm), 0, 1ull << 48, thread.pid,
					   thread.tid,	   i,	      0, "qemu" };
		struct ptwho_vcpu_state state = { thread.tid, PTWHO_RUN_BLOCKED };

		emit((struct ptwho_record){ sizeof(thread), type, .cpu = PTWHO_NO_CPU, .time = time,
					    .pid = thread.pid, .tid = thread.tid },
		     &thread);
		if (type == PTWHO_RECORD_EXIT) {
			EMIT(VCPU_END, PTWHO_NO_CPU, time, vcpu);
			continue;
		}
		EMIT(VCPU, PTWHO_NO_CPU, time, vcpu);
		EMIT(VCPU_STATE, PTWHO_NO_CPU, time, state);
	}
	if (type == PTWHO_RECORD_EXIT)
		EMIT(SPACE_END, PTWHO_NO_CPU, time, leader.space);
}

static void switch_to(struct cpu *cpu, uint64_t time, const struct ptwho_thread *next)
{
	struct ptwho_switch change = { *next, PTWHO_LEAVE_BLOCKED };

	EMIT(SWITCH, cpu->number, time, change, .pid = cpu->running.pid, .tid = cpu->running.tid);
	if (next->space.root)
		core_load_cr3(&cpu->core, time, next->space.root, false);
	cpu->running = *next;
}

static void run_job(struct cpu *cpu, uint64_t start, uint64_t end)
{
	uint64_t nth = ++truth.jobs;
	int32_t pid = (int32_t)(FIRST_JOB + nth);
	struct ptwho_thread job = { pid,
				    pid,
				    start,
				    start,
				    { 0x300000000 + ((cpu->number * 64ull + nth % 61) << 13),
				      pid } };

	snprintf(job.comm, sizeof(job.comm), "job%d", (int)(nth % FIRST_JOB));
	EMIT(FORK, cpu->number, start - 1, job);
	switch_to(cpu, start, &job);
	EMIT(EXIT, cpu->number, end - 1, job, .pid = pid, .tid = pid);
	EMIT(SPACE_END, cpu->number, end + 1, job.space);
}

/* Some time in the first half of the @nth of @count equal parts of an interval. */
static uint64_t within(uint64_t start, uint64_t end, uint64_t nth, uint64_t count)
{
	uint64_t part = (end - start) / count;

	return start + nth * part + 1 + dice_below(&dice, part / 2);
}

static void run_guest(struct cpu *cpu, uint64_t vm, uint64_t index, uint64_t start, uint64_t end)
{
	uint64_t host_root = cpu->core.cr3, entered = within(start, end, 0, 16);
	uint64_t left = within(start, end, 15, 16);
	struct ptwho_vm_exit exit = { vm_id(vm), entered, index, EXIT_REASON, ++truth.exits };

	for (uint64_t i = 0; i <= plan.roots; i++)
		core_load_cr3(&cpu->core, i ? within(entered, left, i, plan.roots + 1) : entered,
			      0x1000000 + dice_below(&dice, GUEST_SPACES) * 0x2a6000, true);
	core_load_cr3(&cpu->core, left, host_root, false);
	EMIT(VM_EXIT, cpu->number, left + 1, exit, .pid = cpu->running.pid,
	     .tid = cpu->running.tid);
	truth.guest += left - entered;
}

static void run_vcpu(struct cpu *cpu, uint64_t start, uint64_t end)
{
	uint64_t mine = (plan.vms * plan.vcpus - cpu->number + plan.cpus - 1) / plan.cpus;
	uint64_t nth = cpu->number + cpu->turn++ % mine * plan.cpus;
	uint64_t vm = nth / plan.vcpus, index = nth % plan.vcpus,
		 share = (end - start) / plan.exits;
	uint64_t wait = 2 + dice_below(&dice, (end - start) / 8);
	struct ptwho_thread thread = vcpu_thread(vm, index);
	struct ptwho_wake wake = { thread.pid, thread.tid, cpu->number };

	if (cpu->running.tid != thread.tid) {
		EMIT(WAKE, cpu->number, start - wait, wake);
		truth.steal += wait;
		switch_to(cpu, start, &thread);
		core_load_vmcs(&cpu->core, start, vmcs_of(vm, index));
	}
	for (uint64_t i = 0; i < plan.exits; i++)
		run_guest(cpu, vm, index, start + i * share, start + (i + 1) * share);
}

static void put_clock(const struct cpu *cpu, uint64_t time, enum ptwho_clock_kind kind)
{
	struct ptwho_clock clock = { time, 1772000000 * NSEC_PER_SEC, kind };

	EMIT(CLOCK, cpu->number, time, clock);
}

static void run_tick(struct cpu *cpu, uint64_t start, uint64_t end, enum ptwho_clock_kind kind)
{
	uint64_t slice = (end - start) / plan.slices, time = start + slice / 2;
	struct core *core = &cpu->core;
	bool sleeps = plan.exact || (start / (end - start) + cpu->number) % 4;

	core_start(core, start);
	if (sleeps)
		core_sleep(core, time - 1);
	for (uint64_t i = 0; i + 1 < plan.slices; i++, time += slice)
		(i < plan.jobs || cpu->hogged ? run_job : run_vcpu)(cpu, time, time + slice);
	switch_to(cpu, time, &idle);
	core_run(core, sleeps ? time : end);
	if (sleeps)
		core_sleep(core, end);

	emit((struct ptwho_record){ core->out.size, PTWHO_RECORD_TRACE, .cpu = cpu->number,
				    .time = end, .offset = core->offset },
	     core->out.bytes);
	put_clock(cpu, end, kind);
	core_drained(core);
}

static void begin_part(const struct cpu *cpus, uint64_t time)
{
	struct ptwho_cpu setup = { CONTEXT_MODE, 16 << 20, plan.tick_ms * NSEC_PER_MSEC, 0,
				   CORE_NONTURBO_RATIO };
	struct ptwho_host host = { PTWHO_HOST_SIDEBAND | PTWHO_HOST_KVM | PTWHO_HOST_HAS_CLOCK |
					   PTWHO_HOST_EXITS,
				   1000000, 1772000000 * NSEC_PER_SEC, "simulated" };
	struct ptwho_thread running = idle;

	running.flags |= PTWHO_THREAD_RUNNING;
	EMIT(HOST, PTWHO_NO_CPU, time - 1, host);
	for (uint64_t vm = 0; vm < plan.vms; vm++)
		state_vm(vm, PTWHO_RECORD_THREAD, time - 2);
	for (uint32_t i = 0; i < plan.cpus; i++)
		EMIT(THREAD, i, time - 2, running);
	for (uint32_t i = 0; i < plan.cpus; i++) {
		EMIT(CPU, i, time, setup);
		put_clock(&cpus[i], time, PTWHO_CLOCK_START);
	}
}

static void replace_vm(uint64_t time)
{
	uint64_t vm = truth.vm_starts++ % plan.vms;

	state_vm(vm, PTWHO_RECORD_EXIT, time + 1);
	generations[vm]++;
	state_vm(vm, PTWHO_RECORD_FORK, time + 2);
}

static void simulate(struct cpu *cpus)
{
	uint64_t time = NSEC_PER_SEC, length = plan.tick_ms * NSEC_PER_MSEC;

	for (uint32_t i = 0; i < plan.cpus; i++)
		cpus[i] = (struct cpu){ i, .core = { .cr3 = 0x1000, .exact = plan.exact },
					.running = idle };
	for (uint64_t tick = 1; tick <= plan.ticks; tick++, time += length) {
		bool last = tick == plan.ticks;

		if ((tick - 1) % plan.part_ticks == 0)
			begin_part(cpus, time);
		if (truth.vm_starts < tick * plan.vm_starts / plan.ticks)
			replace_vm(time);
		cpus[0].hogged = plan.hog_tick && tick - plan.hog_tick < HOG_TICKS;
		for (uint32_t i = 0; i < plan.cpus; i++)
			run_tick(&cpus[i], time, time + length,
				 last ? PTWHO_CLOCK_STOP : PTWHO_CLOCK_TICK);
		if (last || tick % plan.part_ticks == 0)
			emit((struct ptwho_record){ 0, PTWHO_RECORD_END, .cpu = PTWHO_NO_CPU,
						    .time = time + length },
			     NULL);
	}
	for (uint32_t i = 0; i < plan.cpus; i++)
		encoder_done(&cpus[i].core.out);
}

static void set(const char *word)
{
#define FIELD(name)                   \
	{                             \
#name "=", &plan.name \
	}
	static const struct {
		const char *prefix;
		uint64_t *value;
	} fields[] = { FIELD(cpus),    FIELD(vms),	  FIELD(vcpus),	    FIELD(ticks),
		       FIELD(tick_ms), FIELD(part_ticks), FIELD(slices),    FIELD(exits),
		       FIELD(roots),   FIELD(jobs),	  FIELD(vm_starts), FIELD(exact),
		       FIELD(hog_tick) };

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		size_t length = strlen(fields[i].prefix);

		if (!strncmp(word, fields[i].prefix, length) &&
		    parse_number(word + length, fields[i].value))
			return;
	}
	errx(EXIT_FAILURE, "%s sets no field of struct plan", word);
}

int main(int argc, char **argv)
{
	int fd = argc > 1 ? open(argv[1], O_WRONLY | O_CREAT | O_TRUNC, 0644) : -1;
	struct capture_writer *writer;
	struct cpu *cpus;

	for (int i = 2; i < argc; i++)
		set(argv[i]);
	if (fd < 0 || plan.vms * plan.vcpus < plan.cpus)
		errx(EXIT_FAILURE,
		     "usage: simulate FILE [NAME=NUMBER...], with a vCPU for each CPU");
	cpus = calloc(plan.cpus, sizeof(*cpus));
	generations = calloc(plan.vms, sizeof(*generations));
	if (!cpus || !generations || capture_writer_new(fd, &writer))
		errx(EXIT_FAILURE, "out of memory");
	sink = capture_writer_sink(writer);
	simulate(cpus);
	if (capture_writer_flush(writer))
		err(EXIT_FAILURE, "cannot write");
	capture_writer_free(writer);
	free(cpus);

	printf("{\"total\": %llu, \"guest\": %" PRIu64 ", \"steal\": %" PRIu64
	       ", \"exits\": %" PRIu64 ", \"jobs\": %" PRIu64 ", \"vm_starts\": %" PRIu64 "}\n",
	       plan.cpus * plan.ticks * plan.tick_ms * NSEC_PER_MSEC, truth.guest, truth.steal,
	       truth.exits, truth.jobs, truth.vm_starts);
	return EXIT_SUCCESS;
}
