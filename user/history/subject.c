// SPDX-License-Identifier: MIT
#include "history/subject.h"

#include "attrib/span.h"

const char *const subject_text_names[SUBJECT_TEXTS] = {
	"host", "what", "vm", "vm_id", "comm", "cgroup", "holder_vm", "holder_vm_id",
};

const char *const subject_number_names[SUBJECT_NUMBERS] = { "vcpu", "pid", "flags", "named_by" };

const char *const measure_names[MEASURES] = {
	[MEASURE_TIME] = "time",
	[MEASURE_GUEST_TIME] = "guest_time",
	[MEASURE_HOST_TIME] = "host_time",
	[MEASURE_VMM_TIME] = "vmm_time",
	[MEASURE_IDLE_TIME] = "idle_time",
	[MEASURE_UNATTRIBUTED] = "unattributed",
	[MEASURE_STEAL] = "steal",
	[MEASURE_THROTTLED] = "throttled",
	[MEASURE_SWITCHES] = "switches",
	[MEASURE_EXITS] = "exits",
	[MEASURE_STALLS] = "stalls",
	[MEASURE_STALL_TIME] = "stall_time",
	[MEASURE_WORST_STALL] = "worst_stall",
};

const char *const stall_figure_names[STALL_FIGURES] = {
	"date",	     "start",	  "time", "steal",    "throttled",   "blocked",
	"host_time", "held_time", "cpu",  "vcpu_tid", "exit_reason", "flags",
};

#define HAS(measure) (1u << MEASURE_##measure)

#define WAITS (HAS(STEAL) | HAS(THROTTLED) | HAS(EXITS))
#define OF_VCPUS                                                                              \
	(HAS(TIME) | HAS(HOST_TIME) | HAS(SWITCHES) | WAITS | HAS(STALLS) | HAS(STALL_TIME) | \
	 HAS(WORST_STALL))

const struct kind_info subject_kinds[SUBJECT_KINDS] = {
	[SUBJECT_HOST] = { "host", "hosts",
			   OF_VCPUS | HAS(GUEST_TIME) | HAS(IDLE_TIME) | HAS(UNATTRIBUTED) },
	[SUBJECT_VM] = { "vm", "vms", OF_VCPUS | HAS(VMM_TIME) },
	[SUBJECT_VCPU] = { "vcpu", "vcpus", OF_VCPUS },
	[SUBJECT_PROCESS] = { "process", "processes", HAS(TIME) | HAS(SWITCHES) },
	[SUBJECT_CGROUP] = { "cgroup", "cgroups", HAS(TIME) | HAS(GUEST_TIME) | WAITS },
	[SUBJECT_HOLDER] = { "holder", "holders", HAS(TIME) },
	[SUBJECT_LOSS] = { "loss", "losses", HAS(TIME) },
	[SUBJECT_STALL] = { "stall", "stalls" },
};

struct subject subject_of_kind(enum subject_kind kind)
{
	struct subject subject = { .kind = kind };

	for (int i = 0; i < SUBJECT_TEXTS; i++)
		subject.texts[i] = "";
	subject.vcpu = subject.pid = NO_ID;
	return subject;
}

void measures_add(struct measures *sum, const struct measures *more)
{
	for (int i = 0; i < MEASURES; i++)
		measure_add(sum, i, more->of[i]);
}
