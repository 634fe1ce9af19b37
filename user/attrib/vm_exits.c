// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdio.h>

#include "attrib/owners.h"
#include "attrib/vm_exits.h"
#include "util/util.h"

struct last_exit {
	struct identity who;
	struct vm_exit exit; /* .time is 0 if it is not to be told again */
	uint32_t sequence;
};

/*
 * The basic exit reasons (SDM volume 3, appendix C), by the names that Linux has for them. The
 * build host's <asm/vmx.h> would lack the newer ones, although a capture may come from any host.
 */
static const char *const reason_names[] = {
	[0] = "EXCEPTION_NMI",
	[1] = "EXTERNAL_INTERRUPT",
	[2] = "TRIPLE_FAULT",
	[3] = "INIT_SIGNAL",
	[4] = "SIPI_SIGNAL",
	[6] = "OTHER_SMI",
	[7] = "INTERRUPT_WINDOW",
	[8] = "NMI_WINDOW",
	[9] = "TASK_SWITCH",
	[10] = "CPUID",
	[12] = "HLT",
	[13] = "INVD",
	[14] = "INVLPG",
	[15] = "RDPMC",
	[16] = "RDTSC",
	[18] = "VMCALL",
	[19] = "VMCLEAR",
	[20] = "VMLAUNCH",
	[21] = "VMPTRLD",
	[22] = "VMPTRST",
	[23] = "VMREAD",
	[24] = "VMRESUME",
	[25] = "VMWRITE",
	[26] = "VMOFF",
	[27] = "VMON",
	[28] = "CR_ACCESS",
	[29] = "DR_ACCESS",
	[30] = "IO_INSTRUCTION",
	[31] = "MSR_READ",
	[32] = "MSR_WRITE",
	[33] = "INVALID_STATE",
	[34] = "MSR_LOAD_FAIL",
	[36] = "MWAIT_INSTRUCTION",
	[37] = "MONITOR_TRAP_FLAG",
	[39] = "MONITOR_INSTRUCTION",
	[40] = "PAUSE_INSTRUCTION",
	[41] = "MCE_DURING_VMENTRY",
	[43] = "TPR_BELOW_THRESHOLD",
	[44] = "APIC_ACCESS",
	[45] = "EOI_INDUCED",
	[46] = "GDTR_IDTR",
	[47] = "LDTR_TR",
	[48] = "EPT_VIOLATION",
	[49] = "EPT_MISCONFIG",
	[50] = "INVEPT",
	[51] = "RDTSCP",
	[52] = "PREEMPTION_TIMER",
	[53] = "INVVPID",
	[54] = "WBINVD",
	[55] = "XSETBV",
	[56] = "APIC_WRITE",
	[57] = "RDRAND",
	[58] = "INVPCID",
	[59] = "VMFUNC",
	[60] = "ENCLS",
	[61] = "RDSEED",
	[62] = "PML_FULL",
	[63] = "XSAVES",
	[64] = "XRSTORS",
	[67] = "UMWAIT",
	[68] = "TPAUSE",
	[74] = "BUS_LOCK",
	[75] = "NOTIFY",
	[76] = "SEAMCALL",
	[77] = "TDCALL",
	[84] = "MSR_READ_IMM",
	[85] = "MSR_WRITE_IMM",
};

const char *vm_exit_label(uint16_t reason)
{
	return reason < ARRAY_SIZE(reason_names) ? reason_names[reason] : NULL;
}

struct short_text vm_exit_name(uint16_t reason)
{
	const char *label = vm_exit_label(reason);
	struct short_text out;

	if (label)
		snprintf(out.text, sizeof(out.text), "%s", label);
	else
		snprintf(out.text, sizeof(out.text), "0x%x", reason);
	return out;
}

static void find_cause(struct vm_exits *exits, const struct ptwho_record *record,
		       const struct ptwho_vm_exit *exit, struct identity *who)
{
	const struct owners *owners = analysis_owners(exits->analysis);
	const struct identity *cause = exit_cause(&exits->causes, record->cpu, exit->vm_id,
						  (int32_t)exit->vcpu, exit->entered);

	*who = cause ? *cause : NOBODY;
	if (cause)
		return;
	identify_exit(owners, NULL, record->tid, exit->vm_id, exit->vcpu, who);
	who->flags = exit->flags & PTWHO_VCPU_NESTED ? IDENTITY_NESTED : 0;
	who->host_cgroup = owners_cgroup_of_thread(owners, record->tid);
}

static int take_exit(struct vm_exits *exits, const struct ptwho_record *record,
		     const struct ptwho_vm_exit *news)
{
	struct last_exit *last = map_get(&exits->last_exits, &record->tid);
	uint64_t start = record->time, end = record->time;
	int err = 0;

	if (!last)
		return -ENOMEM;
	if (exits->resumed && last->exit.time && last->exit.time <= news->entered &&
	    last->sequence + 1 == news->sequence &&
	    is_in_vcpu(&last->who, news->vm_id, (int32_t)news->vcpu)) {
		last->exit.resumed = news->entered;
		err = exits->resumed(exits, &last->exit);
	}
	last->exit.time = 0;
	if (err || !analysis_clip(exits->analysis, record->cpu, &start, &end))
		return err;

	find_cause(exits, record, news, &last->who);
	last->sequence = news->sequence;
	last->exit = (struct vm_exit){ &last->who,  record->time,  0,		record->cpu,
				       record->tid, news->dropped, news->reason };
	return exits->exit ? exits->exit(exits, &last->exit) : 0;
}

static void forget_thread(struct vm_exits *exits, int32_t tid)
{
	struct last_exit *last = map_find(&exits->last_exits, &tid);

	if (last)
		map_remove(&exits->last_exits, last);
}

static int take_record(struct listener *listener, const struct ptwho_record *record,
		       const void *payload)
{
	struct vm_exits *exits = container_of(listener, struct vm_exits, listener);
	struct ptwho_vm_exit exit;

	if (record->type == PTWHO_RECORD_EXIT)
		forget_thread(exits, record->tid);
	if (record->type == PTWHO_RECORD_SIDEBAND_LOST)
		map_clear(&exits->last_exits);
	if (record->type != PTWHO_RECORD_VM_EXIT)
		return 0;
	record_read(&exit, sizeof(exit), record, payload);
	return take_exit(exits, record, &exit);
}

void vm_exits_init(struct vm_exits *exits, struct analysis *analysis)
{
	memset(exits, 0, sizeof(*exits));
	exit_causes_init(&exits->causes, analysis);
	exits->listener.record = take_record;
	exits->analysis = analysis;
	exits->last_exits = MAP_OF(int32_t, struct last_exit);
	analysis_listen(analysis, &exits->listener);
}

void vm_exits_done(struct vm_exits *exits)
{
	exit_causes_done(&exits->causes);
	map_clear(&exits->last_exits);
}
