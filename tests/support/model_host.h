/* SPDX-License-Identifier: MIT */
/* Stands in for the simulator around the rig's PT model, and reads its output with libipt. */
#ifndef SUPPORT_MODEL_HOST_H
#define SUPPORT_MODEL_HOST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <intel-pt.h>

#include "rig/model/control.h"
#include "rig/model/model.h"
#include "rig/model/rtit.h"

/* Physical addresses. After host_boot() the table has one region, the buffer, and an END. */
#define HOST_TABLE	 0x1000
#define HOST_BUFFER	 0x100000
#define HOST_BUFFER_SIZE 0x100000
#define HOST_MEMORY_SIZE 0x200000

#define HOST_CR3	 0x5000
#define HOST_IP		 0xffffffff81000000
#define GUEST_TSC_OFFSET 0x1000000

#define CTL_CONTEXTS (CTL_TOPA | CTL_OS | CTL_USER)
#define CTL_BRANCHES (CTL_CONTEXTS | CTL_BRANCH_EN)

extern struct model_host {
	unsigned int cpu; /* the one that the functions below act on */
	struct ptm_cpu_state state;
	uint64_t tsc;
	unsigned int pmis;
	char failure[512]; /* the last one */
	char truth[8192];
	union {
		uint8_t memory[HOST_MEMORY_SIZE];
		uint64_t words[HOST_MEMORY_SIZE / 8];
	};
} host;

/* Two CPUs, in 64-bit kernel mode at HOST_IP. */
void host_boot(const char *profile);
uint64_t *host_table(void);

/* These must not fault. */
uint64_t host_rdmsr(uint32_t msr);
void host_wrmsr(uint32_t msr, uint64_t value);
void host_start(uint64_t ctl);
void host_stop(void);

struct ptm_regs host_cpuid(uint32_t eax, uint32_t ebx, uint32_t ecx, uint32_t edx);
void host_load_cr3(uint64_t cr3);
void host_far_branch(uint64_t to, uint8_t cpl);
void host_vm_entry(uint64_t vmcs, uint64_t cr3, uint64_t ip);
void host_vm_exit(uint32_t reason);

/* Stops the trace, and describes what the buffer holds for libipt. */
struct pt_config host_trace(void);
/* Stops the trace, and gives its packets as words, such as "psb pip:5000 psbend". No PADs. */
const char *host_packets(void);
/* The same from after the first PSBEND. */
const char *host_packets_after_psb(void);

void assert_contains(const char *text, const char *part);

#endif
