// SPDX-License-Identifier: MIT
/* Traces the workload of selftest_workload.h as `ptwho record` would, and has it judged. */
#include "cli/check/selftest_crew.h"
#include "cli/check/selftest_line.h"
#include "cli/check/selftest_owners.h"
#include "cli/check/selftest_skew.h"
#include "live/device.h"
#include "util/text.h"

struct attribution_test {
	const struct selftest_host *host;
	struct crew processes, guest;
	struct live *live;
	struct analysis *analysis;
	struct cycle_meter meter;
	struct owners_test owners;
	struct skew_test skew;
	struct ptwho_stream_info *streams; /* by CPU number; zeros if it was not traced */
};

static int drain(void *argument)
{
	struct attribution_test *test = argument;

	return live_drain(test->live, &test->meter.sink);
}

/* Sets @ret_crew to the one that ran last. */
static int follow_workload(struct attribution_test *test, const struct crew **ret_crew)
{
	int err;

	*ret_crew = &test->processes;
	err = crew_run(&test->processes, drain, test);
	if (err)
		return err;
	*ret_crew = &test->guest;
	err = crew_run(&test->guest, drain, test);
	if (err)
		return err;
	err = live_finish(test->live, &test->meter.sink);
	if (err)
		return err;

	for (unsigned int cpu = 0; cpu < test->host->cpu_limit; cpu++)
		if (device_stream_info(live_device(test->live), cpu, &test->streams[cpu]))
			test->streams[cpu] = (struct ptwho_stream_info){};
	return analysis_finish(test->analysis);
}

static bool trace_workload(struct attribution_test *test, struct checklist *list)
{
	struct live_config config = { .topics = SIDEBAND_ATTRIBUTION };
	struct live_failure failure;
	struct diagnosis diagnosis;
	const struct crew *crew;
	int err;

	/* They fork before the rings are mapped, or each of their processes would copy that. */
	err = crew_start(&test->processes);
	if (!err)
		err = crew_start(&test->guest);
	if (err) {
		checklist_add(list, "selftest", VERDICT_FAILED, "cannot fork: %s", strerror(-err));
		return false;
	}
	err = live_open(&config, &failure, &test->live);
	if (err) {
		diagnose_failure(&failure, err, &diagnosis);
		checklist_add_diagnosis(list, "selftest", VERDICT_FAILED, &diagnosis);
		return false;
	}
	err = follow_workload(test, &crew);
	live_close(test->live);
	if (err)
		crew_report(crew, err, list, "selftest");
	return !err;
}

static void judge_trace(const struct attribution_test *test, struct checklist *list)
{
	struct selftest_line line = { "trace" };
	struct ptwho_counters sum = {};
	unsigned int traced = 0;

	for (unsigned int cpu = 0; cpu < test->host->cpu_limit; cpu++) {
		const struct ptwho_counters *counters = &test->streams[cpu].counters;

		if (!test->streams[cpu].ring_bytes)
			continue;
		if (counters->gaps_hw_error || counters->gaps_disabled || counters->msr_faults)
			line_blame(
				&line, cpu, VERDICT_FAILED,
				"hardware errors: %llu, turned off: %llu, rejected MSR accesses: %llu",
				counters->gaps_hw_error, counters->gaps_disabled,
				counters->msr_faults);
		else if (!counters->bytes)
			line_blame(&line, cpu, VERDICT_FAILED, "it wrote nothing");
		traced++;
		sum.bytes += counters->bytes;
		sum.ticks += counters->ticks;
		sum.late_ticks += counters->late_ticks;
	}
	line_finish(&line, list, "%s in %llu ticks (%llu late); the workload ran on %u of %u CPUs",
		    format_size(sum.bytes).text, sum.ticks, sum.late_ticks, test->host->cpu_count,
		    traced);
}

bool selftest_attribution(struct checklist *list, const struct selftest_host *host)
{
	size_t size = sizeof(struct workload) + host->cpu_limit * sizeof(struct workload_cpu);
	struct workload *workload = crew_share(size);
	struct attribution_test test = {
		.host = host,
		.processes = { host, host->cpu_count, workload_run_processes, workload },
		.guest = { host, 1, workload_run_guest, workload },
		.streams = cli_need(calloc(host->cpu_limit, sizeof(*test.streams))),
	};
	bool ran;

	workload->host = host;
	if (analysis_new(&test.analysis))
		cli_need(NULL);
	cycle_meter_init(&test.meter, workload, analysis_sink(test.analysis));
	owners_test_init(&test.owners, workload);
	skew_test_init(&test.skew, workload);
	analysis_listen(test.analysis, &test.owners.listener);
	analysis_listen(test.analysis, &test.skew.listener);

	ran = trace_workload(&test, list);
	if (ran) {
		judge_trace(&test, list);
		owners_test_judge(&test.owners, test.streams, list);
		skew_test_judge(&test.skew, test.streams, &test.meter, list);
	}

	crew_done(&test.processes);
	crew_done(&test.guest);
	analysis_free(test.analysis);
	skew_test_done(&test.skew);
	owners_test_done(&test.owners);
	cycle_meter_done(&test.meter);
	free(test.streams);
	crew_unshare(workload, size);
	return ran;
}
