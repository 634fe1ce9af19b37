// SPDX-License-Identifier: MIT
#include "cli/common/trace_options.h"

#include <stdio.h>

#include "cli/common/guest_options.h"
#include "cli/common/introspect_option.h"
#include "cli/common/provider_options.h"
#include "cli/common/trace_failure.h"
#include "live/device.h"
#include "record/rtit.h"
#include "util/host.h"
#include "util/parse.h"
#include "util/util.h"

#define MAX_ENCODING 15 /* CycThresh, MTCFreq and PSBFreq have four bits each */

static void change_bits(__u32 *bits, __u32 which, bool on)
{
	*bits = on ? *bits | which : *bits & ~which;
}

static const char *set_flag(struct live_config *config, __u32 flag, const char *value)
{
	bool on;
	const char *expected = option_flag(&on, value);

	if (!expected)
		change_bits(&config->trace.flags, flag, on);
	return expected;
}

static const char *set_encoding(struct live_config *config, __u32 flag, __u32 *field,
				const char *value)
{
	uint64_t number;

	if (!parse_number(value, &number) || number > MAX_ENCODING)
		return "a number from 0 to 15";
	*field = number;
	config->trace.flags |= flag;
	return NULL;
}

#define FLAG_SETTER(name, flag)                                  \
	static const char *name(void *config, const char *value) \
	{                                                        \
		return set_flag(config, flag, value);            \
	}

#define ENCODING_SETTER(field, flag)                                            \
	static const char *set_##field(void *settings, const char *value)       \
	{                                                                       \
		struct live_config *config = settings;                          \
                                                                                \
		return set_encoding(config, flag, &config->trace.field, value); \
	}

FLAG_SETTER(set_overwrite, PTWHO_OVERWRITE)
FLAG_SETTER(set_user_only, PTWHO_USER_ONLY)
FLAG_SETTER(set_kernel_only, PTWHO_KERNEL_ONLY)
FLAG_SETTER(set_no_cyc, PTWHO_NO_CYC)
FLAG_SETTER(set_no_ret_compression, PTWHO_NO_RET_COMPRESSION)
FLAG_SETTER(set_no_tnt, PTWHO_NO_TNT)
FLAG_SETTER(set_ptwrite, PTWHO_PTWRITE)
FLAG_SETTER(set_fup_on_ptwrite, PTWHO_FUP_ON_PTWRITE)
FLAG_SETTER(set_power_events, PTWHO_POWER_EVENTS)
FLAG_SETTER(set_event_trace, PTWHO_EVENT_TRACE)
ENCODING_SETTER(cyc_threshold, PTWHO_CYC_THRESHOLD)
ENCODING_SETTER(mtc_period, PTWHO_MTC)
ENCODING_SETTER(psb_period, PTWHO_PSB_PERIOD)

static const char *set_mode(void *settings, const char *value)
{
	struct live_config *config = settings;
	bool branches = !strcasecmp(value, "branches");

	if (!branches && strcasecmp(value, "context") != 0)
		return "context or branches";
	change_bits(&config->trace.flags, PTWHO_BRANCHES, branches);
	if (branches)
		config->topics |= SIDEBAND_IMAGES;
	return NULL;
}

static const char *set_cpus(void *bitmap, const char *value)
{
	struct cpu_list list;
	const char *expected = option_cpus(&list, value);

	_Static_assert(sizeof(list.bits) == PTWHO_CPU_WORDS * sizeof(__u64), "one bitmap");
	if (!expected)
		memcpy(bitmap, list.bits, sizeof(list.bits));
	return expected;
}

static bool parse_power_of_two(const char *value, uint64_t min, uint64_t max, uint64_t *ret)
{
	uint64_t bytes;

	if (!parse_size(value, &bytes) || bytes < min || bytes > max || (bytes & (bytes - 1)))
		return false;
	*ret = bytes;
	return true;
}

static const char *set_ring_size(void *field, const char *value)
{
	uint64_t bytes;

	if (!parse_power_of_two(value, PTWHO_MIN_RING_BYTES, PTWHO_MAX_RING_BYTES, &bytes))
		return "a power of two from 64K to 1G";
	*(__u64 *)field = bytes;
	return NULL;
}

static const char *set_sideband_size(void *field, const char *value)
{
	if (!parse_power_of_two(value, SIDEBAND_MIN_BYTES, SIDEBAND_MAX_BYTES, field))
		return "a power of two from 4K to 256M";
	return NULL;
}

static const char *set_history(void *field, const char *value)
{
	uint64_t bytes;

	if (!parse_size(value, &bytes) || bytes < LIVE_MIN_HISTORY_BYTES)
		return "a size of 64K or more";
	*(uint64_t *)field = bytes;
	return NULL;
}

static const char *set_tick(void *field, const char *value)
{
	uint64_t ns;

	if (!parse_duration(value, &ns) || ns < PTWHO_MIN_TICK_NS || ns > PTWHO_MAX_TICK_NS)
		return "a duration from 100us to 1s";
	*(__u64 *)field = ns;
	return NULL;
}

static const char *set_cr3(void *settings, const char *value)
{
	struct ptwho_config *trace = settings;
	uint64_t cr3;

	if (!parse_number(value, &cr3))
		return "a physical address such as 0x1a2b000";
	trace->cr3 = cr3;
	trace->flags |= PTWHO_CR3_FILTER;
	return NULL;
}

static const char *add_range(void *settings, const char *value)
{
	struct ptwho_config *trace = settings;
	const char *dash = strchr(value, '-');
	uint64_t first, last;
	char start[32] = "";

	if (trace->range_count == PTWHO_MAX_RANGES)
		return "no more than 4 ranges";
	if (dash && (size_t)(dash - value) < sizeof(start))
		memcpy(start, value, dash - value);
	if (!dash || !parse_number(start, &first) || !parse_number(dash + 1, &last) || first > last)
		return "a first and a last address, such as 0x401000-0x401fff";
	trace->ranges[trace->range_count++] = (struct ptwho_range){ first, last };
	return NULL;
}

static const char *set_no_sideband(void *topics, const char *value)
{
	bool none;
	const char *expected = option_flag(&none, value);

	if (!expected)
		change_bits(topics, SIDEBAND_ATTRIBUTION, !none);
	return expected;
}

static __attribute__((format(printf, 1, 0))) void print_log(const char *format, va_list arguments)
{
	vfprintf(stderr, format, arguments);
}

static const char *set_bpf_log(void *settings, const char *value)
{
	struct sideband_observer *observer = settings;
	bool on;
	const char *expected = option_flag(&on, value);

	if (!expected)
		observer->log = on ? print_log : NULL;
	return expected;
}

#define AT(field) .offset = offsetof(struct live_config, field)

const struct option_spec trace_options[] = {
	{ "mode", "MODE", "context (the default) tells who ran; branches adds the control flow",
	  .set = set_mode },
	{ "cpus", "LIST", "Trace only these CPUs, such as 0-3,8", set_cpus, AT(trace.cpus) },
	{ "ring-size", "SIZE", "Each CPU's trace buffer: 64K to 1G (default 16M)", set_ring_size,
	  AT(trace.ring_bytes) },
	{ "tick", "TIME",
	  "How often each CPU publishes its trace (default 10ms, less for small rings)", set_tick,
	  AT(trace.tick_ns) },
	{ "overwrite", NULL, "Be a flight recorder: keep only the latest trace, in memory",
	  .set = set_overwrite },
	{ "history", "SIZE", "The sideband that a flight recorder keeps (default: as all rings)",
	  set_history, AT(history_bytes) },
	{ "user-only", NULL, "Leave out kernel mode", .set = set_user_only },
	{ "kernel-only", NULL, "Leave out user mode", .set = set_kernel_only },
	{ "no-cyc", NULL, "Leave out cycle counts", .set = set_no_cyc },
	{ "cyc-threshold", "N", "Count cycles only once 2^(N-1) have passed",
	  .set = set_cyc_threshold },
	{ "mtc-period", "N", "Add an MTC packet every 2^N crystal ticks", .set = set_mtc_period },
	{ "psb-period", "N", "Restate the context about every 2^(N+11) bytes (default 3)",
	  .set = set_psb_period },
	{ "no-ret-compression", NULL, "Give every return its target",
	  .set = set_no_ret_compression },
	{ "no-tnt", NULL, "Leave out conditional branches", .set = set_no_tnt },
	{ "ptwrite", NULL, "Record PTWRITE instructions", .set = set_ptwrite },
	{ "fup-on-ptwrite", NULL, "With --ptwrite, record their addresses too",
	  .set = set_fup_on_ptwrite },
	{ "power-events", NULL, "Record sleep states", .set = set_power_events },
	{ "event-trace", NULL, "Record interrupts, and the reasons for VM exits",
	  .set = set_event_trace },
	{ "range", "FIRST-LAST", "Record branches only at these addresses; may be repeated",
	  add_range, AT(trace) },
	{ "cr3", "ADDRESS", "Trace only the address space with this root", set_cr3, AT(trace) },
	{ "providers", "LIST", "Add image or task events; no-image, no-exits, no-kvm leave out",
	  option_providers, AT(topics) },
	{ "agent", "CHANNEL",
	  "Hear guests' agents at [VM=]connect:PATH, listen:PATH, vsock:PORT or libvirt; a PATH may be a pattern; may be repeated",
	  option_agent, AT(guests) },
	{ "introspect", "VM",
	  "Name a Linux guest's processes by reading its memory; a name, pattern or pid; may be repeated",
	  option_introspect, AT(introspect) },
	{ "guest-table", "VM=FILE", GUEST_TABLE_HELP, option_guest_table, AT(guests.tables) },
	{ "stacks", NULL, "Record the call stack at each process, image and scheduler event",
	  option_stacks, AT(topics) },
	{ "command-lines", NULL, "Record the arguments of each exec, which may hold secrets",
	  option_command_lines, AT(topics) },
	{ "sideband-size", "SIZE", "Each CPU's buffer for switches: 4K to 256M (default 2M)",
	  set_sideband_size, AT(sideband_bytes) },
	{ "no-sideband", NULL, "Do without BPF, and so without names", set_no_sideband,
	  AT(topics) },
	{ "bpf-log", NULL, "Show libbpf's warnings and the verifier's log", set_bpf_log,
	  AT(observer) },
	{},
};

static void tell_of_provider(const char *provider, int error)
{
	struct diagnosis diagnosis;

	if (!error) {
		cli_note("%s is now loaded, and its sideband is recorded", provider);
		return;
	}
	diagnose_provider(provider, error, &diagnosis);
	cli_warning("%s; %s", diagnosis.cause, diagnosis.remedy);
}

void trace_options_init(struct live_config *config)
{
	*config = (struct live_config){
		.topics = SIDEBAND_ATTRIBUTION,
		.observer.changed = tell_of_provider,
	};
}

static void warn_of_choices(const struct live_config *config)
{
	static const struct {
		__u32 flag;
		const char *warning;
	} choices[] = {
		{ PTWHO_USER_ONLY,
		  "with --user-only the CPU reports no address space, so the host is attributed by the scheduler alone, and guests not at all" },
		{ PTWHO_KERNEL_ONLY,
		  "with --kernel-only the CPU hides entries into a guest's user mode, so part of the time of VMs is not attributed" },
		{ PTWHO_CR3_FILTER,
		  "with --cr3 the CPU reports no other address space, so the host is attributed by the scheduler alone, and guests not at all" },
		{ PTWHO_NO_CYC,
		  "with --no-cyc switches are not dated, so their times will be estimates" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(choices); i++)
		if (config->trace.flags & choices[i].flag)
			cli_warning("%s", choices[i].warning);
	if (config->trace.cyc_threshold)
		cli_warning("with --cyc-threshold %u a switch can be dated up to %u cycles early",
			    config->trace.cyc_threshold, 1u << (config->trace.cyc_threshold - 1));
	if (!config->topics)
		cli_warning("with --no-sideband reports show addresses, not processes or VMs");
	if ((config->guests.channel_count || config->guests.tables.first) &&
	    !(config->topics & SIDEBAND_VCPUS))
		cli_warning("--agent and --guest-table have no effect without the sideband of KVM");
	if (config->introspect.count && !(config->topics & SIDEBAND_EXITS))
		cli_warning("--introspect has no effect without the sideband of VM exits");
	if (config->history_bytes && !(config->trace.flags & PTWHO_OVERWRITE))
		cli_warning("--history has no effect without --overwrite");
}

static void warn_of_host(const struct live_config *config, const struct device *device)
{
	const struct ptwho_info *info = device_info(device);
	bool forced_branches = false, no_guests = false, no_cyc = false;
	struct ptwho_stream_info stream;

	for (unsigned int cpu = 0; cpu < info->cpu_limit; cpu++) {
		if (device_stream_info(device, cpu, &stream))
			continue;
		forced_branches |= (stream.rtit_ctl & RTIT_BRANCH_EN) != 0;
		no_cyc |= !(stream.rtit_ctl & RTIT_CYC_EN);
		no_guests |= !(stream.cpu_info.flags & PTWHO_CPU_PT_IN_VMX);
	}
	if (forced_branches && !(config->trace.flags & PTWHO_BRANCHES))
		cli_warning(
			"this CPU cannot trace without branches (Broadwell's erratum BDM106), so the trace will be large");
	if (no_cyc && !(config->trace.flags & PTWHO_NO_CYC))
		cli_warning(
			"this CPU cannot count cycles, so the times of switches will be estimates; a shorter --tick narrows them");
	if (no_guests)
		cli_warning(
			"this CPU cannot trace while VMX is on, so starting a VM will leave a gap");
	if (config->topics & SIDEBAND_IMAGES && !host_may_open_mappings())
		cli_warning(
			"binaries that are in containers, or deleted, will have no build ids, since opening them takes CAP_SYS_PTRACE and CAP_SYS_ADMIN; run as root, or give the service the drop-in introspect.conf");
	if (info->flags & PTWHO_INFO_TSC_UNSTABLE)
		cli_warning(
			"the kernel has marked the TSC unstable, so times may not compare across CPUs");
}

static int explain(const struct live_failure *failure, int error)
{
	struct diagnosis diagnosis;

	if (failure->channel)
		return explain_channel_failure(failure->channel, error);
	diagnose_failure(failure, error, &diagnosis);
	cli_error("%s; %s", diagnosis.cause, diagnosis.remedy);
	return diagnosis.status;
}

int trace_obstacle(void)
{
	struct live_failure failure = { .step = LIVE_OPEN_DEVICE };
	struct device *device;
	int err = device_open(NULL, &device);

	if (err)
		return explain(&failure, err);
	device_close(device);
	return EXIT_SUCCESS;
}

int trace_start(struct live_config *config, struct live **ret)
{
	struct live_failure failure;
	struct live_config asked;
	int err;

	/* --no-sideband wins over the options that add a topic, in whichever order they came. */
	if (!(config->topics & SIDEBAND_PROCESSES))
		config->topics = 0;
	asked = *config;
	err = live_open(config, &failure, ret);
	if (err)
		return explain(&failure, err);
	warn_of_choices(&asked);
	warn_of_host(&asked, live_device(*ret));
	return EXIT_SUCCESS;
}
