// SPDX-License-Identifier: MIT
/* Traces the workload of selftest_workload.h, and holds the attribution against what it did. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "attrib/analysis.h"
#include "cli/check/check.h"
#include "cli/check/selftest_workload.h"
#include "live/device.h"
#include "record/names.h"
#include "record/rtit.h"
#include "util/host.h"
#include "util/map.h"
#include "util/text.h"
#include "util/util.h"

#define INITIAL_PID_NAMESPACE 0xeffffffcu /* its inode, fixed by the kernel */
#define MAX_UNATTRIBUTED      0.01
/* The scheduler's account may leave out interrupts, and ends before the exit does. */
#define TIME_TOLERANCE	0.05
#define TIME_SLACK_NS	NSEC_PER_MSEC
#define SHARE_TOLERANCE 0.05

/* What the trace says of one process. */
struct sighting {
	uint64_t time;
	char comm[PTWHO_COMM_BYTES + 1]; /* only from spans on its own page tables */
	uint32_t cpu;
	bool moved;
	/* Of its guest. */
	uint64_t first_time, second_time, other_time;
	uint64_t last_cr3;
	unsigned int rounds;
};

struct selftest {
	struct listener listener;
	struct map sightings; /* by pid */
	uint64_t total, spans;
	uint64_t unknown[PTWHO_GAP_CAUSES];
	struct selftest_truth *truth;
	struct ptwho_counters counters;
	pid_t workload; /* 0 once it has ended */
	bool counts_cycles;
};

static void see_guest(struct sighting *vmm, const struct span *span)
{
	uint64_t cr3 = span->who->cr3, time = span->end - span->start;

	if (cr3 == GUEST_FIRST_CR3)
		vmm->first_time += time;
	else if (cr3 == GUEST_SECOND_CR3)
		vmm->second_time += time;
	else
		vmm->other_time += time;
	vmm->rounds += cr3 == GUEST_SECOND_CR3 && vmm->last_cr3 == GUEST_FIRST_CR3;
	vmm->last_cr3 = cr3;
}

static int see_span(struct listener *listener, const struct span *span)
{
	struct selftest *test = container_of(listener, struct selftest, listener);
	const struct identity *who = span->who;
	uint64_t time = span->end - span->start;
	struct sighting *seen;

	test->total += time;
	test->spans++;
	if (who->where == WHERE_UNKNOWN) {
		test->unknown[who->cause] += time;
		return 0;
	}
	seen = map_get(&test->sightings, who->where == WHERE_GUEST ? &who->vm_pid : &who->pid);
	if (!seen)
		return -ENOMEM;
	if (who->where == WHERE_GUEST) {
		see_guest(seen, span);
		return 0;
	}
	seen->time += time;
	if (!(who->flags & IDENTITY_LAZY)) {
		seen->moved |= seen->comm[0] && seen->cpu != span->cpu;
		seen->cpu = span->cpu;
		memcpy(seen->comm, who->comm, sizeof(seen->comm));
	}
	return 0;
}

/* It forks before the rings are mapped, or each of its processes would copy and undo that. */
static int prepare_workload(struct selftest *test)
{
	signal(SIGCHLD, SIG_DFL); /* if inherited as ignored, there would be no one to wait for */
	test->workload = fork();
	if (test->workload < 0)
		return -errno;
	if (!test->workload) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		raise(SIGSTOP);
		_exit(-selftest_run_workload(test->truth));
	}
	return waitpid(test->workload, NULL, WUNTRACED) < 0 ? -errno : 0;
}

static int follow_workload(struct selftest *test, struct live *live, struct record_sink *sink)
{
	struct pollfd device = { .fd = live_fd(live), .events = POLLIN };
	int status = 0;

	kill(test->workload, SIGCONT);
	while (!waitpid(test->workload, &status, WNOHANG)) {
		int err;

		poll(&device, 1, LIVE_PERIOD_MS);
		err = live_drain(live, sink);
		if (err)
			return err;
	}
	test->workload = 0;
	if (status)
		return WIFEXITED(status) ? -WEXITSTATUS(status) : -EINTR;
	return live_finish(live, sink);
}

static void learn_what_cpus_can_do(struct selftest *test, const struct device *device)
{
	struct ptwho_stream_info stream;

	test->truth->with_guest = host_has_module("kvm_intel");
	test->counts_cycles = true;
	for (unsigned int cpu = 0; cpu < device_info(device)->cpu_limit; cpu++) {
		if (device_stream_info(device, cpu, &stream))
			continue;
		test->truth->with_guest &= (stream.cpu_info.flags & PTWHO_CPU_PT_IN_VMX) != 0;
		test->counts_cycles &= (stream.rtit_ctl & RTIT_CYC_EN) != 0;
	}
}

static int trace_workload(struct selftest *test, struct live *live)
{
	struct analysis *analysis;
	int err = analysis_new(&analysis);

	if (err)
		return err;
	analysis_listen(analysis, &test->listener);
	learn_what_cpus_can_do(test, live_device(live));
	err = follow_workload(test, live, analysis_sink(analysis)) ?: analysis_finish(analysis);
	analysis_free(analysis);
	return err ?: device_counters(live_device(live), &test->counters);
}

static enum verdict passes_if(bool condition)
{
	return condition ? VERDICT_OK : VERDICT_FAILED;
}

/* Without cycle counts, times are spread evenly between ticks and prove little. */
static enum verdict judge_time(const struct selftest *test, bool close)
{
	return close || test->counts_cycles ? passes_if(close) : VERDICT_WARNING;
}

static struct sighting sighting_of(const struct selftest *test,
				   const struct selftest_process *process)
{
	const struct sighting *seen = map_find(&test->sightings, &process->pid);

	return seen ? *seen : (struct sighting){};
}

static bool is_named_and_placed(const struct selftest *test, const struct selftest_process *process)
{
	struct sighting seen = sighting_of(test, process);

	return !strcmp(seen.comm, process->name) && !seen.moved && (int)seen.cpu == process->cpu;
}

static void judge_stream(struct checklist *list, const struct selftest *test)
{
	const struct ptwho_counters *counters = &test->counters;
	uint64_t unknown = 0;
	int worst = 0;

	checklist_add(list, "trace", passes_if(counters->bytes && !counters->msr_faults),
		      "%s in %llu ticks (%llu late), %llu rejected MSR accesses",
		      format_size(counters->bytes).text, counters->ticks, counters->late_ticks,
		      counters->msr_faults);

	for (int cause = 0; cause < PTWHO_GAP_CAUSES; cause++) {
		unknown += test->unknown[cause];
		if (test->unknown[cause] > test->unknown[worst])
			worst = cause;
	}
	checklist_add(list, "coverage",
		      passes_if((double)unknown < MAX_UNATTRIBUTED * (double)test->total),
		      "%" PRIu64 " spans over %s; %s unattributed (chief cause: %s)", test->spans,
		      format_duration(test->total).text, format_duration(unknown).text,
		      gap_cause_name(worst));
}

static void judge_processes(struct checklist *list, const struct selftest *test)
{
	const struct selftest_truth *truth = test->truth;
	int right = 0, all = SELFTEST_WORKERS + SELFTEST_BRIEFS;

	for (int i = 0; i < SELFTEST_WORKERS; i++)
		right += is_named_and_placed(test, &truth->workers[i]);
	for (int i = 0; i < SELFTEST_BRIEFS; i++)
		right += is_named_and_placed(test, &truth->briefs[i]);
	checklist_add(list, "names", passes_if(right == all),
		      "%d of %d processes have the right name and CPU", right, all);

	for (int i = 0; i < SELFTEST_WORKERS; i++) {
		const struct selftest_process *worker = &truth->workers[i];
		uint64_t traced = sighting_of(test, worker).time;
		double error = fabs((double)traced - (double)worker->cpu_ns);
		double allowed = TIME_TOLERANCE * (double)worker->cpu_ns + TIME_SLACK_NS;

		checklist_add(list, "time", judge_time(test, error <= allowed),
			      "%s on CPU %d: %s by the trace, %s by the scheduler", worker->name,
			      worker->cpu, format_duration(traced).text,
			      format_duration(worker->cpu_ns).text);
	}
}

static void judge_guest(struct checklist *list, const struct selftest *test)
{
	struct sighting vmm = sighting_of(test, &test->truth->vmm);
	uint64_t time = vmm.first_time + vmm.second_time + vmm.other_time;
	double share = time ? (double)vmm.first_time / (double)time : 0;

	if (!test->truth->with_guest) {
		checklist_add(list, "guest", VERDICT_SKIPPED,
			      "needs kvm_intel, and a CPU that traces under VMX");
	} else if (test->truth->guest_error) {
		checklist_add(list, "guest", VERDICT_SKIPPED, "KVM did not run the test guest: %s",
			      strerror(-test->truth->guest_error));
	} else if (!host_has_ept()) {
		checklist_add(list, "guest", passes_if(time),
			      "%s under its VM; without EPT its address spaces cannot be told",
			      format_duration(time).text);
	} else {
		checklist_add(list, "guest",
			      passes_if(vmm.rounds == GUEST_ROUNDS && !vmm.other_time),
			      "%u of %d address-space switches seen under its VM, in %s",
			      vmm.rounds, GUEST_ROUNDS, format_duration(time).text);
		checklist_add(
			list, "guest-time",
			judge_time(test, fabs(share - GUEST_FIRST_SHARE) <= SHARE_TOLERANCE),
			"its first address space has %.1f%% of the time, and did %.0f%% of the work",
			100 * share, 100 * GUEST_FIRST_SHARE);
	}
}

/* Records carry the ids of the initial namespace, and the workload knows only its own. */
static bool has_own_pid_namespace(void)
{
	struct stat namespace;

	return !stat("/proc/self/ns/pid", &namespace) && namespace.st_ino != INITIAL_PID_NAMESPACE;
}

static void run_and_judge(struct checklist *list, struct selftest *test)
{
	struct live_config config = { .topics = SIDEBAND_ATTRIBUTION };
	struct live_failure failure;
	struct diagnosis diagnosis;
	struct live *live;
	int err = prepare_workload(test);

	if (err) {
		checklist_add(list, "selftest", VERDICT_FAILED, "cannot fork: %s", strerror(-err));
		return;
	}
	err = live_open(&config, &failure, &live);
	if (err) {
		diagnose_failure(&failure, err, &diagnosis);
		checklist_add_diagnosis(list, "selftest", VERDICT_FAILED, &diagnosis);
		return;
	}
	err = trace_workload(test, live);
	live_close(live);
	if (err) {
		checklist_add(list, "selftest", VERDICT_FAILED, "it did not run to its end: %s",
			      strerror(-err));
		return;
	}
	judge_stream(list, test);
	judge_processes(list, test);
	judge_guest(list, test);
}

void check_selftest(struct checklist *list)
{
	struct selftest test = {
		.listener.span = see_span,
		.sightings = MAP_OF(int32_t, struct sighting),
	};

	if (has_own_pid_namespace()) {
		checklist_add(list, "selftest", VERDICT_FAILED, "it cannot run in a PID namespace");
		checklist_advise(list, "run it on the host itself");
		return;
	}
	test.truth = mmap(NULL, sizeof(*test.truth), PROT_READ | PROT_WRITE,
			  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (test.truth == MAP_FAILED)
		cli_need(NULL);
	run_and_judge(list, &test);
	if (test.workload > 0 && !kill(test.workload, SIGKILL))
		waitpid(test.workload, NULL, 0);
	munmap(test.truth, sizeof(*test.truth));
	map_clear(&test.sightings);
}
