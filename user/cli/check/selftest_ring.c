// SPDX-License-Identifier: MIT
/*
 * The ring line. On each CPU in turn, a known pattern goes round the smallest ring. Then the reader
 * stalls until the CPU has run into STOP, and then the pattern goes round again.
 */
#include <inttypes.h>
#include <stdio.h>

#include "record/names.h"
#include "cli/check/selftest_crew.h"
#include "cli/check/selftest_line.h"
#include "cli/check/selftest_pattern.h"
#include "cli/check/selftest_solo.h"
#include "util/text.h"

#define RING_BYTES PTWHO_MIN_RING_BYTES
#define RING_JUMPS (RING_BYTES / PATTERN_JUMP_BYTES)
/* It crosses several regions, and fits in the ring with room to spare. */
#define BURST_JUMPS  (RING_JUMPS / 3)
#define STALL_BURSTS 6
/* An overflow inside the CPU, or other programs' branches, can spoil a burst. */
#define MAX_SPOILT_BURSTS 64

#define HAS_IP_FILTER	 (1u << 2) /* CPUID.(14H,0):EBX */
#define HAS_MANY_ENTRIES (1u << 1) /* CPUID.(14H,0):ECX */
#define RANGE_COUNT_MASK 7	   /* CPUID.(14H,1):EAX */

#define GAP(cause) (1u << (cause))

/* One CPU's, in memory that is shared with the child. */
struct ring_result {
	enum verdict verdict;
	char complaint[96];
	uint64_t jumps;
	bool single_entry;
};

struct ring_job {
	const struct selftest_host *host;
	struct ring_result *results; /* in the order of host->cpus */
};

struct ring_test {
	struct device *device;
	struct pattern pattern;
	struct ring_result *result;
	unsigned int lap_burst; /* the jumps that are sure to fit in one tick */
	bool filtered;		/* only the pattern is traced */
};

static printf_like(3) void complain(struct ring_test *test, enum verdict verdict,
				    const char *format, ...)
{
	va_list arguments;

	test->result->verdict = verdict;
	va_start(arguments, format);
	vsnprintf(test->result->complaint, sizeof(test->result->complaint), format, arguments);
	va_end(arguments);
}

/* Writes @bursts ticks into an empty ring, and only then reads them. */
static int write_and_read(struct ring_test *test, unsigned int bursts, unsigned int jumps)
{
	const struct pattern_findings *found = &test->pattern.found;
	uint64_t written = (uint64_t)bursts * jumps;
	uint32_t faults;
	int err;

	/* Without a filter, the check of the last burst has been traced too. */
	err = solo_read(test->device, &discarding_sink);
	pattern_reset(&test->pattern);
	for (unsigned int burst = 0; burst < bursts && !err; burst++) {
		if (burst)
			err = device_flush(test->device);
		pattern_write(&test->pattern, jumps);
	}
	if (!err)
		err = solo_read(test->device, &test->pattern.sink);
	if (err)
		return err;

	test->result->jumps += found->jumps;
	faults = found->gaps & ~(GAP(PTWHO_GAP_RING_FULL) | GAP(PTWHO_GAP_OVERFLOW));
	if (faults)
		complain(test, VERDICT_FAILED, "trace was lost to %s%s",
			 gap_cause_name(__builtin_ctz(faults)),
			 bursts > 1 ? " while the reader stalled" : "");
	else if (found->wrong)
		complain(test, VERDICT_FAILED, "wrong bytes were read%s",
			 bursts > 1 ? " after the reader stalled" : "");
	else if (!found->gaps && found->jumps != written)
		complain(test, VERDICT_FAILED,
			 "%" PRIu64 " of %" PRIu64 " jumps were read, and no loss was reported",
			 found->jumps, written);
	return 0;
}

/* Goes on until more than a ring's worth has been read without a loss. */
static int go_round(struct ring_test *test)
{
	const struct pattern_findings *found = &test->pattern.found;
	/* A single-entry CPU never follows END: the module moves it from region to region. */
	bool passed_end = test->result->single_entry;
	unsigned int spoilt = 0;
	uint64_t jumps = 0;

	while (jumps <= RING_JUMPS || !passed_end) {
		int err = write_and_read(test, 1, test->lap_burst);

		if (err || test->result->verdict)
			return err;
		if (!found->gaps) {
			jumps += found->jumps;
			passed_end |= found->passed_end;
		} else if (++spoilt > MAX_SPOILT_BURSTS) {
			complain(test, test->filtered ? VERDICT_FAILED : VERDICT_WARNING,
				 "trace was lost to %s again and again",
				 gap_cause_name(__builtin_ctz(found->gaps)));
			break;
		}
	}
	return 0;
}

static int stall(struct ring_test *test)
{
	int err = write_and_read(test, STALL_BURSTS, BURST_JUMPS);

	if (!err && !test->result->verdict && !test->pattern.found.was_stopped)
		complain(test, VERDICT_FAILED, "it did not stop when the ring was full");
	return err;
}

static int exercise(struct ring_test *test)
{
	int err = go_round(test);

	if (err || test->result->verdict)
		return err;
	err = stall(test);
	if (err || test->result->verdict)
		return err;
	return go_round(test);
}

static int start_and_exercise(struct ring_test *test, unsigned int cpu)
{
	struct ptwho_config config = {
		.flags = PTWHO_BRANCHES | PTWHO_USER_ONLY | PTWHO_NO_CYC,
		.ring_bytes = RING_BYTES,
	};
	struct ptwho_stream_info stream;
	struct ptwho_cpu_info info;
	int err = device_cpu_info(test->device, cpu, &info);

	if (err)
		return err;
	test->result->single_entry = !(info.leaf_14_0[2] & HAS_MANY_ENTRIES);
	test->filtered = info.leaf_14_0[1] & HAS_IP_FILTER && info.leaf_14_1[0] & RANGE_COUNT_MASK;
	if (test->filtered)
		config.ranges[config.range_count++] = pattern_range();
	err = solo_start(test->device, cpu, &config);
	if (err)
		return err;
	err = device_stream_info(test->device, cpu, &stream);
	if (err)
		return err;

	/* A single-entry CPU is sure of only half a region in a tick. */
	test->lap_burst = test->result->single_entry ?
				  stream.region_bytes / 4 / PATTERN_JUMP_BYTES :
				  BURST_JUMPS;
	err = pattern_init(&test->pattern, info.signature);
	if (err)
		return err;
	err = exercise(test);
	pattern_done(&test->pattern);
	return err;
}

static int test_every_cpu(void *argument, unsigned int member)
{
	const struct ring_job *job = argument;

	for (unsigned int i = 0; i < job->host->cpu_count; i++) {
		struct ring_test test = { .result = &job->results[i] };
		unsigned int cpu = job->host->cpus[i];
		int err = crew_pin(0, cpu);

		if (!err)
			err = device_open(NULL, &test.device);
		if (!err)
			err = start_and_exercise(&test, cpu);
		device_close(test.device);
		if (err)
			complain(&test, VERDICT_FAILED, "cannot trace it: %s", strerror(-err));
	}
	return 0;
}

static void judge(const struct ring_job *job, struct checklist *list)
{
	struct selftest_line line = { "ring" };
	bool single_entry = false;
	uint64_t jumps = 0;

	for (unsigned int i = 0; i < job->host->cpu_count; i++) {
		const struct ring_result *result = &job->results[i];

		if (result->verdict)
			line_blame(&line, job->host->cpus[i], result->verdict, "%s",
				   result->complaint);
		single_entry |= result->single_entry;
		jumps += result->jumps;
	}
	line_finish(&line, list, "%" PRIu64 " jumps checked in rings of %s, across %s and STOP",
		    jumps, format_size(RING_BYTES).text,
		    single_entry ? "single regions, the wrap" : "regions, END, the wrap");
}

void selftest_ring(struct checklist *list, const struct selftest_host *host)
{
	size_t size = host->cpu_count * sizeof(struct ring_result);
	struct ring_job job = { host, crew_share(size) };
	struct crew crew = { host, .job = test_every_cpu, .argument = &job };

	if (crew_run_alone(&crew, list, "ring"))
		judge(&job, list);
	crew_unshare(job.results, size);
}
