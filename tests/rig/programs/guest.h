/* SPDX-License-Identifier: MIT */
/*
 * What vmm and its guests agree on.
 *
 * A guest is a static ELF file. Each vCPU starts in guest_main() at CPL 0, with a stack, a GDT, no
 * IDT, interrupts off and the first address space loaded. Every address space maps all of memory
 * one to one. A 64-bit file runs in long mode and a 32-bit one under PAE paging.
 */
#ifndef RIG_GUEST_H
#define RIG_GUEST_H

#include <stdint.h>

#define GUEST_MAX_SPACES 64
#define GUEST_MAX_VCPUS	 16

/* Guest-physical addresses */
#define GUEST_CONFIG	  0x1000
#define GUEST_GDT	  0x2000
#define GUEST_PDPT	  0x3000
#define GUEST_DIRECTORY	  0x4000
#define GUEST_ROOTS	  0x20000 /* the CR3s: equal in every VM, and next to one another */
#define GUEST_STACKS	  0x80000
#define GUEST_STACK_BYTES 0x8000
#define GUEST_IMAGE	  0x100000
#define GUEST_MEMORY	  0x400000

#define GUEST_CODE_SELECTOR 0x08
#define GUEST_DATA_SELECTOR 0x10

/* I/O ports; each write is an exit to vmm. */
#define GUEST_PORT_IGNORED 0x500
#define GUEST_PORT_CONSOLE 0x501 /* a byte for vmm's standard output */
#define GUEST_PORT_DONE	   0x502 /* ends this vCPU; not zero means failure */

/* vmm's options of the same names */
struct guest_config {
	uint32_t rounds, slice_us, halt_us, io_exits, cpuid_exits, argument;
	uint32_t spaces;
	uint32_t cr3[GUEST_MAX_SPACES];
	uint32_t weight[GUEST_MAX_SPACES];
};

#ifdef __i386__
#define GUEST_ENTRY __attribute__((regparm(2)))
#else
#define GUEST_ENTRY
#endif

/* Must not return: end with guest_out(GUEST_PORT_DONE, 0). */
GUEST_ENTRY void guest_main(const struct guest_config *config, unsigned int vcpu);

static inline void guest_out(uint16_t port, uint8_t value)
{
	__asm__ volatile("outb %0, %1" : : "a"(value), "d"(port) : "memory");
}

static inline void guest_load_cr3(unsigned long cr3)
{
	__asm__ volatile("mov %0, %%cr3" : : "r"(cr3) : "memory");
}

#endif
