// SPDX-License-Identifier: MIT
/* Finds out what the selftest can use on this host, and runs its parts. */
#include "cli/check/selftest.h"

#include <errno.h>
#include <signal.h>
#include <sys/stat.h>

#include "cli/check/selftest_crew.h"
#include "live/device.h"
#include "util/host.h"

#define INITIAL_PID_NAMESPACE 0xeffffffcu /* its inode, fixed by the kernel */

/* Records carry the ids of the initial namespace, and the workload knows only its own. */
static bool has_own_pid_namespace(void)
{
	struct stat namespace;

	return !stat("/proc/self/ns/pid", &namespace) && namespace.st_ino != INITIAL_PID_NAMESPACE;
}

static int survey(struct selftest_host *host)
{
	struct affinity allowed;
	struct device *device;
	int err;

	if (sched_getaffinity(0, sizeof(allowed.set), allowed.set))
		return -errno;
	err = device_open(NULL, &device);
	if (err)
		return err;

	host->cpu_limit = device_info(device)->cpu_limit;
	host->with_guest = host_has_module("kvm_intel");
	for (unsigned int cpu = 0; cpu < host->cpu_limit; cpu++) {
		struct ptwho_cpu_info info;

		if (device_cpu_info(device, cpu, &info))
			continue;
		host->with_guest &= (info.flags & PTWHO_CPU_PT_IN_VMX) != 0;
		if (CPU_ISSET_S(cpu, sizeof(allowed.set), allowed.set))
			host->cpus[host->cpu_count++] = cpu;
	}
	device_close(device);
	return host->cpu_count ? 0 : -ENXIO;
}

void check_selftest(struct checklist *list)
{
	struct selftest_host host = {};
	int err;

	if (has_own_pid_namespace()) {
		checklist_add(list, "selftest", VERDICT_FAILED, "it cannot run in a PID namespace");
		checklist_advise(list, "run it on the host itself");
		return;
	}
	err = survey(&host);
	if (err) {
		checklist_add(list, "selftest", VERDICT_FAILED, "cannot list the CPUs: %s",
			      strerror(-err));
		return;
	}

	signal(SIGCHLD, SIG_DFL); /* if inherited as ignored, there would be no one to wait for */
	if (!selftest_attribution(list, &host))
		return;
	selftest_ring(list, &host);
	selftest_overhead(list, &host);
}
