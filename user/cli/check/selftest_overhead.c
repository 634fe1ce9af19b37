// SPDX-License-Identifier: MIT
/*
 * The overhead line. On each CPU in turn, it times the loops with no trace, and then under one like
 * that of `ptwho record`. A trace of that CPU alone gives their bytes and the length of a tick.
 */
#include <stdio.h>

#include "cli/check/selftest_crew.h"
#include "cli/check/selftest_line.h"
#include "cli/check/selftest_loops.h"
#include "cli/check/selftest_solo.h"
#include "cli/check/selftest_workload.h"
#include "util/host.h"
#include "util/text.h"
#include "util/util.h"

/* Noise only ever adds time, so the fastest run counts. */
#define RUNS 5
/* A CPU may change its frequency between two timings, so one that seems slow is timed again. */
#define MAX_ATTEMPTS 3
/* Its regions hold a run's branches on Broadwell. */
#define SOLO_RING_BYTES (4ULL << 20)
/* The module accepts this period, and a tick that took as long would leave the CPU nothing. */
#define MAX_TICK_NS PTWHO_MIN_TICK_NS

/*
 * A context trace has nothing to say about arithmetic, so that loop's limit is room for noise. The
 * other two do nothing but what the hooks and the PIPs make dearer.
 */
static const struct {
	const char *name;
	double max_slowdown;
} loop_kinds[LOOP_KINDS] = {
	[LOOP_COMPUTE] = { "compute", 1.5 },
	[LOOP_SWITCH] = { "switch", 3 },
	[LOOP_EXIT] = { "VM exit", 3 },
};

struct loop_cost {
	double plain_ns, traced_ns;
	double bytes_per_second;
};

struct cpu_cost {
	struct loop_cost loops[LOOP_KINDS];
	uint64_t tick_ns;
	bool wanted;		     /* in the present attempt */
	double plain_ns[LOOP_KINDS]; /* of the present attempt */
};

/* It is shared with the child. */
struct overhead_test {
	const struct selftest_host *host;
	struct loops loops;
	struct cpu_cost cpus[]; /* in the order of host->cpus */
};

static double slowdown(const struct loop_cost *cost)
{
	return cost->traced_ns / cost->plain_ns;
}

/* LOOP_KINDS if none is too slow. */
static enum loop_kind find_slow_loop(const struct overhead_test *test, const struct cpu_cost *cpu)
{
	for (unsigned int kind = 0; kind < test->loops.kinds; kind++)
		if (slowdown(&cpu->loops[kind]) > loop_kinds[kind].max_slowdown)
			return kind;
	return LOOP_KINDS;
}

static int time_loops(const struct loops *loops, unsigned int cpu, double fastest[LOOP_KINDS])
{
	int err = loops_move(loops, cpu);

	for (int run = 0; run < RUNS && !err; run++) {
		for (unsigned int kind = 0; kind < loops->kinds && !err; kind++) {
			double ns = 0;

			err = loops_run(loops, kind, &ns);
			if (!run || ns < fastest[kind])
				fastest[kind] = ns;
		}
	}
	return err;
}

static int time_without_trace(struct overhead_test *test)
{
	int err = 0;

	for (unsigned int i = 0; i < test->host->cpu_count && !err; i++)
		if (test->cpus[i].wanted)
			err = time_loops(&test->loops, test->host->cpus[i], test->cpus[i].plain_ns);
	return err;
}

static int time_traced_cpu(struct overhead_test *test, struct live *live, unsigned int index)
{
	struct cpu_cost *cpu = &test->cpus[index];
	double traced_ns[LOOP_KINDS] = {};
	/* Hooks with no room for their records would be cheaper than they are in earnest. */
	int err = live_drain(live, &discarding_sink);

	if (err)
		return err;
	err = time_loops(&test->loops, test->host->cpus[index], traced_ns);
	if (err)
		return err;

	for (unsigned int kind = 0; kind < test->loops.kinds; kind++) {
		struct loop_cost *best = &cpu->loops[kind];

		if (!best->plain_ns || traced_ns[kind] / cpu->plain_ns[kind] < slowdown(best)) {
			best->plain_ns = cpu->plain_ns[kind];
			best->traced_ns = traced_ns[kind];
		}
	}
	return 0;
}

static int time_with_trace(struct overhead_test *test)
{
	struct live_config config = { .topics = SIDEBAND_ATTRIBUTION };
	struct live_failure failure;
	struct live *live;
	int err = live_open(&config, &failure, &live);

	if (err)
		return err;
	for (unsigned int i = 0; i < test->host->cpu_count && !err; i++)
		if (test->cpus[i].wanted)
			err = time_traced_cpu(test, live, i);
	live_close(live);
	return err;
}

static int compare_loops(struct overhead_test *test)
{
	for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
		bool any = false;
		int err;

		for (unsigned int i = 0; i < test->host->cpu_count; i++) {
			struct cpu_cost *cpu = &test->cpus[i];

			cpu->wanted = !attempt || find_slow_loop(test, cpu) != LOOP_KINDS;
			any |= cpu->wanted;
		}
		if (!any)
			break;
		err = time_without_trace(test);
		if (err)
			return err;
		err = time_with_trace(test);
		if (err)
			return err;
	}
	return 0;
}

/* PTWHO_FLUSH does what the timer does, so this is a tick with a system call for its interrupt. */
static int time_tick(struct device *device, uint64_t *ret_ns)
{
	*ret_ns = UINT64_MAX;
	for (int run = 0; run < RUNS; run++) {
		uint64_t start;
		int err;

		workload_compute(); /* so that the CPU has some trace to write out */
		start = host_now();
		err = device_flush(device);
		if (err)
			return err;
		*ret_ns = min_u64(*ret_ns, host_now() - start);
	}
	return 0;
}

/* Counts the bytes between the last two clock records. */
struct byte_counter {
	struct record_sink sink;
	uint64_t bytes, last_time;
	double per_second;
};

static int count_bytes(struct record_sink *sink, const struct ptwho_record *record,
		       const void *payload)
{
	struct byte_counter *counter = container_of(sink, struct byte_counter, sink);

	if (record->type == PTWHO_RECORD_TRACE)
		counter->bytes += record->size;
	if (record->type == PTWHO_RECORD_CLOCK && record->time > counter->last_time) {
		counter->per_second = (double)counter->bytes * NSEC_PER_SEC /
				      (double)(record->time - counter->last_time);
		counter->bytes = 0;
		counter->last_time = record->time;
	}
	return 0;
}

static int measure_solo(const struct loops *loops, struct device *device, unsigned int cpu,
			struct cpu_cost *cost)
{
	struct ptwho_config config = { .ring_bytes = SOLO_RING_BYTES };
	struct byte_counter counter = { .sink.put = count_bytes };
	int err = solo_start(device, cpu, &config);

	if (err)
		return err;
	err = time_tick(device, &cost->tick_ns);
	for (unsigned int kind = 0; kind < loops->kinds && !err; kind++) {
		double ns;

		err = device_flush(device);
		if (!err)
			err = loops_run(loops, kind, &ns);
		if (!err)
			err = solo_read(device, &counter.sink);
		cost->loops[kind].bytes_per_second = counter.per_second;
	}
	return err;
}

static int measure(void *argument, unsigned int member)
{
	struct overhead_test *test = argument;
	int err = loops_create(&test->loops, test->host->with_guest);

	if (!err)
		err = compare_loops(test);
	for (unsigned int i = 0; i < test->host->cpu_count && !err; i++) {
		unsigned int cpu = test->host->cpus[i];
		struct device *device = NULL;

		err = loops_move(&test->loops, cpu);
		if (!err)
			err = device_open(NULL, &device);
		if (!err)
			err = measure_solo(&test->loops, device, cpu, &test->cpus[i]);
		device_close(device);
	}
	return err;
}

/* Gives the mean of all CPUs, as in "switch 1.20 us +25.0% at 9.1 MiB/s, ". */
static int describe_loop(const struct overhead_test *test, enum loop_kind kind, char *text,
			 size_t size)
{
	unsigned int count = test->host->cpu_count;
	struct loop_cost mean = {};

	for (unsigned int i = 0; i < count; i++) {
		const struct loop_cost *cost = &test->cpus[i].loops[kind];

		mean.plain_ns += cost->plain_ns / count;
		mean.traced_ns += cost->traced_ns / count;
		mean.bytes_per_second += cost->bytes_per_second / count;
	}
	return snprintf(text, size, "%s %s %+.1f%% at %s/s, ", loop_kinds[kind].name,
			format_duration((uint64_t)mean.plain_ns).text, 100 * (slowdown(&mean) - 1),
			format_size((uint64_t)mean.bytes_per_second).text);
}

static void judge(const struct overhead_test *test, struct checklist *list)
{
	struct selftest_line line = { "overhead" };
	char loops[LOOP_KINDS * 128] = "";
	uint64_t tick_ns = 0;
	size_t used = 0;

	for (unsigned int i = 0; i < test->host->cpu_count; i++) {
		const struct cpu_cost *cpu = &test->cpus[i];
		enum loop_kind slow = find_slow_loop(test, cpu);

		if (slow != LOOP_KINDS)
			line_blame(&line, test->host->cpus[i], VERDICT_FAILED,
				   "the %s loop takes %.1f times as long", loop_kinds[slow].name,
				   slowdown(&cpu->loops[slow]));
		else if (cpu->tick_ns > MAX_TICK_NS)
			line_blame(&line, test->host->cpus[i], VERDICT_FAILED, "a tick takes %s",
				   format_duration(cpu->tick_ns).text);
		tick_ns += cpu->tick_ns / test->host->cpu_count;
	}
	for (unsigned int kind = 0; kind < test->loops.kinds; kind++)
		used += describe_loop(test, kind, loops + used, sizeof(loops) - used);
	line_finish(&line, list, "%stick %s by PTWHO_FLUSH", loops, format_duration(tick_ns).text);
}

void selftest_overhead(struct checklist *list, const struct selftest_host *host)
{
	size_t size = sizeof(struct overhead_test) + host->cpu_count * sizeof(struct cpu_cost);
	struct overhead_test *test = crew_share(size);
	struct crew crew = { host, .job = measure, .argument = test };

	test->host = host;
	if (crew_run_alone(&crew, list, "overhead"))
		judge(test, list);
	crew_unshare(test, size);
}
