// SPDX-License-Identifier: MIT
/* The RTIT MSRs, with every cause of #GP (SDM 36.2.7), and what resets them. */
#include <inttypes.h>
#include <string.h>

#include "control.h"
#include "state.h"

#define MSR_MICROCODE_REVISION 0x8b
#define MSR_PLATFORM_INFO      0xce

/* Linux shuns the TSC-deadline timer under old microcode, and Bochs's other timer runs too fast. */
#define RECENT_MICROCODE 0x7f000000ULL

static bool is_rtit(uint32_t msr)
{
	return msr == MSR_OUTPUT_BASE || msr == MSR_OUTPUT_MASK_PTRS ||
	       (msr >= MSR_CTL && msr <= MSR_CR3_MATCH) || msr - MSR_ADDR0_A < 2 * MAX_RANGES;
}

/* The checks return the rule that was broken, or NULL. */
static const char *check_presence(const struct ptm_core *core, uint32_t msr)
{
	if (!core->outputs)
		return "this CPU has no PT";
	if (msr >= MSR_ADDR0_A + 2U * core->ranges)
		return "this CPU lacks that address range";
	return NULL;
}

static uint64_t legal_ctl_bits(const struct ptm_core *core)
{
	static const struct {
		uint64_t feature, bits;
	} optional[] = {
		{ HAS_CR3_FILTER, CTL_CR3_FILTER },
		{ HAS_PSB_CYC, CTL_CYC_EN | CTL_CYC_THRESH | CTL_PSB_FREQ },
		{ HAS_MTC, CTL_MTC_EN | CTL_MTC_FREQ },
		{ HAS_PTWRITE, CTL_PTW_EN | CTL_FUP_ON_PTW },
		{ HAS_POWER_EVENTS, CTL_PWR_EVT_EN },
		{ HAS_EVENT_TRACE, CTL_EVENT_EN },
		{ HAS_TNT_DISABLE, CTL_DIS_TNT },
	};
	uint64_t bits = CTL_TRACE_EN | CTL_OS | CTL_USER | CTL_TOPA | CTL_TSC_EN | CTL_DIS_RETC |
			CTL_BRANCH_EN;

	for (size_t i = 0; i < ARRAY_SIZE(optional); i++)
		if (core->features & optional[i].feature)
			bits |= optional[i].bits;
	for (unsigned int n = 0; n < core->ranges; n++)
		bits |= CTL_ADDR_CFG(n);
	return bits;
}

static bool listed(uint16_t bitmap, uint64_t encoding)
{
	return encoding == 0 || bitmap & BIT(encoding);
}

static const char *check_ctl(const struct ptm_cpu *cpu, uint64_t ctl)
{
	const struct ptm_core *core = ptm_core(cpu);
	struct ptm_cpu_state state;

	if (ctl & ~legal_ctl_bits(core))
		return "a reserved bit, or a feature that CPUID does not list";
	if (!listed(core->mtc_periods, FIELD(ctl, CTL_MTC_FREQ)))
		return "an MTCFreq that CPUID does not list";
	if (!listed(core->cyc_thresholds, FIELD(ctl, CTL_CYC_THRESH)))
		return "a CycThresh that CPUID does not list";
	if (!listed(core->psb_periods, FIELD(ctl, CTL_PSB_FREQ)))
		return "a PSBFreq that CPUID does not list";
	for (unsigned int n = 0; n < MAX_RANGES; n++)
		if (FIELD(ctl, CTL_ADDR_CFG(n)) > ADDR_CFG_STOP)
			return "a reserved ADDRn_CFG";
	if (!(ctl & CTL_TRACE_EN))
		return NULL;

	if (ptm_tracing(cpu) && ctl != cpu->rtit.ctl)
		return "a change that leaves TraceEn set";
	if (!(ctl & CTL_TOPA) && !(core->outputs & OUTPUT_SINGLE_RANGE))
		return "this CPU lacks single-range output";
	if (!(ctl & CTL_BRANCH_EN) && core->bdm106)
		return "BranchEn is clear (erratum BDM106)";
	ptm_host_state(cpu->id, &state);
	if (state.vmx && !core->traces_vmx)
		return "this CPU cannot trace after VMXON";
	return NULL;
}

static bool is_canonical(uint64_t address)
{
	return address >> 47 == 0 || address >> 47 == ~0ULL >> 47;
}

static const char *check_write(const struct ptm_cpu *cpu, uint32_t msr, uint64_t value)
{
	const struct ptm_core *core = ptm_core(cpu);
	const char *absent = check_presence(core, msr);
	uint64_t legal;

	if (absent)
		return absent;
	if (msr == MSR_CTL)
		return check_ctl(cpu, value);
	if (ptm_tracing(cpu))
		return "TraceEn is set";

	switch (msr) {
	case MSR_OUTPUT_BASE:
		legal = BITS(MAXPHYADDR - 1, 7);
		break;
	case MSR_OUTPUT_MASK_PTRS:
		return NULL;
	case MSR_STATUS:
		legal = BITS(2, 0) | STATUS_ERROR | STATUS_STOPPED;
		if (core->features & HAS_PSB_CYC)
			legal |= STATUS_BYTE_COUNT;
		break;
	case MSR_CR3_MATCH:
		legal = BITS(63, 5);
		break;
	default:
		return is_canonical(value) ? NULL : "the address is not canonical";
	}
	return value & ~legal ? "a reserved bit" : NULL;
}

static uint64_t current_status(const struct ptm_cpu *cpu)
{
	uint64_t status = cpu->rtit.status;

	if (ptm_core(cpu)->features & HAS_PSB_CYC)
		status |= (uint64_t)cpu->rtit.byte_count << 32 & STATUS_BYTE_COUNT;
	return status;
}

static uint64_t read_status(const struct ptm_cpu *cpu)
{
	if (!ptm_tracing(cpu))
		return current_status(cpu);
	return cpu->rtit.stale_status | (cpu->flow.filter_en ? STATUS_FILTER_EN : 0) |
	       (cpu->flow.context_en ? STATUS_CONTEXT_EN : 0) |
	       (ptm_trigger_en(cpu) ? STATUS_TRIGGER_EN : 0);
}

static uint64_t read_rtit(const struct ptm_cpu *cpu, uint32_t msr)
{
	const struct ptm_position *shown = ptm_tracing(cpu) ? &cpu->output.start : &cpu->output.at;

	switch (msr) {
	case MSR_OUTPUT_BASE:
		return shown->base;
	case MSR_OUTPUT_MASK_PTRS:
		return shown->ptrs | PTRS_ONES;
	case MSR_CTL:
		return cpu->rtit.ctl;
	case MSR_STATUS:
		return read_status(cpu);
	case MSR_CR3_MATCH:
		return cpu->rtit.cr3_match;
	default:
		return cpu->rtit.addr[msr - MSR_ADDR0_A];
	}
}

/*
 * As it loads, KVM reads every RTIT register, present or not, with interrupts on and ready for a
 * fault. Whether this read fits that pattern.
 */
static bool follow_kvm_probe(const struct ptm_cpu *cpu, uint32_t msr)
{
	uint32_t expected = ptm.last_probe == MSR_CR3_MATCH	   ? MSR_OUTPUT_BASE :
			    ptm.last_probe == MSR_OUTPUT_MASK_PTRS ? MSR_ADDR0_A :
								     ptm.last_probe + 1;
	struct ptm_cpu_state state;

	ptm_host_state(cpu->id, &state);
	if (!state.interrupts)
		return false;
	ptm.last_probe = msr == MSR_CTL || msr == expected ? msr : 0;
	return ptm.last_probe;
}

enum ptm_msr_result ptm_rdmsr(unsigned int id, uint32_t msr, uint64_t *value)
{
	struct ptm_cpu *cpu = &ptm.cpu[id];
	const char *broken;
	bool probe;

	if (msr == MSR_MICROCODE_REVISION) {
		*value = RECENT_MICROCODE << 32;
		return PTM_MSR_DONE;
	}
	if (msr == MSR_PLATFORM_INFO) {
		*value = (uint64_t)ptm_core(cpu)->non_turbo_ratio << 8;
		return PTM_MSR_DONE;
	}
	if (!is_rtit(msr))
		return ptm_pmu_read(cpu, msr, value) ? PTM_MSR_DONE : PTM_MSR_PASS;

	cpu->rtit_accesses++;
	broken = check_presence(ptm_core(cpu), msr);
	probe = follow_kvm_probe(cpu, msr);
	if (broken) {
		if (!probe)
			ptm_fail(cpu, "#GP on RDMSR %#x: %s", msr, broken);
		return PTM_MSR_FAULT;
	}
	*value = read_rtit(cpu, msr);
	return PTM_MSR_DONE;
}

void ptm_clear_trace_en(struct ptm_cpu *cpu, const char *cause)
{
	ptm_output_finish(cpu);
	cpu->rtit.ctl &= ~CTL_TRACE_EN;
	cpu->overflowing = false;
	ptm_update_wants(cpu);
	ptm_log(cpu, "off", " cause=%s", cause);
}

static void suffer_defects_at_stop(struct ptm_cpu *cpu)
{
	uint32_t period = cpu->defects[PTM_LATE_ERROR];

	if (period && ++cpu->stops % period == 0)
		ptm_output_halt(cpu, STATUS_ERROR);
	cpu->delay += cpu->defects[PTM_SLOW_STOP];
}

static enum ptm_msr_result write_ctl(struct ptm_cpu *cpu, uint64_t ctl)
{
	bool starts = ctl & ~cpu->rtit.ctl & CTL_TRACE_EN;
	bool stops = ~ctl & cpu->rtit.ctl & CTL_TRACE_EN;

	if (starts && cpu->pending_faults & BIT(PTM_FAULT_REFUSE)) {
		cpu->pending_faults &= ~BIT(PTM_FAULT_REFUSE);
		ptm_log_event(cpu, "refused");
		return PTM_MSR_FAULT;
	}
	if (stops) {
		ptm_flow_stop(cpu);
		suffer_defects_at_stop(cpu);
		ptm_clear_trace_en(cpu, "wrmsr");
	}
	cpu->rtit.ctl = ctl;
	if (starts) {
		ptm_log(cpu, "on", " ctl=%#" PRIx64, ctl);
		cpu->rtit.stale_status = current_status(cpu);
		ptm_output_start(cpu);
		ptm_flow_start(cpu);
		ptm_inject_pending(cpu);
	}
	return PTM_MSR_DONE;
}

enum ptm_msr_result ptm_wrmsr(unsigned int id, uint32_t msr, uint64_t value)
{
	struct ptm_cpu *cpu = &ptm.cpu[id];
	const char *broken;

	if (!is_rtit(msr))
		return ptm_pmu_write(cpu, msr, value) ? PTM_MSR_DONE : PTM_MSR_PASS;

	cpu->rtit_accesses++;
	broken = check_write(cpu, msr, value);
	if (broken) {
		ptm_fail(cpu, "#GP on WRMSR %#x of %#" PRIx64 ": %s", msr, value, broken);
		return PTM_MSR_FAULT;
	}

	switch (msr) {
	case MSR_CTL:
		return write_ctl(cpu, value);
	case MSR_OUTPUT_BASE:
		cpu->output.at.base = value;
		break;
	case MSR_OUTPUT_MASK_PTRS:
		cpu->output.at.ptrs = value;
		break;
	case MSR_STATUS:
		cpu->rtit.status = value & (STATUS_ERROR | STATUS_STOPPED);
		cpu->rtit.byte_count = FIELD(value, STATUS_BYTE_COUNT);
		break;
	case MSR_CR3_MATCH:
		cpu->rtit.cr3_match = value;
		break;
	default:
		cpu->rtit.addr[msr - MSR_ADDR0_A] = value;
		break;
	}
	return PTM_MSR_DONE;
}

void ptm_vmxon(unsigned int id)
{
	struct ptm_cpu *cpu = &ptm.cpu[id];

	cpu->seen.vmx = true;
	if (ptm_tracing(cpu) && !ptm_core(cpu)->traces_vmx) {
		ptm_flow_stop(cpu);
		ptm_clear_trace_en(cpu, "vmxon");
	}
}

/* INIT leaves the MSRs alone, so a trace that nobody stops runs on through kexec. */
void ptm_reset(unsigned int id, bool hard)
{
	static const struct ptm_cpu_state real_mode = { .vmcs = ~0ULL, .code_bits = 16 };
	struct ptm_cpu *cpu = &ptm.cpu[id];

	if (hard) {
		if (ptm_tracing(cpu))
			ptm_log(cpu, "off", " cause=reset");
		memset(&cpu->rtit, 0, sizeof(cpu->rtit));
		memset(&cpu->output, 0, sizeof(cpu->output));
		memset(cpu->pmu, 0, sizeof(cpu->pmu));
		cpu->overflowing = false;
	} else if (ptm_tracing(cpu)) {
		ptm_clock_wake(cpu);
		cpu->seen = real_mode;
		ptm_send_pip(cpu);
	}
	ptm_truth_owner(cpu, &real_mode);
}
