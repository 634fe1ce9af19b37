// SPDX-License-Identifier: MIT
/*
 * vmm's default guest. In each round it gives every address space its share of work, switching CR3
 * with no exit, and then makes the exits that were asked for, from the last address space.
 */
#include "burn.h"
#include "guest.h"

#define MSR_APIC_BASE	  0x1b
#define MSR_EOI		  0x80b
#define MSR_SPURIOUS	  0x80f
#define MSR_TIMER	  0x832
#define MSR_TIMER_COUNT	  0x838
#define MSR_TIMER_DIVIDER 0x83e

#define APIC_BASE_X2APIC 0xfee00c00
#define APIC_ENABLED	 0x1ff
#define DIVIDE_BY_ONE	 0xb
#define TICKS_PER_US	 1000 /* KVM's APIC bus */
#define TIMER_VECTOR	 32
#define INTERRUPT_GATE	 0x8e00

static struct gate {
	uint16_t offset_low, selector, type, offset_high;
#ifdef __x86_64__
	uint64_t offset_top;
#endif
} idt[TIMER_VECTOR + 1];

static __attribute__((no_caller_saved_registers)) void write_msr(uint32_t msr, uint32_t value)
{
	__asm__ volatile("wrmsr" : : "c"(msr), "a"(value), "d"(0));
}

static __attribute__((interrupt)) void on_timer(void *frame)
{
	write_msr(MSR_EOI, 0);
}

static void set_up_timer(void)
{
	uintptr_t handler = (uintptr_t)on_timer;
	struct __attribute__((packed)) {
		uint16_t limit;
		struct gate *base;
	} table = { sizeof(idt) - 1, idt };

	idt[TIMER_VECTOR] = (struct gate){ .offset_low = handler,
					   .selector = GUEST_CODE_SELECTOR,
					   .type = INTERRUPT_GATE,
					   .offset_high = handler >> 16 };
	__asm__ volatile("lidt %0" : : "m"(table) : "memory");
	write_msr(MSR_APIC_BASE, APIC_BASE_X2APIC);
	write_msr(MSR_SPURIOUS, APIC_ENABLED);
	write_msr(MSR_TIMER_DIVIDER, DIVIDE_BY_ONE);
	write_msr(MSR_TIMER, TIMER_VECTOR);
}

static void halt(uint32_t microseconds)
{
	write_msr(MSR_TIMER_COUNT, microseconds * TICKS_PER_US);
	__asm__ volatile("sti; hlt; cli");
}

static void cpuid(void)
{
	uint32_t leaf = 0;

	__asm__ volatile("cpuid" : "+a"(leaf) : : "ebx", "ecx", "edx");
}

static __attribute__((noinline)) void run_round(const struct guest_config *config)
{
	for (uint32_t i = 0; i < config->spaces; i++) {
		guest_load_cr3(config->cr3[i]);
		burn((unsigned long)config->weight[i] * config->slice_us);
	}
	for (uint32_t i = 0; i < config->io_exits; i++)
		guest_out(GUEST_PORT_IGNORED, 0);
	for (uint32_t i = 0; i < config->cpuid_exits; i++)
		cpuid();
	if (config->halt_us)
		halt(config->halt_us);
}

GUEST_ENTRY void guest_main(const struct guest_config *config, unsigned int vcpu)
{
	if (config->halt_us)
		set_up_timer();
	for (uint32_t round = 0; !config->rounds || round < config->rounds; round++)
		run_round(config);
	guest_out(GUEST_PORT_DONE, 0);
}
