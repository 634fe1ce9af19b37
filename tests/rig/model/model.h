/* SPDX-License-Identifier: MIT */
/*
 * A strict model of Intel PT, for a CPU simulator to embed. docs/rig-model.md describes it.
 *
 * The simulator compiles every .c file of this folder, calls the ptm_* hooks and defines the
 * ptm_host_* services. Unless its comment says otherwise, a hook is called once the event has taken
 * effect, so that ptm_host_state() describes the CPU after it. Every IP is a linear address.
 */
#ifndef PTM_MODEL_H
#define PTM_MODEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PTM_MAX_CPUS 16
/* The TSC's rate, which CPUID reports. It must be the simulator's too: Bochs's `ips`. */
#define PTM_TSC_HZ 200000000

/* Profiles. profiles.def has the table: each line gives a name and its Bochs CPU model. */

/* Resets the whole model. False if there is no such profile, or too many CPUs. */
bool ptm_init(const char *profile, unsigned int cpus);

/* All of the model's state, free of pointers: save and restore these bytes with a snapshot. */
void *ptm_snapshot(size_t *ret_size);

/* Once before the script starts (so after a restore): logs every CPU's context from here on. */
void ptm_truth_start(void);
/* Once before the simulator exits: ends each CPU's last span in the log. */
void ptm_truth_stop(void);

/* Services */

struct ptm_cpu_state {
	uint64_t ip;	   /* of the next instruction */
	uint64_t this_ip;  /* of the WRMSR or HLT whose hook is running */
	uint64_t cr3;	   /* the register as it is, PCID included */
	uint64_t vmcs;	   /* the current-VMCS pointer; all ones if there is none */
	uint8_t cpl;	   /* 0 to 3 */
	uint8_t code_bits; /* 16, 32 or 64 */
	bool pae;	   /* PAE paging outside long mode */
	bool vmx;	   /* between VMXON and VMXOFF */
	bool guest;	   /* in VMX non-root operation */
	bool interrupts;   /* RFLAGS.IF */
};

void ptm_host_state(unsigned int cpu, struct ptm_cpu_state *state);
/* What RDTSC would give in VMX root operation. */
uint64_t ptm_host_tsc(unsigned int cpu);
/* Applies the current VMCS's scale and offset to a host TSC. Called in non-root operation only. */
uint64_t ptm_host_guest_tsc(unsigned int cpu, uint64_t tsc);
/* Physical memory. No access crosses a 4 KiB page. False if the address is not RAM. */
bool ptm_host_read(uint64_t address, void *data, size_t size);
bool ptm_host_write(uint64_t address, const void *data, size_t size);
/* Delivers the local APIC's performance counter LVT entry unless it is masked, then masks it. */
void ptm_host_pmi(unsigned int cpu);
/* Appends a line, which has its newline, to the truth log. */
void ptm_host_truth(const char *line);
/* Software broke a rule. Show the message and fail the run; the simulation may go on. */
void ptm_host_fail(const char *message);

/* Hooks: registers */

struct ptm_regs {
	uint32_t eax, ebx, ecx, edx;
};

/*
 * CPUID, when it does not exit. `in` has all four registers as the instruction found them (a
 * private leaf is the model's control channel); `out` has the simulator's answer, to be edited.
 */
void ptm_cpuid(unsigned int cpu, const struct ptm_regs *in, struct ptm_regs *out);

enum ptm_msr_result {
	PTM_MSR_PASS, /* not the model's: the simulator goes on as usual */
	PTM_MSR_DONE,
	PTM_MSR_FAULT, /* raise #GP(0) */
};

/* RDMSR and WRMSR that do not exit, before the simulator's own handling. */
enum ptm_msr_result ptm_rdmsr(unsigned int cpu, uint32_t msr, uint64_t *value);
enum ptm_msr_result ptm_wrmsr(unsigned int cpu, uint32_t msr, uint64_t value);
/* Edits the simulator's value of IA32_VMX_MISC (0x485). */
uint64_t ptm_vmx_misc(uint64_t value);

/* Hooks: context. Call these always; they feed the truth log too. */

/* RESET (`hard`; also the wake from S3) or INIT. ptm_host_state() is not called. */
void ptm_reset(unsigned int cpu, bool hard);
/* MOV to CR3, or a task switch, with the new value. May come before or after the write. */
void ptm_cr3(unsigned int cpu, uint64_t cr3);
void ptm_vmxon(unsigned int cpu);
/* A VMPTRLD that succeeded. */
void ptm_vmptrld(unsigned int cpu);
/* Guest state is loaded, and no event has been injected yet. */
void ptm_vm_entry(unsigned int cpu);
/* Before a VM exit changes any state. `ip` is the guest RIP that it will save. */
void ptm_vm_exit_begin(unsigned int cpu, uint64_t ip, uint32_t reason, uint64_t qualification);
/* Host state is loaded. */
void ptm_vm_exit_end(unsigned int cpu);
/* HLT or MWAIT puts the CPU to sleep. The next hook of any kind wakes it. */
void ptm_halt(unsigned int cpu);

/*
 * An interrupt, NMI or exception was delivered, and the CPU is at its handler. `from` is the
 * return address. INT n, INT3 and INTO are instructions: they go to ptm_far_branch().
 */
void ptm_interrupt(unsigned int cpu, uint64_t from, uint8_t vector);

enum ptm_far {
	PTM_FAR_OTHER, /* far JMP, CALL and RET, INT n, SYSCALL, SYSRET, SYSENTER, SYSEXIT */
	PTM_FAR_IRET,
};

/* `from` is the instruction's address. */
void ptm_far_branch(unsigned int cpu, enum ptm_far kind, uint64_t from);

/* PTWRITE of 4 or 8 bytes at `ip`. False if this CPU lacks the instruction: raise #UD. */
bool ptm_ptwrite(unsigned int cpu, uint64_t ip, uint64_t value, unsigned int size);

/*
 * Returns the ticks that a slow CPU has lost since the last call, for the simulator to let pass.
 * Call it after ptm_wrmsr(), ptm_cr3(), ptm_vm_exit_end() and ptm_retired().
 */
uint32_t ptm_take_delay(unsigned int cpu);

/* Hooks: hot paths. Call each only while its bit is set in ptm_wants[cpu]. */

#define PTM_WANT_BRANCHES 1
#define PTM_WANT_RETIRED  2

/* Derived from the state; ptm_truth_start() rebuilds it after a restore. */
extern uint8_t ptm_wants[PTM_MAX_CPUS];

enum ptm_near {
	PTM_NOT_TAKEN,
	PTM_TAKEN,
	PTM_JUMP,
	PTM_JUMP_INDIRECT,
	PTM_CALL,
	PTM_CALL_INDIRECT,
	PTM_RETURN,
};

/*
 * PTM_WANT_BRANCHES: a near branch at `from`. `to` is where execution goes on, taken or not. For
 * calls, `next` is the return address.
 */
void ptm_near_branch(unsigned int cpu, enum ptm_near kind, uint64_t from, uint64_t to,
		     uint64_t next);

/*
 * PTM_WANT_RETIRED: the instruction at `ip` completed, after any other hook that it caused; `next`
 * is the one to follow. A REP instruction completes once.
 */
void ptm_retired(unsigned int cpu, uint64_t ip, uint64_t next);

#ifdef __cplusplus
}
#endif

#endif
