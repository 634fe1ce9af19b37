// SPDX-License-Identifier: MIT
// Joins Bochs's CPUs to the PT model: the hooks of instrument.h, and the services of model.h.
#include "rig.h"

#include "cpu/apic.h"
#include "cpu/cpuid.h"
#include "cpu/msr.h"

static_assert(RIG_WANT_BRANCHES == PTM_WANT_BRANCHES && RIG_WANT_RETIRED == PTM_WANT_RETIRED);

static const Bit32u LVT_MASKED = 1 << 16;

// Where the interrupt that each CPU is delivering will return to.
static Bit64u interrupted_ip[PTM_MAX_CPUS];

static Bit64u linear_ip(BX_CPU_C *cpu, bx_address rip)
{
	return cpu->get_laddr(BX_SEG_REG_CS, rip);
}

static Bit64u this_ip(BX_CPU_C *cpu)
{
	return linear_ip(cpu, cpu->prev_rip);
}

static Bit64u next_ip(BX_CPU_C *cpu)
{
	return linear_ip(cpu, cpu->get_instruction_pointer());
}

// All CPUs share one clock, so the others lose this time too.
static void let_delay_pass(unsigned cpu)
{
	if (Bit32u ticks = ptm_take_delay(cpu))
		BX_TICKN(ticks);
}

// Services

void ptm_host_state(unsigned number, ptm_cpu_state *state)
{
	BX_CPU_C *cpu = BX_CPU(number);
	const bx_segment_reg_t &cs = cpu->sregs[BX_SEG_REG_CS];

	state->ip = next_ip(cpu);
	state->this_ip = this_ip(cpu);
	state->cr3 = cpu->cr3;
	state->vmcs = cpu->vmcsptr;
	state->cpl = cs.selector.rpl;
	state->code_bits = cpu->long64_mode() ? 64 : cs.cache.u.segment.d_b ? 32 : 16;
	state->pae = cpu->cr0.get_PG() && cpu->cr4.get_PAE() && !cpu->long_mode();
	state->vmx = cpu->in_vmx;
	state->guest = cpu->in_vmx_guest;
	state->interrupts = cpu->get_IF();
}

uint64_t ptm_host_tsc(unsigned cpu)
{
	return BX_CPU(cpu)->get_TSC();
}

uint64_t ptm_host_guest_tsc(unsigned number, uint64_t tsc)
{
	BX_CPU_C *cpu = BX_CPU(number);

	if (cpu->vmcs.vmexec_ctrls1.TSC_OFFSET() && cpu->vmcs.vmexec_ctrls2.TSC_SCALING())
		tsc = (unsigned __int128)tsc * cpu->vmcs.tsc_multiplier >> 48;
	return tsc + cpu->tsc_offset;
}

bool ptm_host_read(uint64_t address, void *data, size_t size)
{
	if (address >= BX_MEM(0)->get_memory_len())
		return false;
	BX_MEM(0)->dmaReadPhysicalPage(address, size, (Bit8u *)data);
	return true;
}

bool ptm_host_write(uint64_t address, const void *data, size_t size)
{
	if (address >= BX_MEM(0)->get_memory_len())
		return false;
	BX_MEM(0)->dmaWritePhysicalPage(address, size, (Bit8u *)data);
	return true;
}

void ptm_host_pmi(unsigned cpu)
{
	bx_local_apic_c *apic = BX_CPU(cpu)->lapic;
	Bit32u entry = apic->read_aligned(BX_LAPIC_LVT_PERFMON);

	if (entry & LVT_MASKED)
		return;
	apic->write_aligned(BX_LAPIC_LVT_PERFMON, entry | LVT_MASKED);
	apic->deliver(entry & 0xff, (entry >> 8) & 7, APIC_EDGE_TRIGGERED);
}

void ptm_host_truth(const char *line)
{
	static FILE *log = rig_open("truth.log", "w");

	fputs(line, log);
}

void ptm_host_fail(const char *message)
{
	rig_complain(message);
}

// Registers

void rig_cpu_created(unsigned cpu)
{
	const char *profile = rig_setting("RIG_PROFILE");

	if (cpu == 0 && !ptm_init(profile, BX_SMP_PROCESSORS))
		rig_die("the model has no %s with %u CPUs", profile, BX_SMP_PROCESSORS);
}

void rig_cpu_reset(unsigned cpu, unsigned type)
{
	ptm_reset(cpu, type == BX_RESET_HARDWARE);
}

void rig_cpuid(unsigned number, Bit32u leaf, Bit32u subleaf, cpuid_function_t *result)
{
	BX_CPU_C *cpu = BX_CPU(number);
	const ptm_regs in = { leaf, cpu->get_reg32(BX_32BIT_REG_EBX), subleaf,
			      cpu->get_reg32(BX_32BIT_REG_EDX) };
	ptm_regs out = { result->eax, result->ebx, result->ecx, result->edx };

	ptm_cpuid(number, &in, &out);
	*result = { out.eax, out.ebx, out.ecx, out.edx };
}

bool BX_CPU_C::rdmsr(Bit32u index, Bit64u *value)
{
	uint64_t answer = 0;
	ptm_msr_result result = ptm_rdmsr(BX_CPU_ID, index, &answer);

	if (result != PTM_MSR_PASS) {
		*value = answer;
		return result == PTM_MSR_DONE;
	}
	if (!stock_rdmsr(index, value))
		return false;
	if (index == BX_MSR_VMX_MISC)
		*value = ptm_vmx_misc(*value);
	return true;
}

bool BX_CPU_C::wrmsr(Bit32u index, Bit64u value)
{
	ptm_msr_result result = ptm_wrmsr(BX_CPU_ID, index, value);

	let_delay_pass(BX_CPU_ID);
	return result == PTM_MSR_PASS ? stock_wrmsr(index, value) : result == PTM_MSR_DONE;
}

void BX_CPU_C::PTWRITE_Ed(bxInstruction_c *i)
{
	Bit32u value = i->modC0() ? get_reg32(i->src()) :
				    read_virtual_dword(i->seg(), BX_CPU_RESOLVE_ADDR(i));

	if (!ptm_ptwrite(BX_CPU_ID, this_ip(this), value, sizeof(value)))
		exception(BX_UD_EXCEPTION, 0);
	BX_NEXT_INSTR(i);
}

void BX_CPU_C::PTWRITE_Eq(bxInstruction_c *i)
{
	Bit64u value = i->modC0() ? get_reg64(i->src()) :
				    read_virtual_qword(i->seg(), BX_CPU_RESOLVE_ADDR(i));

	if (!ptm_ptwrite(BX_CPU_ID, this_ip(this), value, sizeof(value)))
		exception(BX_UD_EXCEPTION, 0);
	BX_NEXT_INSTR(i);
}

// Context

void rig_paging_changed(unsigned cpu, unsigned what)
{
	if (what == BX_INSTR_MOV_CR3 || what == BX_INSTR_TASK_SWITCH)
		ptm_cr3(cpu, BX_CPU(cpu)->cr3);
	let_delay_pass(cpu);
}

void rig_halt(unsigned cpu)
{
	ptm_halt(cpu);
}

void rig_mwait(unsigned cpu, Bit32u)
{
	ptm_halt(cpu);
}

void rig_vmx_operation(unsigned cpu, bool on)
{
	if (on)
		ptm_vmxon(cpu);
}

void rig_vmptrld(unsigned cpu, Bit64u)
{
	ptm_vmptrld(cpu);
}

void rig_vm_entered(unsigned cpu)
{
	ptm_vm_entry(cpu);
}

// A failed VM entry ends in a VM exit too, but the guest never ran.
static bool entry_failed(Bit32u reason)
{
	reason &= 0xffff;
	return reason == VMX_VMEXIT_VMENTRY_FAILURE_GUEST_STATE ||
	       reason == VMX_VMEXIT_VMENTRY_FAILURE_MSR;
}

void rig_vm_exiting(unsigned number, Bit32u reason, Bit64u qualification)
{
	BX_CPU_C *cpu = BX_CPU(number);

	if (!entry_failed(reason))
		ptm_vm_exit_begin(number, IS_TRAP_LIKE_VMEXIT(reason) ? next_ip(cpu) : this_ip(cpu),
				  reason, qualification);
}

void rig_vm_exited(unsigned cpu, Bit32u reason)
{
	if (!entry_failed(reason))
		ptm_vm_exit_end(cpu);
	let_delay_pass(cpu);
}

// Control flow

void rig_interrupt_begin(unsigned cpu, unsigned, unsigned)
{
	interrupted_ip[cpu] = next_ip(BX_CPU(cpu));
}

void rig_interrupt_end(unsigned cpu, unsigned vector, unsigned type)
{
	// After an NMI, Bochs takes the handler's first instruction for the interrupted one.
	if (type == BX_NMI)
		BX_CPU(cpu)->prev_rip = BX_CPU(cpu)->get_instruction_pointer();
	// The other types are instructions, which Bochs goes on to report as far branches.
	if (type == BX_EXTERNAL_INTERRUPT || type == BX_NMI || type == BX_HARDWARE_EXCEPTION)
		ptm_interrupt(cpu, interrupted_ip[cpu], vector);
}

void rig_far_branch(unsigned cpu, unsigned what, bx_address from, bx_address)
{
	ptm_far_branch(cpu, what == BX_INSTR_IS_IRET ? PTM_FAR_IRET : PTM_FAR_OTHER, from);
}

void rig_conditional_branch(unsigned number, bool taken)
{
	BX_CPU_C *cpu = BX_CPU(number);

	ptm_near_branch(number, taken ? PTM_TAKEN : PTM_NOT_TAKEN, this_ip(cpu), next_ip(cpu), 0);
}

static ptm_near near_kind(unsigned what)
{
	switch (what) {
	case BX_INSTR_IS_JMP:
		return PTM_JUMP;
	case BX_INSTR_IS_JMP_INDIRECT:
		return PTM_JUMP_INDIRECT;
	case BX_INSTR_IS_CALL:
		return PTM_CALL;
	case BX_INSTR_IS_CALL_INDIRECT:
		return PTM_CALL_INDIRECT;
	default:
		return PTM_RETURN;
	}
}

void rig_near_branch(unsigned number, unsigned what, const bxInstruction_c *instruction)
{
	BX_CPU_C *cpu = BX_CPU(number);
	Bit64u from = this_ip(cpu);

	ptm_near_branch(number, near_kind(what), from, next_ip(cpu), from + instruction->ilen());
}

void rig_retired(unsigned number, const bxInstruction_c *instruction)
{
	BX_CPU_C *cpu = BX_CPU(number);

	// Bochs ends each trace with an instruction of no length, and leaves an interrupted REP
	// instruction at its own address.
	if (!instruction->ilen() || (instruction->repUsedL() && this_ip(cpu) == next_ip(cpu)))
		return;
	ptm_retired(number, this_ip(cpu), next_ip(cpu));
	let_delay_pass(number);
}
