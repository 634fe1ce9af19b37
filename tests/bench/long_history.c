// SPDX-License-Identifier: MIT
/*
 * Writes the history of a made-up host of 64 CPUs and 125 VMs, as the service would have left it.
 *
 *	long_history DIRECTORY HOST END SECONDS MINUTES HOURS
 *
 * END is its last date, in hours since 1970. The last three say how many intervals each tier has.
 * Each interval is made up by itself, so the tiers do not add up to each other.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "attrib/span.h"
#include "history/directory.h"
#include "history/file.h"
#include "ptwho/record.h"
#include "support/dice.h"
#include "util/parse.h"
#include "util/util.h"

#define CPUS  64
#define VMS   125
#define VCPUS 4

/* How many of each have run in an interval. Over a longer one, more come to light. */
static const struct crowd {
	unsigned int guest_processes, holders; /* for each VM */
	unsigned int daemons;
	unsigned int jobs; /* short-lived processes whose names never come again */
	unsigned int stalls;
} crowds[TIERS] = {
	[TIER_SECONDS] = { 4, 6, 100, 10, 40 },
	[TIER_MINUTES] = { 8, 20, 200, 600, 200 },
	[TIER_HOURS] = { 12, 40, 300, 2000, 200 },
};

static struct dice dice = { 1 };
static const char *host;
static struct rowset rows;

static struct vm {
	char name[32], id[40], cgroup[96];
} vms[VMS];

static void need(int error)
{
	if (error)
		errx(EXIT_FAILURE, "cannot write: %s", history_strerror(error));
}

static struct subject subject_of(enum subject_kind kind, const char *what, const struct vm *vm)
{
	struct subject subject = subject_of_kind(kind);

	subject.host = host;
	subject.what = what;
	subject.vm = vm ? vm->name : "";
	subject.vm_id = vm ? vm->id : "";
	return subject;
}

/* Each measure gets a value of the size that it has beside about @ns of time. */
static void add(const struct subject *subject, uint64_t ns)
{
	uint64_t time = 1 + dice_below(&dice, 2 * ns);
	struct measures measures = { {
		[MEASURE_TIME] = time,
		[MEASURE_GUEST_TIME] = time * 9 / 10,
		[MEASURE_HOST_TIME] = time / 10,
		[MEASURE_VMM_TIME] = time / 20,
		[MEASURE_IDLE_TIME] = time / 2,
		[MEASURE_STEAL] = dice_below(&dice, 1 + time / 10),
		[MEASURE_SWITCHES] = time / 50000,
		[MEASURE_EXITS] = time / 50000,
		[MEASURE_STALLS] = time / 2000000,
		[MEASURE_STALL_TIME] = time / 20,
		[MEASURE_WORST_STALL] = dice_below(&dice, 20 * NSEC_PER_MSEC),
	} };

	need(rowset_add(&rows, subject, &measures));
}

static void add_processes(const struct vm *vm, const char *stem, uint64_t first, unsigned int count,
			  uint64_t ns)
{
	struct subject process = subject_of(SUBJECT_PROCESS, vm ? WHAT_GUEST : WHAT_HOST, vm);
	char comm[32];

	process.comm = comm;
	process.cgroup = vm ? "" : "/system.slice/made-up.service";
	for (unsigned int i = 0; i < count; i++) {
		snprintf(comm, sizeof(comm), "%s%u", stem, (unsigned int)(first + i));
		process.pid = first ? NO_ID : (int32_t)(1000 + i);
		add(&process, ns / (i + 1));
	}
}

static void add_vm(const struct vm *vm, const struct crowd *crowd, uint64_t ns)
{
	struct subject subject = subject_of(SUBJECT_VM, WHAT_GUEST, vm);

	add(&subject, ns);
	subject = subject_of(SUBJECT_VCPU, WHAT_GUEST, vm);
	subject.cgroup = vm->cgroup;
	for (subject.vcpu = 0; subject.vcpu < VCPUS; subject.vcpu++)
		add(&subject, ns / VCPUS);
	subject = subject_of(SUBJECT_CGROUP, WHAT_HOST, NULL);
	subject.cgroup = vm->cgroup;
	add(&subject, ns);
	subject = subject_of(SUBJECT_PROCESS, WHAT_HOST, vm);
	subject.comm = "qemu-system-x86";
	subject.cgroup = vm->cgroup;
	add(&subject, ns / 10);
	add_processes(vm, "service", 0, crowd->guest_processes, ns / 3);

	subject = subject_of(SUBJECT_HOLDER, WHAT_GUEST, vm);
	for (unsigned int i = 0; i < crowd->holders; i++) {
		const struct vm *holder = &vms[dice_below(&dice, VMS)];

		subject.holder_vm = holder->name;
		subject.holder_vm_id = holder->id;
		add(&subject, ns / 20 / crowd->holders);
	}
}

static void add_stall(const struct interval *interval)
{
	int64_t at = (int64_t)dice_below(&dice, interval->end - interval->start);
	int64_t time = (int64_t)(NSEC_PER_MSEC + dice_below(&dice, 20 * NSEC_PER_MSEC));
	struct stall_row stall = {
		subject_of(SUBJECT_STALL, WHAT_GUEST, &vms[dice_below(&dice, VMS)]),
		subject_of(SUBJECT_STALL, WHAT_GUEST, &vms[dice_below(&dice, VMS)]),
		.date = interval->date + at,
		.start = interval->start + at,
		.time = time,
		.steal = time - 9000,
		.host_time = 9000,
		.held_time = time / 2,
		.cpu = (int64_t)dice_below(&dice, CPUS),
		.vcpu_tid = 100000,
		.exit_reason = 1,
	};

	stall.who.vcpu = (int32_t)dice_below(&dice, VCPUS);
	stall.culprit.vcpu = (int32_t)dice_below(&dice, VCPUS);
	need(rowset_add_stall(&rows, &stall));
}

static void make_rows(enum tier tier, const struct interval *interval)
{
	const struct crowd *crowd = &crowds[tier];
	struct subject whole = subject_of(SUBJECT_HOST, WHAT_HOST, NULL);
	uint64_t ns = tiers[tier].ns;
	static uint64_t jobs = 1;

	add(&whole, ns * CPUS * 2 / 3);
	for (const struct vm *vm = vms; vm < vms + VMS; vm++)
		add_vm(vm, crowd, ns * CPUS / 2 / VMS);
	add_processes(NULL, "daemon", 0, crowd->daemons, ns / 10);
	add_processes(NULL, "job", jobs, crowd->jobs, NSEC_PER_SEC / 10);
	jobs += crowd->jobs;
	for (unsigned int i = 0; i < crowd->stalls; i++)
		add_stall(interval);
	need(rowset_trim(&rows));
}

static void write_tier(const char *directory, enum tier tier, int64_t end, int64_t count)
{
	int64_t length = tiers[tier].ns;
	struct history_file *file = NULL;

	for (int64_t date = end - count * length; date < end; date += length) {
		struct file_name name = history_file_for(tier, date);
		/* Its monotonic clock shows the date. */
		struct interval interval = { boot_of(host, (uint8_t[16]){ 1 }), date, date + length,
					     date,
					     PTWHO_HOST_EXITS | PTWHO_HOST_CGROUPS |
						     PTWHO_HOST_QUOTAS };

		if (!file || name.date == date) {
			history_file_close(file);
			need(history_file_open(history_path(directory, &name).text, true, &file));
		}
		make_rows(tier, &interval);
		need(history_file_add(file, &interval, &rows));
		rowset_done(&rows);
	}
	history_file_close(file);
}

int main(int argc, char **argv)
{
	uint64_t end, counts[TIERS];
	uint32_t seed;

	if (argc != 7 || !parse_number(argv[3], &end) || !parse_number(argv[4], &counts[0]) ||
	    !parse_number(argv[5], &counts[1]) || !parse_number(argv[6], &counts[2]))
		errx(EXIT_FAILURE, "usage: long_history DIRECTORY HOST END SECONDS MINUTES HOURS");
	host = argv[2];
	seed = (uint32_t)hash_bytes(host, strlen(host));
	dice = (struct dice){ seed | 1 };
	rows = EMPTY_ROWSET;
	for (int i = 0; i < VMS; i++) {
		struct vm *vm = &vms[i];

		snprintf(vm->name, sizeof(vm->name), "%.16s-vm%d", host, i);
		snprintf(vm->id, sizeof(vm->id), "%08x-0000-4000-8000-%012d", seed, i);
		snprintf(vm->cgroup, sizeof(vm->cgroup),
			 "/machine.slice/machine-qemu\\x2d%d\\x2dvm%d.scope/libvirt", i, i);
	}
	for (int tier = 0; tier < TIERS; tier++)
		write_tier(argv[1], tier, (int64_t)end * tiers[TIER_HOURS].ns,
			   (int64_t)counts[tier]);
	return EXIT_SUCCESS;
}
