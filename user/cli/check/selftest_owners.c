// SPDX-License-Identifier: MIT
#include "cli/check/selftest_owners.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>

#include "record/names.h"
#include "record/rtit.h"
#include "cli/check/selftest_guest.h"
#include "cli/check/selftest_line.h"
#include "util/host.h"
#include "util/text.h"
#include "util/util.h"

#define MAX_UNATTRIBUTED 0.01
/* The scheduler's account begins at the wake, and ends before the exit does. */
#define TIME_TOLERANCE	0.05
#define TIME_SLACK_NS	NSEC_PER_MSEC
#define SHARE_TOLERANCE 0.05

/* What the trace says of one process. */
struct sighting {
	uint64_t time;
	uint64_t switched_time;		 /* from its sched_switch records alone */
	char comm[PTWHO_COMM_BYTES + 1]; /* only from spans on its own page tables */
	uint32_t cpu;
	bool moved;
};

/* What it says of the test guest on one CPU. */
struct visit {
	uint64_t first_time, second_time, other_time;
	uint64_t last_cr3;
	unsigned int rounds;
};

struct owners_cpu {
	uint64_t total;
	uint64_t unknown[PTWHO_GAP_CAUSES];
	uint64_t last_switch;
	struct visit guest;
};

static void see_guest(struct visit *visit, const struct span *span)
{
	uint64_t cr3 = span->who->cr3, time = span->end - span->start;

	if (cr3 == GUEST_FIRST_CR3)
		visit->first_time += time;
	else if (cr3 == GUEST_SECOND_CR3)
		visit->second_time += time;
	else
		visit->other_time += time;
	visit->rounds += cr3 == GUEST_SECOND_CR3 && visit->last_cr3 == GUEST_FIRST_CR3;
	visit->last_cr3 = cr3;
}

static int see_process(struct owners_test *test, const struct span *span)
{
	struct sighting *seen = map_get(&test->sightings, &span->who->pid);

	if (!seen)
		return -ENOMEM;
	seen->time += span->end - span->start;
	if (!(span->who->flags & IDENTITY_LAZY)) {
		seen->moved |= seen->comm[0] && seen->cpu != span->cpu;
		seen->cpu = span->cpu;
		memcpy(seen->comm, span->who->comm, sizeof(seen->comm));
	}
	return 0;
}

static int see_span(struct listener *listener, const struct span *span)
{
	struct owners_test *test = container_of(listener, struct owners_test, listener);
	struct owners_cpu *cpu = &test->cpus[span->cpu];
	const struct identity *who = span->who;

	test->spans++;
	cpu->total += span->end - span->start;
	if (who->where == WHERE_HOST)
		return see_process(test, span);
	if (who->where == WHERE_UNKNOWN)
		cpu->unknown[who->cause] += span->end - span->start;
	else if (who->vm_pid == test->workload->vmm)
		see_guest(&cpu->guest, span);
	return 0;
}

static int see_record(struct listener *listener, const struct ptwho_record *record,
		      const void *payload)
{
	struct owners_test *test = container_of(listener, struct owners_test, listener);
	struct sighting *leaving;
	struct owners_cpu *cpu;

	if (record->type != PTWHO_RECORD_SWITCH)
		return 0;
	leaving = map_get(&test->sightings, &record->pid);
	if (!leaving)
		return -ENOMEM;
	cpu = &test->cpus[record->cpu];
	if (cpu->last_switch)
		leaving->switched_time += record->time - cpu->last_switch;
	cpu->last_switch = record->time;
	return 0;
}

void owners_test_init(struct owners_test *test, const struct workload *workload)
{
	*test = (struct owners_test){
		.listener = { .span = see_span, .record = see_record },
		.workload = workload,
		.sightings = MAP_OF(int32_t, struct sighting),
		.cpus = cli_need(calloc(workload->host->cpu_limit, sizeof(*test->cpus))),
	};
}

void owners_test_done(struct owners_test *test)
{
	map_clear(&test->sightings);
	free(test->cpus);
}

static void judge_coverage(const struct owners_test *test, const struct ptwho_stream_info *streams,
			   struct checklist *list)
{
	struct selftest_line line = { "coverage" };
	uint64_t all_time = 0, all_unknown = 0;

	for (unsigned int number = 0; number < test->workload->host->cpu_limit; number++) {
		const struct owners_cpu *cpu = &test->cpus[number];
		uint64_t unknown = 0;
		int chief = 0;

		if (!streams[number].ring_bytes)
			continue;
		for (int cause = 0; cause < PTWHO_GAP_CAUSES; cause++) {
			unknown += cpu->unknown[cause];
			if (cpu->unknown[cause] > cpu->unknown[chief])
				chief = cause;
		}
		if ((double)unknown >= MAX_UNATTRIBUTED * (double)cpu->total)
			line_blame(&line, number, VERDICT_FAILED,
				   "%s of %s unattributed (chief cause: %s)",
				   format_duration(unknown).text, format_duration(cpu->total).text,
				   gap_cause_name(chief));
		all_time += cpu->total;
		all_unknown += unknown;
	}
	line_finish(&line, list, "%" PRIu64 " spans over %s, with %s unattributed", test->spans,
		    format_duration(all_time).text, format_duration(all_unknown).text);
}

static struct sighting sighting_of(const struct owners_test *test,
				   const struct workload_process *process)
{
	int32_t pid = process->pid;
	const struct sighting *seen = map_find(&test->sightings, &pid);

	return seen ? *seen : (struct sighting){};
}

static void judge_names(const struct owners_test *test, struct checklist *list)
{
	const struct selftest_host *host = test->workload->host;
	struct selftest_line line = { "names" };
	unsigned int right = 0;

	for (unsigned int i = 0; i < host->cpu_count; i++) {
		unsigned int cpu = host->cpus[i];
		const char *missed = NULL;

		for (int n = 0; n < WORKLOAD_PROCESSES; n++) {
			const struct workload_process *process =
				&test->workload->cpus[cpu].processes[n];
			struct sighting seen = sighting_of(test, process);

			if (!strcmp(seen.comm, process->name) && !seen.moved && seen.cpu == cpu)
				right++;
			else
				missed = process->name;
		}
		if (missed)
			line_blame(&line, cpu, VERDICT_FAILED, "%s was not seen as it ran", missed);
	}
	line_finish(&line, list, "%u of %u processes have the right name and CPU", right,
		    host->cpu_count * WORKLOAD_PROCESSES);
}

/* Without cycle counts, times are spread evenly between ticks and prove little. */
static enum verdict verdict_on_wrong_time(const struct ptwho_stream_info *stream)
{
	return stream->rtit_ctl & RTIT_CYC_EN ? VERDICT_FAILED : VERDICT_WARNING;
}

struct time_error {
	double share; /* of the error that is allowed */
	const struct workload_process *process;
	uint64_t traced;
};

/*
 * Some kernels leave interrupts out of a process's account, while the trace has them in. So any
 * time from that account up to the time between the process's switches is right.
 */
static struct time_error time_error_of(const struct owners_test *test,
				       const struct workload_process *process)
{
	struct sighting seen = sighting_of(test, process);
	uint64_t low = process->cpu_ns, high = max_u64(low, seen.switched_time);
	uint64_t error = seen.time < low ? low - seen.time : seen.time - min_u64(seen.time, high);

	return (struct time_error){ (double)error / (TIME_TOLERANCE * (double)low + TIME_SLACK_NS),
				    process, seen.time };
}

static void judge_time(const struct owners_test *test, const struct ptwho_stream_info *streams,
		       struct checklist *list)
{
	const struct selftest_host *host = test->workload->host;
	struct selftest_line line = { "time" };
	uint64_t traced = 0, scheduled = 0;

	for (unsigned int i = 0; i < host->cpu_count; i++) {
		unsigned int cpu = host->cpus[i];
		struct time_error worst = {};

		for (int n = 0; n < WORKLOAD_TIMED; n++) {
			struct time_error error =
				time_error_of(test, &test->workload->cpus[cpu].processes[n]);

			if (error.share >= worst.share)
				worst = error;
			traced += error.traced;
			scheduled += error.process->cpu_ns;
		}
		if (worst.share > 1)
			line_blame(&line, cpu, verdict_on_wrong_time(&streams[cpu]),
				   "%s has %s instead of %s", worst.process->name,
				   format_duration(worst.traced).text,
				   format_duration(worst.process->cpu_ns).text);
	}
	line_finish(&line, list,
		    "%u busy or sleeping processes have %s by the trace, %s by the scheduler",
		    host->cpu_count * WORKLOAD_TIMED, format_duration(traced).text,
		    format_duration(scheduled).text);
}

static uint64_t time_of(const struct visit *visit)
{
	return visit->first_time + visit->second_time + visit->other_time;
}

static void judge_guest_without_ept(const struct owners_test *test, struct checklist *list)
{
	const struct selftest_host *host = test->workload->host;
	struct selftest_line line = { "guest" };
	uint64_t time = 0;

	for (unsigned int i = 0; i < host->cpu_count; i++) {
		const struct visit *visit = &test->cpus[host->cpus[i]].guest;

		if (!time_of(visit))
			line_blame(&line, host->cpus[i], VERDICT_FAILED, "the guest was not seen");
		time += time_of(visit);
	}
	line_finish(&line, list, "%s under its VM; without EPT its address spaces cannot be told",
		    format_duration(time).text);
}

static void judge_guest(const struct owners_test *test, struct checklist *list)
{
	const struct selftest_host *host = test->workload->host;
	struct selftest_line line = { "guest" };
	unsigned int rounds = 0;

	for (unsigned int i = 0; i < host->cpu_count; i++) {
		const struct visit *visit = &test->cpus[host->cpus[i]].guest;

		if (visit->rounds != GUEST_ROUNDS || visit->other_time)
			line_blame(&line, host->cpus[i], VERDICT_FAILED,
				   "%u of %d switches, and %s in spaces that the guest lacks",
				   visit->rounds, GUEST_ROUNDS,
				   format_duration(visit->other_time).text);
		rounds += visit->rounds;
	}
	line_finish(&line, list,
		    "%u of %u address-space switches seen under its VM, %s PCIDs, on %u CPU%s",
		    rounds, host->cpu_count * GUEST_ROUNDS,
		    test->workload->guest_has_pcids ? "with" : "without", host->cpu_count,
		    host->cpu_count == 1 ? "" : "s");
}

static double share_of(uint64_t part, uint64_t whole)
{
	return whole ? (double)part / (double)whole : 0;
}

static void judge_guest_time(const struct owners_test *test,
			     const struct ptwho_stream_info *streams, struct checklist *list)
{
	const struct selftest_host *host = test->workload->host;
	struct selftest_line line = { "guest-time" };
	uint64_t first_time = 0, time = 0;

	for (unsigned int i = 0; i < host->cpu_count; i++) {
		unsigned int cpu = host->cpus[i];
		const struct visit *visit = &test->cpus[cpu].guest;
		double share = share_of(visit->first_time, time_of(visit));

		if (fabs(share - GUEST_FIRST_SHARE) > SHARE_TOLERANCE)
			line_blame(&line, cpu, verdict_on_wrong_time(&streams[cpu]),
				   "the share is %.1f%% there", 100 * share);
		first_time += visit->first_time;
		time += time_of(visit);
	}
	line_finish(&line, list,
		    "its first address space has %.1f%% of the time, and did %.0f%% of the work",
		    100 * share_of(first_time, time), 100 * GUEST_FIRST_SHARE);
}

void owners_test_judge(const struct owners_test *test, const struct ptwho_stream_info *streams,
		       struct checklist *list)
{
	const struct workload *workload = test->workload;

	judge_coverage(test, streams, list);
	judge_names(test, list);
	judge_time(test, streams, list);
	if (!workload->host->with_guest) {
		checklist_add(list, "guest", VERDICT_SKIPPED,
			      "needs kvm_intel, and a CPU that traces under VMX");
	} else if (workload->guest_error) {
		checklist_add(list, "guest", VERDICT_SKIPPED, "KVM did not run the test guest: %s",
			      strerror(-workload->guest_error));
	} else if (!host_has_ept()) {
		judge_guest_without_ept(test, list);
	} else {
		judge_guest(test, list);
		judge_guest_time(test, streams, list);
	}
}
