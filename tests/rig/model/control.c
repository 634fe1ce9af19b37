// SPDX-License-Identifier: MIT
/* Requests from programs in the rig, and the faults that they can ask for. */
#include "control.h"
#include "state.h"

static bool take_fault(struct ptm_cpu *cpu, enum ptm_request fault)
{
	if (!ptm_trigger_en(cpu) || !(cpu->pending_faults & BIT(fault)))
		return false;
	cpu->pending_faults &= ~BIT(fault);
	ptm_clock_advance(cpu);
	return true;
}

void ptm_inject_pending(struct ptm_cpu *cpu)
{
	if (take_fault(cpu, PTM_FAULT_OVERFLOW)) {
		cpu->overflowing = true;
		cpu->overflow_end = cpu->clock.now + cpu->overflow_ticks;
		ptm_log_event(cpu, "overflow");
	}
	if (take_fault(cpu, PTM_FAULT_ERROR))
		ptm_output_halt(cpu, STATUS_ERROR);
	if (take_fault(cpu, PTM_FAULT_LOST))
		ptm_clear_trace_en(cpu, "fault");
}

uint32_t ptm_take_delay(unsigned int id)
{
	uint32_t ticks = ptm.cpu[id].delay;

	ptm.cpu[id].delay = 0;
	return ticks;
}

static bool carry_out(struct ptm_cpu *caller, const struct ptm_regs *in, struct ptm_regs *out)
{
	struct ptm_cpu *target = in->ebx < ptm.cpus ? &ptm.cpu[in->ebx] : NULL;

	switch (in->ecx) {
	case PTM_QUERY:
		if (!target)
			return false;
		out->ebx = ptm_tracing(target);
		out->ecx = target->rtit_accesses;
		return true;
	case PTM_MARK:
		ptm_log(caller, "mark", " value=%u", in->ebx);
		return true;
	case PTM_HYPERVISOR:
		ptm.hypervisor = in->ebx;
		return true;
	case PTM_COUNT_START:
		ptm_count_start(caller);
		return true;
	case PTM_COUNT_STOP:
		ptm_count_stop(caller);
		return true;
	case PTM_FAULT_OVERFLOW ... PTM_FAULT_REFUSE:
		if (!target)
			return false;
		if (in->ecx == PTM_FAULT_OVERFLOW)
			target->overflow_ticks = in->edx;
		target->pending_faults |= BIT(in->ecx);
		ptm_inject_pending(target);
		return true;
	case PTM_DEFECT ... PTM_DEFECT + PTM_DEFECTS - 1:
		if (!target)
			return false;
		target->defects[in->ecx - PTM_DEFECT] = in->edx;
		ptm_update_wants(target);
		return true;
	default:
		return false;
	}
}

void ptm_control(struct ptm_cpu *cpu, const struct ptm_regs *in, struct ptm_regs *out)
{
	*out = (struct ptm_regs){ 0 };
	if (carry_out(cpu, in, out))
		out->eax = PTM_CONTROL_DONE;
}
