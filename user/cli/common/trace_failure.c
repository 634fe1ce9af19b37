// SPDX-License-Identifier: MIT
#include "cli/common/trace_failure.h"

#include <errno.h>
#include <stdio.h>

#include "cli/common/cli.h"
#include "util/host.h"
#include "util/text.h"

#define SEE_DMESG "see dmesg, and report it with the output of 'ptwho check --selftest'"

static printf_like(3) void set_cause(struct diagnosis *out, int status, const char *format, ...)
{
	va_list arguments;

	out->status = status;
	va_start(arguments, format);
	vsnprintf(out->cause, sizeof(out->cause), format, arguments);
	va_end(arguments);
}

static printf_like(2) void set_remedy(struct diagnosis *out, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(out->remedy, sizeof(out->remedy), format, arguments);
	va_end(arguments);
}

static void blame_hypervisor(const struct host_cpu *cpu, struct diagnosis *ret)
{
	set_cause(ret, EXIT_NO_PT,
		  "this is a virtual machine, and its hypervisor (%s) hides Intel PT",
		  cpu->hypervisor_name[0] ? cpu->hypervisor_name : "unnamed");
	set_remedy(ret, "run ptwho on the physical host, from where it sees every guest");
}

bool diagnose_cpu(struct diagnosis *ret)
{
	struct host_cpu cpu;

	host_probe_cpu(&cpu);
	if (cpu.pt)
		return false;
	if (cpu.intel && cpu.hypervisor) {
		blame_hypervisor(&cpu, ret);
		return true;
	}
	set_cause(ret, EXIT_NO_PT, "this CPU (%s) has no Intel PT", cpu.name);
	set_remedy(
		ret,
		"record on a physical Intel host, Broadwell or later; captures can be read anywhere");
	return true;
}

static void blame_lockdown(struct diagnosis *ret)
{
	set_cause(ret, EXIT_NO_PERMISSION,
		  "the kernel is locked down for confidentiality, which forbids tracing it");
	set_remedy(ret, "boot with lockdown=integrity instead");
}

static void blame_missing_device(struct diagnosis *ret)
{
	if (host_has_module("ptwho")) {
		set_cause(ret, EXIT_NO_MODULE, "the module is loaded, but %s is missing or stale",
			  PTWHO_DEVICE_PATH);
		set_remedy(ret, "mount devtmpfs on /dev, or give the container that device");
		return;
	}
	set_cause(ret, EXIT_NO_MODULE, "the ptwho module is not loaded");
	if (host_demands_signatures())
		set_remedy(
			ret,
			"this kernel takes only signed modules: sign it with a key enrolled by 'mokutil --import', then run 'modprobe ptwho'");
	else
		set_remedy(ret,
			   "run 'modprobe ptwho', or insmod the ptwho.ko that 'make kmod' builds");
}

void diagnose_device(int error, struct diagnosis *ret)
{
	if (error == -ENOENT || error == -ENODEV || error == -ENXIO) {
		blame_missing_device(ret);
	} else if (error == -EACCES || error == -EPERM) {
		set_cause(ret, EXIT_NO_PERMISSION, "no permission to open %s", PTWHO_DEVICE_PATH);
		set_remedy(ret, "run as root, since a trace shows what every user does");
	} else if (error == -EPROTO) {
		set_cause(ret, EXIT_NO_MODULE, "%s is not that of a module with ABI version %d",
			  PTWHO_DEVICE_PATH, PTWHO_ABI_VERSION);
		set_remedy(ret,
			   "run 'rmmod ptwho', and load the module that came with this program");
	} else {
		set_cause(ret, EXIT_FAILURE, "cannot open %s: %s", PTWHO_DEVICE_PATH,
			  strerror(-error));
		set_remedy(ret, SEE_DMESG);
	}
}

void diagnose_sideband(int error, struct diagnosis *ret)
{
	if (host_lockdown() == HOST_LOCKDOWN_CONFIDENTIALITY) {
		blame_lockdown(ret);
	} else if (!host_may_trace()) {
		set_cause(ret, EXIT_NO_PERMISSION, "no permission to load BPF programs");
		set_remedy(ret, "run as root, or with CAP_BPF and CAP_PERFMON");
	} else if (error == -EPERM) {
		set_cause(ret, EXIT_NO_PERMISSION,
			  "the kernel denies us BPF, despite our capabilities");
		set_remedy(
			ret,
			"run outside any user namespace or seccomp filter, or do without names with --no-sideband");
	} else if (error == -ENODATA) {
		set_cause(ret, EXIT_FAILURE, "the kernel has no BTF in /sys/kernel/btf");
		set_remedy(
			ret,
			"use one built with CONFIG_DEBUG_INFO_BTF, or do without names with --no-sideband");
	} else if (error == -EADDRNOTAVAIL) {
		set_cause(ret, EXIT_FAILURE, "the kernel does not tell where it maps memory");
		set_remedy(
			ret,
			"that takes CONFIG_KALLSYMS_ALL, CAP_SYSLOG and kernel.kptr_restrict below 2");
	} else if (error == -ENOMEM) {
		set_cause(ret, EXIT_FAILURE, "not enough memory for the sideband");
		set_remedy(ret, "use a smaller --sideband-size, or fewer --cpus");
	} else {
		set_cause(ret, EXIT_FAILURE, "cannot attach the BPF programs: %s",
			  strerror(-error));
		set_remedy(
			ret,
			"they need Linux 6.1 with ftrace enabled; --bpf-log shows more, and --no-sideband does without names");
	}
}

void diagnose_provider(const char *provider, int error, struct diagnosis *ret)
{
	if (error == -ENODATA) {
		set_cause(ret, EXIT_FAILURE, "there will be no names from %s, which has no BTF",
			  provider);
		set_remedy(ret, "use a kernel built with CONFIG_DEBUG_INFO_BTF_MODULES");
	} else {
		set_cause(ret, EXIT_FAILURE, "there will be no names from %s: %s", provider,
			  strerror(-error));
		set_remedy(ret, "its hooks need CAP_SYS_ADMIN, and --bpf-log shows more");
	}
}

static struct short_text name_cpu(const struct ptwho_refusal *refusal)
{
	struct short_text name = { "this CPU" };

	if (refusal->cpu >= 0)
		snprintf(name.text, sizeof(name.text), "CPU %d", refusal->cpu);
	return name;
}

static void blame_opener(int pid, struct diagnosis *ret)
{
	char path[32], comm[PTWHO_COMM_BYTES + 1];

	snprintf(path, sizeof(path), "/proc/%d/comm", pid);
	if (host_read_line(path, comm, sizeof(comm)))
		set_cause(ret, EXIT_BUSY, "PT is busy: another process is tracing through %s",
			  PTWHO_DEVICE_PATH);
	else
		set_cause(ret, EXIT_BUSY, "PT is busy: process %d (%s) is tracing through %s", pid,
			  comm, PTWHO_DEVICE_PATH);
	set_remedy(ret, "stop it and try again");
}

static bool blame_other_user(const struct ptwho_refusal *refusal, struct diagnosis *ret)
{
	switch (refusal->reason) {
	case PTWHO_REASON_BUSY_OPENER:
		blame_opener(refusal->pid, ret);
		return true;
	case PTWHO_REASON_BUSY_PERF:
		set_cause(ret, EXIT_BUSY, "PT is busy: a perf event holds PT, LBR or BTS on %s",
			  name_cpu(refusal).text);
		set_remedy(ret, "stop that perf, debugger or profiler and try again");
		return true;
	case PTWHO_REASON_BUSY_FOREIGN:
		set_cause(ret, EXIT_BUSY, "PT is busy: firmware or another driver is tracing on %s",
			  name_cpu(refusal).text);
		set_remedy(
			ret,
			"unload that driver, or turn processor trace off in the firmware's setup");
		return true;
	case PTWHO_REASON_PT_MODE:
		set_cause(
			ret, EXIT_BUSY,
			"PT is busy: with pt_mode=1, kvm_intel gives it to guests and hides them");
		set_remedy(ret, "load kvm_intel with pt_mode=0");
		return true;
	case PTWHO_REASON_VMX_ON:
		set_cause(
			ret, EXIT_BUSY,
			"%s cannot trace while VMX is on, and KVM has turned it on (a limit of Broadwell, lifted in Skylake)",
			name_cpu(refusal).text);
		set_remedy(
			ret,
			"guests cannot be traced here; to trace the host, stop every VM and run 'rmmod kvm_intel'");
		return true;
	default:
		return false;
	}
}

static bool blame_host(const struct ptwho_refusal *refusal, struct diagnosis *ret)
{
	struct host_cpu cpu;

	switch (refusal->reason) {
	case PTWHO_REASON_NO_PT:
		set_cause(ret, EXIT_NO_PT, "%s has no Intel PT, or none with ToPA output",
			  name_cpu(refusal).text);
		set_remedy(ret, "choose others with --cpus, or record on another host");
		return true;
	case PTWHO_REASON_HYPERVISOR:
		host_probe_cpu(&cpu);
		blame_hypervisor(&cpu, ret);
		return true;
	case PTWHO_REASON_NO_PMU:
		set_cause(
			ret, EXIT_NO_PT,
			"the kernel has not registered the intel_pt PMU, as when firmware was tracing at boot");
		set_remedy(
			ret,
			"look for 'PT' in dmesg, and turn processor trace off in the firmware's setup");
		return true;
	case PTWHO_REASON_LOCKDOWN:
		blame_lockdown(ret);
		return true;
	case PTWHO_REASON_SHUTDOWN:
		set_cause(ret, EXIT_BUSY, "the host is about to suspend or reboot");
		set_remedy(ret, "try again afterwards");
		return true;
	case PTWHO_REASON_NO_MEMORY:
		set_cause(ret, EXIT_FAILURE, "not enough memory for the trace rings");
		if (refusal->max)
			set_remedy(ret, "use a --ring-size of at most %s, or fewer --cpus",
				   format_size(refusal->max).text);
		else
			set_remedy(ret, "use a smaller --ring-size, or fewer --cpus");
		return true;
	case PTWHO_REASON_HARDWARE:
		set_cause(ret, EXIT_FAILURE, "%s rejects settings that its CPUID allows",
			  name_cpu(refusal).text);
		set_remedy(ret, SEE_DMESG);
		return true;
	default:
		return false;
	}
}

static void offer_values(const struct ptwho_refusal *refusal, struct diagnosis *ret)
{
	char list[128];
	size_t used = 0;

	for (unsigned int n = 0; n < 32; n++)
		if (refusal->legal >> n & 1)
			used += snprintf(list + used, sizeof(list) - used, "%s%u", used ? ", " : "",
					 n);

	if (used)
		set_remedy(ret, "it takes %s", list);
	else if (refusal->option == PTWHO_OPTION_RANGE_COUNT)
		set_remedy(ret, "it takes at most %llu ranges", refusal->max);
	else if (refusal->option == PTWHO_OPTION_RANGE)
		set_remedy(ret, "give canonical addresses, the lower one first");
	else if (refusal->option == PTWHO_OPTION_CR3_FILTER)
		set_remedy(ret, "give the physical address of a page table, without PCID or flags");
	else if (refusal->option == PTWHO_OPTION_TICK)
		set_remedy(ret, "it takes %s to %s", format_duration(refusal->min).text,
			   format_duration(refusal->max).text);
	else if (refusal->option == PTWHO_OPTION_RING_BYTES)
		set_remedy(ret, "it takes %s to %s", format_size(refusal->min).text,
			   format_size(refusal->max).text);
	else
		set_remedy(ret, "it takes %llu to %llu", refusal->min, refusal->max);
}

/* How the user spells what the module has refused: "--no-tnt", "--mode branches". */
static const char *trace_option_name(enum ptwho_option option)
{
	static const char *const names[] = {
		[PTWHO_OPTION_CPUS] = "--cpus",
		[PTWHO_OPTION_RING_BYTES] = "--ring-size",
		[PTWHO_OPTION_TICK] = "--tick",
		[PTWHO_OPTION_BRANCHES] = "--mode branches",
		[PTWHO_OPTION_USER_ONLY] = "--user-only",
		[PTWHO_OPTION_KERNEL_ONLY] = "--kernel-only",
		[PTWHO_OPTION_NO_CYC] = "--no-cyc",
		[PTWHO_OPTION_CYC_THRESHOLD] = "--cyc-threshold",
		[PTWHO_OPTION_MTC_PERIOD] = "--mtc-period",
		[PTWHO_OPTION_PSB_PERIOD] = "--psb-period",
		[PTWHO_OPTION_NO_RET_COMPRESSION] = "--no-ret-compression",
		[PTWHO_OPTION_NO_TNT] = "--no-tnt",
		[PTWHO_OPTION_PTWRITE] = "--ptwrite",
		[PTWHO_OPTION_FUP_ON_PTWRITE] = "--fup-on-ptwrite",
		[PTWHO_OPTION_POWER_EVENTS] = "--power-events",
		[PTWHO_OPTION_EVENT_TRACE] = "--event-trace",
		[PTWHO_OPTION_CR3_FILTER] = "--cr3",
		[PTWHO_OPTION_RANGE_COUNT] = "--range",
		[PTWHO_OPTION_RANGE] = "--range",
	};

	return option < ARRAY_SIZE(names) && names[option] ? names[option] : "a setting";
}

static void blame_conflict(const char *option, enum ptwho_option other, struct diagnosis *ret)
{
	const char *name = trace_option_name(other);

	if (other == PTWHO_OPTION_BRANCHES || other == PTWHO_OPTION_PTWRITE) {
		set_cause(ret, EXIT_USAGE, "%s needs %s", option, name);
		set_remedy(ret, "add that, or leave it out");
	} else {
		set_cause(ret, EXIT_USAGE, "%s cannot go with %s", option, name);
		set_remedy(ret, "leave one of them out");
	}
}

static bool blame_option(const struct ptwho_refusal *refusal, struct diagnosis *ret)
{
	const char *option = trace_option_name(refusal->option);

	switch (refusal->reason) {
	case PTWHO_REASON_CPU_OFFLINE:
		set_cause(ret, EXIT_FAILURE, "%s is offline or does not exist",
			  name_cpu(refusal).text);
		set_remedy(ret, "give --cpus only those in /sys/devices/system/cpu/online");
		return true;
	case PTWHO_REASON_UNSUPPORTED:
		set_cause(ret, EXIT_FAILURE, "%s does not offer %s", name_cpu(refusal).text,
			  option);
		set_remedy(ret, "leave it out, or see 'ptwho check' for what each CPU offers");
		return true;
	case PTWHO_REASON_BAD_VALUE:
		set_cause(ret, EXIT_USAGE, "%s does not allow this %s", name_cpu(refusal).text,
			  option);
		offer_values(refusal, ret);
		return true;
	case PTWHO_REASON_CONFLICT:
		blame_conflict(option, refusal->other, ret);
		return true;
	default:
		return false;
	}
}

void diagnose_refusal(const struct ptwho_refusal *refusal, int error, struct diagnosis *ret)
{
	if (blame_other_user(refusal, ret) || blame_host(refusal, ret) ||
	    blame_option(refusal, ret))
		return;
	set_cause(ret, EXIT_FAILURE, "the module cannot start the trace: %s", strerror(-error));
	set_remedy(ret, SEE_DMESG);
}

void diagnose_failure(const struct live_failure *failure, int error, struct diagnosis *ret)
{
	/* If the CPU has no PT, say only that: no other remedy would help. */
	if (diagnose_cpu(ret))
		return;
	if (failure->step == LIVE_OPEN_DEVICE)
		diagnose_device(error, ret);
	else if (failure->step == LIVE_OPEN_SIDEBAND)
		diagnose_sideband(error, ret);
	else
		diagnose_refusal(&failure->refusal, error, ret);
}

void warn_of_untraced_cpu(const struct ptwho_refusal *refusal)
{
	struct diagnosis diagnosis;

	diagnose_refusal(refusal, -EIO, &diagnosis);
	cli_warning("a CPU that came online is not traced: %s", diagnosis.cause);
}
