// SPDX-License-Identifier: MIT
/* The prerequisites. Where it can, each check tries the thing itself. */
#include <errno.h>
#include <stdio.h>

#include "cli/check/check.h"
#include "live/device.h"
#include "util/host.h"
#include "util/util.h"

#define OLDEST_MAJOR 6
#define OLDEST_MINOR 1

/* CPUID.(14H,0):EBX, by the options that each bit allows. */
static const struct {
	unsigned int bit;
	const char *options;
} features[] = {
	{ 0, "--cr3" },		{ 1, "--cyc-threshold --psb-period" },
	{ 2, "--range" },	{ 3, "--mtc-period" },
	{ 4, "--ptwrite" },	{ 5, "--power-events" },
	{ 7, "--event-trace" }, { 8, "--no-tnt" },
};

#define HAS_CYC (1u << 1)

static bool check_cpu(struct checklist *list)
{
	struct diagnosis diagnosis;
	struct host_cpu cpu;

	if (diagnose_cpu(&diagnosis)) {
		checklist_add_diagnosis(list, "cpu", VERDICT_FAILED, &diagnosis);
		return false;
	}
	host_probe_cpu(&cpu);
	checklist_add(list, "cpu", VERDICT_OK, "%s has Intel PT%s", cpu.name,
		      cpu.hypervisor ? ", under a hypervisor" : "");
	return true;
}

static void check_kernel(struct checklist *list)
{
	bool recent = host_kernel_at_least(OLDEST_MAJOR, OLDEST_MINOR);
	struct ptwho_host host;

	host_describe(&host);
	checklist_add(list, "kernel", recent ? VERDICT_OK : VERDICT_WARNING, "Linux %.64s",
		      host.kernel);
	if (!recent)
		checklist_advise(
			list,
			"use Linux 6.1 or later; DKMS builds the module for no older kernel, not even one with backports such as RHEL 9's");
}

static void advise_signing(struct checklist *list)
{
	const char *certificate = host_dkms_certificate();
	char remedy[160];

	snprintf(remedy, sizeof(remedy), "%s; enrol its key with 'mokutil --import %s' and reboot",
		 certificate ?
			 "DKMS signs the module" :
			 "install the module with DKMS, which signs it and names its certificate",
		 certificate ?: "CERTIFICATE");
	checklist_advise(list, remedy);
}

static void check_lockdown(struct checklist *list)
{
	const char *boot = host_secure_boot() ? "Secure Boot is on" : "Secure Boot is off";
	struct ptwho_refusal refusal = { .reason = PTWHO_REASON_LOCKDOWN };
	enum host_lockdown lockdown = host_lockdown();
	struct diagnosis diagnosis;
	bool loaded = host_has_module("ptwho");

	if (lockdown == HOST_LOCKDOWN_CONFIDENTIALITY) {
		diagnose_refusal(&refusal, -EPERM, &diagnosis);
		checklist_add_diagnosis(list, "lockdown", VERDICT_FAILED, &diagnosis);
	} else if (host_demands_signatures()) {
		checklist_add(list, "lockdown", loaded ? VERDICT_OK : VERDICT_WARNING,
			      "%s, and %s: only signed modules load", boot,
			      lockdown ? "the kernel is locked down for integrity" :
					 "module.sig_enforce is set");
		if (!loaded)
			advise_signing(list);
	} else {
		checklist_add(list, "lockdown", VERDICT_OK, "%s, and unsigned modules load", boot);
	}
}

/* NULL if the device cannot be used. */
static struct device *check_module(struct checklist *list)
{
	struct diagnosis diagnosis;
	struct device *device = NULL;
	int err = device_open(NULL, &device);

	if (err)
		diagnose_device(err, &diagnosis);
	if (err && diagnosis.status != EXIT_NO_PERMISSION) {
		checklist_add_diagnosis(list, "module", VERDICT_FAILED, &diagnosis);
		checklist_add(list, "permission", VERDICT_SKIPPED, "needs the module");
		return NULL;
	}
	checklist_add(list, "module", VERDICT_OK, "ptwho is loaded");
	if (err)
		checklist_add_diagnosis(list, "permission", VERDICT_FAILED, &diagnosis);
	else
		checklist_add(list, "permission", VERDICT_OK, "%s opens", PTWHO_DEVICE_PATH);
	return err ? NULL : device;
}

static bool is_same_kind(const struct ptwho_cpu_info *a, const struct ptwho_cpu_info *b)
{
	return a->signature == b->signature &&
	       !memcmp(a->leaf_14_0, b->leaf_14_0, sizeof(a->leaf_14_0)) &&
	       !memcmp(a->leaf_14_1, b->leaf_14_1, sizeof(a->leaf_14_1));
}

static void describe_kind(struct checklist *list, const struct ptwho_cpu_info *cpu,
			  unsigned int count)
{
	char options[160] = "";
	size_t used = 0;

	for (size_t i = 0; i < ARRAY_SIZE(features); i++)
		if (cpu->leaf_14_0[1] >> features[i].bit & 1)
			used += snprintf(options + used, sizeof(options) - used, " %s",
					 features[i].options);
	checklist_add(list, "features", VERDICT_OK, "%u like CPU %u:%s", count, cpu->cpu,
		      used ? options : " no options");
	checklist_add(list, "cpuid", VERDICT_OK,
		      "CPU %u: signature %#x, 14H %#x %#x %#x %#x, 15H %u/%u, ratio %u", cpu->cpu,
		      cpu->signature, cpu->leaf_14_0[1], cpu->leaf_14_0[2], cpu->leaf_14_1[0],
		      cpu->leaf_14_1[1], cpu->leaf_15[1], cpu->leaf_15[0], cpu->nonturbo_ratio);

	if (cpu->flags & PTWHO_CPU_BRANCHES_ON) {
		checklist_add(list, "context-mode", VERDICT_WARNING,
			      "Broadwell cannot trace without branches (erratum BDM106)");
		checklist_advise(list,
				 "expect large captures, and record briefly or on few --cpus");
	}
	if (!(cpu->leaf_14_0[1] & HAS_CYC)) {
		checklist_add(list, "timing", VERDICT_WARNING,
			      "CPU %u cannot count cycles, so the times of switches are estimates",
			      cpu->cpu);
		checklist_advise(list, "a shorter --tick narrows them");
	}
}

/* One entry for each kind of core. Returns whether all of them can trace under VMX. */
static bool check_features(struct checklist *list, const struct device *device)
{
	unsigned int limit = device_info(device)->cpu_limit, kind_count = 0;
	struct {
		struct ptwho_cpu_info cpu;
		unsigned int count;
	} *kinds = cli_need(calloc(limit, sizeof(*kinds)));
	bool under_vmx = true;

	for (unsigned int cpu = 0; cpu < limit; cpu++) {
		struct ptwho_cpu_info info;
		unsigned int kind = 0;

		if (device_cpu_info(device, cpu, &info) || !(info.flags & PTWHO_CPU_PT))
			continue;
		while (kind < kind_count && !is_same_kind(&kinds[kind].cpu, &info))
			kind++;
		if (kind == kind_count)
			kinds[kind_count++].cpu = info;
		kinds[kind].count++;
		under_vmx &= (info.flags & PTWHO_CPU_PT_IN_VMX) != 0;
	}
	for (unsigned int kind = 0; kind < kind_count; kind++)
		describe_kind(list, &kinds[kind].cpu, kinds[kind].count);
	free(kinds);
	return under_vmx;
}

static void check_clock(struct checklist *list, const struct ptwho_info *info)
{
	bool unstable = info->flags & PTWHO_INFO_TSC_UNSTABLE;

	checklist_add(list, "tsc", unstable ? VERDICT_WARNING : VERDICT_OK, "%u kHz, %s",
		      info->tsc_khz, unstable ? "marked unstable by the kernel" : "stable");
	if (unstable)
		checklist_advise(list, "see dmesg for why; times may not compare across CPUs");
}

/* Only a claim shows whether perf holds PT. */
static void check_claim(struct checklist *list, struct device *device)
{
	struct ptwho_config config = { .ring_bytes = PTWHO_MIN_RING_BYTES };
	struct diagnosis diagnosis;
	int err = device_start(device, &config);

	if (err) {
		diagnose_refusal(&config.refusal, err, &diagnosis);
		checklist_add_diagnosis(list, "tracing", VERDICT_FAILED, &diagnosis);
		return;
	}
	(void)device_stop(device);
	checklist_add(list, "tracing", VERDICT_OK, "PT is free and starts on every CPU; PTI is %s",
		      device_info(device)->flags & PTWHO_INFO_PTI ? "on" : "off");
}

/* The observer's calls take no argument of ours. */
static int kvm_error;

static void note_kvm_error(const char *provider, int error)
{
	kvm_error = error;
}

static bool check_sideband(struct checklist *list, const struct device *device)
{
	struct sideband_config config = {
		.topics = SIDEBAND_ATTRIBUTION,
		.buffer_bytes = SIDEBAND_MIN_BYTES,
		.observer.changed = note_kvm_error,
	};
	struct diagnosis diagnosis;
	struct sideband *sideband;
	int err = host_has_btf("vmlinux") ? 0 : -ENODATA;

	if (!err && !host_may_trace())
		err = -EPERM;
	if (!err && !device) {
		checklist_add(list, "sideband", VERDICT_SKIPPED,
			      "the kernel has BTF; trying the hooks needs the module");
		return false;
	}
	if (!err) {
		config.page_offset_base = device_info(device)->page_offset_base;
		config.phys_base = device_info(device)->phys_base;
		err = sideband_open(&config, &sideband);
	}
	if (err) {
		diagnose_sideband(err, &diagnosis);
		checklist_add_diagnosis(list, "sideband", VERDICT_FAILED, &diagnosis);
		return false;
	}
	sideband_close(sideband);
	checklist_add(list, "sideband", VERDICT_OK, "the BPF programs attach");
	return true;
}

static void check_kvm(struct checklist *list, bool under_vmx, bool tried)
{
	struct diagnosis diagnosis;

	if (!under_vmx) {
		checklist_add(list, "kvm", VERDICT_WARNING,
			      "this CPU cannot trace while VMX is on, so it never sees a guest");
		checklist_advise(list, "that takes Skylake or later");
	} else if (!host_has_module("kvm_intel")) {
		checklist_add(list, "kvm", VERDICT_OK,
			      "kvm_intel is not loaded; a recording picks it up when it is");
	} else if (!tried) {
		checklist_add(list, "kvm", VERDICT_SKIPPED, "needs the sideband");
	} else if (kvm_error) {
		diagnose_provider("kvm_intel", kvm_error, &diagnosis);
		checklist_add_diagnosis(list, "kvm", VERDICT_WARNING, &diagnosis);
	} else if (!host_has_ept()) {
		checklist_add(list, "kvm", VERDICT_WARNING,
			      "without EPT the trace shows shadow page tables, not a guest's own");
		checklist_advise(list, "load kvm_intel with ept=1, or report by VM and vCPU only");
	} else {
		checklist_add(list, "kvm", VERDICT_OK, "guests are traced and named, with EPT");
	}
}

void check_prerequisites(struct checklist *list)
{
	bool has_pt = check_cpu(list), under_vmx = true;
	struct device *device;

	check_kernel(list);
	check_lockdown(list);
	device = check_module(list);
	if (device && has_pt) {
		under_vmx = check_features(list, device);
		check_clock(list, device_info(device));
		check_claim(list, device);
	} else {
		checklist_add(list, "tracing", VERDICT_SKIPPED,
			      "needs PT and access to the module");
	}
	check_kvm(list, under_vmx, check_sideband(list, device));
	device_close(device);
}
