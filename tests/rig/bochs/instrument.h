/* SPDX-License-Identifier: MIT */
/*
 * The calls from Bochs into the rig. Every file of Bochs includes this header, so a change here or
 * in bochs.patch rebuilds all of it. A change in any other file only links it again.
 */
#ifndef RIG_INSTRUMENT_H
#define RIG_INSTRUMENT_H

#include <stdint.h>

class bxInstruction_c;
struct cpuid_function_t;

/* scheduler.cc, snapshot.cc, hypercall.cc */
[[noreturn]] void rig_run();
void rig_register_ram(Bit8u *ram, Bit64u size);
bool rig_hypercall(unsigned cpu, cpuid_function_t *result);

/* pt.cc, which also defines BX_CPU_C's rdmsr(), wrmsr() and PTWRITE */
void rig_cpu_created(unsigned cpu);
void rig_cpu_reset(unsigned cpu, unsigned type);
void rig_cpuid(unsigned cpu, Bit32u leaf, Bit32u subleaf, cpuid_function_t *result);
void rig_halt(unsigned cpu);
void rig_mwait(unsigned cpu, Bit32u flags);
void rig_paging_changed(unsigned cpu, unsigned what);
void rig_interrupt_begin(unsigned cpu, unsigned vector, unsigned type);
void rig_interrupt_end(unsigned cpu, unsigned vector, unsigned type);
void rig_far_branch(unsigned cpu, unsigned what, bx_address from, bx_address to);
void rig_vmx_operation(unsigned cpu, bool on);
void rig_vmptrld(unsigned cpu, Bit64u vmcs);
void rig_vm_entered(unsigned cpu);
void rig_vm_exiting(unsigned cpu, Bit32u reason, Bit64u qualification);
void rig_vm_exited(unsigned cpu, Bit32u reason);

/* These are too frequent for a call each, so they are made only while the model asks for them. */
void rig_conditional_branch(unsigned cpu, bool taken);
void rig_near_branch(unsigned cpu, unsigned what, const bxInstruction_c *instruction);
void rig_retired(unsigned cpu, const bxInstruction_c *instruction);

extern "C" uint8_t ptm_wants[];
enum {
	RIG_WANT_BRANCHES = 1,
	RIG_WANT_RETIRED = 2
};
#define RIG_IF_WANTED(cpu, what, call) \
	(__builtin_expect(ptm_wants[cpu] & (what), 0) ? (call) : (void)0)

#define BX_INSTR_INITIALIZE(cpu)				 rig_cpu_created(cpu)
#define BX_INSTR_RESET(cpu, type)				 rig_cpu_reset(cpu, type)
#define BX_INSTR_HLT(cpu)					 rig_halt(cpu)
#define BX_INSTR_MWAIT(cpu, address, size, flags)		 rig_mwait(cpu, flags)
#define BX_INSTR_TLB_CNTRL(cpu, what, value)			 rig_paging_changed(cpu, what)
#define BX_INSTR_VMEXIT(cpu, reason, qualification)		 rig_vm_exiting(cpu, reason, qualification)
#define BX_INSTR_FAR_BRANCH(cpu, what, from_cs, from, to_cs, to) rig_far_branch(cpu, what, from, to)
#define BX_INSTR_UCNEAR_BRANCH(cpu, what, from, to) \
	RIG_IF_WANTED(cpu, RIG_WANT_BRANCHES, rig_near_branch(cpu, what, i))
#define BX_INSTR_CNEAR_BRANCH_TAKEN(cpu, from, to) \
	RIG_IF_WANTED(cpu, RIG_WANT_BRANCHES, rig_conditional_branch(cpu, true))
#define BX_INSTR_CNEAR_BRANCH_NOT_TAKEN(cpu, from) \
	RIG_IF_WANTED(cpu, RIG_WANT_BRANCHES, rig_conditional_branch(cpu, false))
#define BX_INSTR_AFTER_EXECUTION(cpu, i) RIG_IF_WANTED(cpu, RIG_WANT_RETIRED, rig_retired(cpu, i))

#define BX_INSTR_BEFORE_EXECUTION(...)
#define BX_INSTR_CACHE_CNTRL(...)
#define BX_INSTR_CLFLUSH(...)
#define BX_INSTR_DEBUG_CMD(...)
#define BX_INSTR_DEBUG_PROMPT(...)
#define BX_INSTR_EXCEPTION(...)
#define BX_INSTR_EXIT(...)
#define BX_INSTR_EXIT_ENV(...)
#define BX_INSTR_HWINTERRUPT(...)
#define BX_INSTR_INIT_ENV(...)
#define BX_INSTR_INP(...)
#define BX_INSTR_INP2(...)
#define BX_INSTR_LIN_ACCESS(...)
#define BX_INSTR_OPCODE(...)
#define BX_INSTR_OUTP(...)
#define BX_INSTR_PHY_ACCESS(...)
#define BX_INSTR_PREFETCH_HINT(...)
#define BX_INSTR_REPEAT_ITERATION(...)
#define BX_INSTR_WRMSR(...)

#endif
