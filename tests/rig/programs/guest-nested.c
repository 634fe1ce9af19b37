// SPDX-License-Identifier: MIT
/*
 * A hypervisor, for one vCPU. In each round it works in the first address space, and then enters
 * an L2 guest that works in the last. L2's TSC is --argument ticks ahead of L1's.
 */
#include "burn.h"
#include "guest.h"

#define MSR_FEATURE_CONTROL 0x3a
#define MSR_VMX_BASIC	    0x480
#define MSR_VMX_PIN	    0x481
#define MSR_VMX_PROCESSOR   0x482
#define MSR_VMX_EXIT	    0x483
#define MSR_VMX_ENTRY	    0x484

#define VMX_LOCKED_ON	   0x5
#define CR0_PAGING	   0x80000031
#define CR4_PAE_VMXE	   0x2020
#define USE_TSC_OFFSETTING 0x8
#define LONG_MODE	   0x200 /* in the entry and the exit controls */
#define TASK_SELECTOR	   0x18
#define SEGMENT_UNUSABLE   0x10000
#define EXIT_VMCALL	   18

/* VMCS fields, from appendix B of the SDM. The segments are ES CS SS DS FS GS LDTR TR. */
#define GUEST_SELECTOR(segment) (0x0800 + 2 * (segment))
#define GUEST_LIMIT(segment)	(0x4800 + 2 * (segment))
#define GUEST_RIGHTS(segment)	(0x4814 + 2 * (segment))

enum {
	SEGMENT_CS = 1,
	SEGMENT_SS = 2,
	SEGMENT_TR = 7,
	HOST_CS = 0x0c02,
	HOST_SS = 0x0c04,
	HOST_TR = 0x0c0c,
	TSC_OFFSET = 0x2010,
	LINK_POINTER = 0x2800,
	PIN_CONTROLS = 0x4000,
	PROCESSOR_CONTROLS = 0x4002,
	EXIT_CONTROLS = 0x400c,
	ENTRY_CONTROLS = 0x4012,
	EXIT_REASON = 0x4402,
	GUEST_CR0 = 0x6800,
	GUEST_CR3 = 0x6802,
	GUEST_CR4 = 0x6804,
	GUEST_RSP = 0x681c,
	GUEST_RIP = 0x681e,
	GUEST_RFLAGS = 0x6820,
	HOST_CR0 = 0x6c00,
	HOST_CR3 = 0x6c02,
	HOST_CR4 = 0x6c04,
	HOST_RSP = 0x6c14,
	HOST_RIP = 0x6c16,
};

struct page {
	uint32_t words[1024];
} __attribute__((aligned(4096)));

static struct page vmxon_region, vmcs, l1_stack, l2_stack;
static const struct guest_config *settings;
static uint32_t rounds_done;

static uint32_t read_msr(uint32_t msr)
{
	uint32_t low;

	__asm__ volatile("rdmsr" : "=a"(low) : "c"(msr) : "edx");
	return low;
}

static void set(uint64_t field, uint64_t value)
{
	__asm__ volatile("vmwrite %1, %0" : : "r"(field), "r"(value) : "cc");
}

static uint64_t get(uint64_t field)
{
	uint64_t value;

	__asm__ volatile("vmread %1, %0" : "=r"(value) : "r"(field) : "cc");
	return value;
}

static void work(uint32_t space)
{
	burn((unsigned long)settings->weight[space] * settings->slice_us);
}

static void run_l2(void)
{
	work(settings->spaces - 1);
	__asm__ volatile("vmcall");
}

/* Neither side keeps its registers: each starts afresh on an empty stack. */
static void run_round(void)
{
	work(0);
	set(GUEST_RIP, (uintptr_t)run_l2);
	set(GUEST_RSP, (uintptr_t)(&l2_stack + 1) - 8);
	if (rounds_done)
		__asm__ volatile("vmresume" : : : "memory");
	else
		__asm__ volatile("vmlaunch" : : : "memory");
	guest_out(GUEST_PORT_DONE, 1);
}

static void on_exit_of_l2(void)
{
	if (get(EXIT_REASON) != EXIT_VMCALL)
		guest_out(GUEST_PORT_DONE, 2);
	if (++rounds_done == settings->rounds)
		guest_out(GUEST_PORT_DONE, 0);
	run_round();
}

static void enter_vmx_operation(void)
{
	const struct page *region = &vmxon_region, *current = &vmcs;

	vmxon_region.words[0] = vmcs.words[0] = read_msr(MSR_VMX_BASIC);
	__asm__ volatile("wrmsr" : : "c"(MSR_FEATURE_CONTROL), "a"(VMX_LOCKED_ON), "d"(0));
	__asm__ volatile("mov %0, %%cr4" : : "r"((uint64_t)CR4_PAE_VMXE));
	__asm__ volatile("vmxon %0; vmclear %1; vmptrld %1"
			 :
			 : "m"(region), "m"(current)
			 : "cc", "memory");
}

static void set_segment(int segment, uint16_t selector, uint32_t limit, uint32_t rights)
{
	set(GUEST_SELECTOR(segment), selector);
	set(GUEST_LIMIT(segment), limit);
	set(GUEST_RIGHTS(segment), rights);
}

static void describe_l2(void)
{
	for (int segment = 0; segment < SEGMENT_TR; segment++)
		set_segment(segment, 0, 0, SEGMENT_UNUSABLE);
	set_segment(SEGMENT_CS, GUEST_CODE_SELECTOR, UINT32_MAX, 0xa09b);
	set_segment(SEGMENT_SS, GUEST_DATA_SELECTOR, UINT32_MAX, 0xc093);
	set_segment(SEGMENT_TR, TASK_SELECTOR, 0x67, 0x8b);
	set(GUEST_CR0, CR0_PAGING);
	set(GUEST_CR3, settings->cr3[settings->spaces - 1]);
	set(GUEST_CR4, CR4_PAE_VMXE);
	set(GUEST_RFLAGS, 2);
	set(LINK_POINTER, UINT64_MAX);
	set(TSC_OFFSET, settings->argument);
}

static void describe_l1(void)
{
	set(PIN_CONTROLS, read_msr(MSR_VMX_PIN));
	set(PROCESSOR_CONTROLS, read_msr(MSR_VMX_PROCESSOR) | USE_TSC_OFFSETTING);
	set(EXIT_CONTROLS, read_msr(MSR_VMX_EXIT) | LONG_MODE);
	set(ENTRY_CONTROLS, read_msr(MSR_VMX_ENTRY) | LONG_MODE);
	set(HOST_CS, GUEST_CODE_SELECTOR);
	set(HOST_SS, GUEST_DATA_SELECTOR);
	set(HOST_TR, TASK_SELECTOR);
	set(HOST_CR0, CR0_PAGING);
	set(HOST_CR3, settings->cr3[0]);
	set(HOST_CR4, CR4_PAE_VMXE);
	set(HOST_RSP, (uintptr_t)(&l1_stack + 1) - 8);
	set(HOST_RIP, (uintptr_t)on_exit_of_l2);
}

GUEST_ENTRY void guest_main(const struct guest_config *config, unsigned int vcpu)
{
	settings = config;
	enter_vmx_operation();
	describe_l1();
	describe_l2();
	run_round();
}
