// SPDX-License-Identifier: MIT
#include "cli/check/selftest_skew.h"

#include "record/rtit.h"
#include "cli/check/selftest_line.h"
#include "util/text.h"
#include "util/util.h"

/* How exact ptwho's dates are meant to be. Nothing else can put a PIP before its switch. */
#define MAX_EARLY_NS 3000
/* After it, there is also the kernel's way from the tracepoint to CR3, perhaps with cold caches. */
#define MAX_LATE_NS 20000
/* An NMI or SMI on that way delays a PIP by any amount, so a few may miss. */
#define MAX_MISSES_PERCENT 5
#define MAX_MISSES_OF_FEW  2
/* A PIP that is earlier than this is not taken for that of the next switch. */
#define MAX_LEAD_NS (100 * NSEC_PER_USEC)
/* Awake for three default ticks, a CPU has had a whole one from which to learn its cycle rate. */
#define LEARNING_NS (30 * NSEC_PER_MSEC)

/* A switch to one of the timed processes, and its PIP. Either may be heard first. */
struct arrival {
	uint64_t root;
	uint64_t switch_time, pip_time; /* 0 until heard */
	bool estimated;
};

struct skew_cpu {
	struct arrival arrivals[WORKLOAD_TIMED];
	uint64_t switched_root; /* of the last thread that had one */
	uint64_t traced_root;	/* of the last span, or 0 */
	uint64_t awake_since;	/* 0 while it idles */
	bool could_learn;

	/* Switches with no PIP since the last span. The next one tells whether trace was lost. */
	unsigned int unanswered;
	unsigned int pairs, early, late, missing;
	int64_t worst; /* from switch to PIP */
};

static void pair_up(struct skew_cpu *cpu, struct arrival *arrival)
{
	int64_t distance = (int64_t)(arrival->pip_time - arrival->switch_time);

	arrival->switch_time = arrival->pip_time = 0;
	if (arrival->estimated)
		return;
	cpu->pairs++;
	cpu->early += distance < -MAX_EARLY_NS;
	cpu->late += distance > MAX_LATE_NS;
	if (llabs(distance) > llabs(cpu->worst))
		cpu->worst = distance;
}

/* A span whose root is not that of the last one begins at a PIP. */
static int see_span(struct listener *listener, const struct span *span)
{
	struct skew_cpu *cpu = &container_of(listener, struct skew_test, listener)->cpus[span->cpu];
	uint64_t root = span->who->where == WHERE_HOST ? span->who->cr3 : 0;
	bool begins_at_pip = root && cpu->traced_root && root != cpu->traced_root;
	bool lost = span->who->where == WHERE_UNKNOWN;

	/* A PIP may be lost with the trace, which is for the coverage line to judge. */
	if (!lost)
		cpu->missing += cpu->unanswered;
	cpu->unanswered = 0;
	cpu->traced_root = root;
	for (int i = 0; i < WORKLOAD_TIMED; i++) {
		struct arrival *arrival = &cpu->arrivals[i];

		if (lost)
			arrival->switch_time = 0;
		if (!begins_at_pip || arrival->root != root)
			continue;
		arrival->pip_time = span->start;
		arrival->estimated = span->estimated;
		if (arrival->switch_time)
			pair_up(cpu, arrival);
	}
	return 0;
}

static void see_arrival(struct skew_cpu *cpu, struct arrival *arrival, uint64_t root, uint64_t time)
{
	cpu->unanswered += arrival->switch_time != 0;
	arrival->root = root;
	arrival->switch_time = time;
	if (arrival->pip_time + MAX_LEAD_NS > time)
		pair_up(cpu, arrival);
}

static void follow_sleep(struct skew_cpu *cpu, const struct ptwho_thread *next, uint64_t time)
{
	if (!cpu->awake_since)
		cpu->awake_since = time;
	cpu->could_learn |= time - cpu->awake_since >= LEARNING_NS;
	if (!next->tid)
		cpu->awake_since = 0;
}

static int see_record(struct listener *listener, const struct ptwho_record *record,
		      const void *payload)
{
	struct skew_test *test = container_of(listener, struct skew_test, listener);
	struct ptwho_thread next; /* with which a switch begins */
	struct skew_cpu *cpu;

	if (record->type != PTWHO_RECORD_SWITCH)
		return 0;
	record_read(&next, sizeof(next), record, payload);
	cpu = &test->cpus[record->cpu];
	follow_sleep(cpu, &next, record->time);

	/* Kernel threads keep the last root, so only a change among the others loads CR3. */
	if (!next.space.root || next.space.root == cpu->switched_root)
		return 0;
	cpu->switched_root = next.space.root;
	for (int i = 0; i < WORKLOAD_TIMED; i++)
		if (next.pid == test->workload->cpus[record->cpu].processes[i].pid)
			see_arrival(cpu, &cpu->arrivals[i], next.space.root, record->time);
	return 0;
}

void skew_test_init(struct skew_test *test, const struct workload *workload)
{
	*test = (struct skew_test){
		.listener = { .span = see_span, .record = see_record },
		.workload = workload,
		.cpus = cli_need(calloc(workload->host->cpu_limit, sizeof(*test->cpus))),
	};
}

void skew_test_done(struct skew_test *test)
{
	free(test->cpus);
}

static void judge_cpu(const struct skew_cpu *cpu, unsigned int number, struct selftest_line *line)
{
	unsigned int switches = cpu->pairs + cpu->missing;
	unsigned int misses = cpu->early + cpu->late + cpu->missing;
	bool too_many = misses > max_u64(MAX_MISSES_OF_FEW, switches * MAX_MISSES_PERCENT / 100);

	if (too_many || cpu->early)
		line_blame(line, number, too_many ? VERDICT_FAILED : VERDICT_WARNING,
			   "of %u PIPs, %u are early, %u late and %u missing", switches, cpu->early,
			   cpu->late, cpu->missing);
	else if (!cpu->pairs && cpu->could_learn)
		line_blame(line, number, VERDICT_FAILED, "no switch has an exact time");
	else if (!cpu->pairs)
		line_blame(line, number, VERDICT_WARNING, "it slept too often for exact times");
}

void skew_test_judge(const struct skew_test *test, const struct ptwho_stream_info *streams,
		     const struct cycle_meter *meter, struct checklist *list)
{
	const struct selftest_host *host = test->workload->host;
	unsigned int pairs = 0, worst_cpu = PTWHO_NO_CPU;
	struct selftest_line line = { "skew" };
	int64_t worst = 0;
	char cycles[160];

	for (unsigned int i = 0; i < host->cpu_count; i++) {
		unsigned int number = host->cpus[i];
		const struct skew_cpu *cpu = &test->cpus[number];

		if (!(streams[number].rtit_ctl & RTIT_CYC_EN))
			continue;
		judge_cpu(cpu, number, &line);
		pairs += cpu->pairs;
		if (llabs(cpu->worst) >= llabs(worst)) {
			worst = cpu->worst;
			worst_cpu = number;
		}
	}
	if (worst_cpu == PTWHO_NO_CPU) {
		checklist_add(list, "skew", VERDICT_SKIPPED, "needs a CPU that counts cycles");
		return;
	}
	cycle_meter_describe(meter, cycles, sizeof(cycles));
	line_finish(&line, list, "the worst of %u PIPs is %s %s its sched_switch, on CPU %u; %s",
		    pairs, format_duration(llabs(worst)).text, worst < 0 ? "before" : "after",
		    worst_cpu, cycles);
}
