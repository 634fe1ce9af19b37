// SPDX-License-Identifier: MIT
#include "cli/check/selftest_guest.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <linux/kvm.h>

#define CODE_ADDRESS 0x1000
#define PDPT_ADDRESS 0x4000
#define PD_ADDRESS   0x5000
#define MEMORY_BYTES 0x6000
#define TSS_ADDRESS  0xfffbd000ul /* any three pages that are not memory */
#define LOOPS	     4000

#define MAX_CPUID_ENTRIES 256
#define LEAF1_ECX_PCID	  (1u << 17)

#define CR0_PE	     (1ull << 0)
#define CR0_PG	     (1ull << 31)
#define CR3_NO_FLUSH (1ull << 63) /* it faults unless PCIDs are on */
#define CR4_PAE	     (1ull << 5)
#define CR4_PCIDE    (1ull << 17)
#define EFER_LME     (1ull << 8)
#define EFER_LMA     (1ull << 10)
#define RFLAGS_FIXED (1ull << 1)
#define PAGE_TABLE   0x23 /* present, writable, accessed */
#define PAGE_2M	     0xe3 /* also dirty and large */

/* A PIP has room for bits 11:5 of CR3, and Skylake lets bit 11 through. So both use those bits. */
#define FIRST_PCID  0x801
#define SECOND_PCID 0x7e2

extern const char selftest_guest_code[], selftest_guest_exits[], selftest_guest_end[];

/*
 * First: EBX rounds of 3 * EDX loops under CR3 = RSI, and of EDX loops under CR3 = RDI. Each
 * multiplication waits for the last, so the speed hardly depends on the core's other thread.
 * Then, from selftest_guest_exits: ESI times CPUID, which always exits.
 */
__asm__(".pushsection .rodata\n"
	"selftest_guest_code:\n"
	"1:	mov %rsi, %cr3\n"
	"	lea (%rdx, %rdx, 2), %ecx\n"
	"	call 2f\n"
	"	mov %rdi, %cr3\n"
	"	mov %edx, %ecx\n"
	"	call 2f\n"
	"	dec %ebx\n"
	"	jnz 1b\n"
	"	hlt\n"
	"2:	.rept 16\n"
	"	imul %eax, %eax\n"
	"	.endr\n"
	"	dec %ecx\n"
	"	jnz 2b\n"
	"	ret\n"
	"selftest_guest_exits:\n"
	"3:	xor %eax, %eax\n"
	"	cpuid\n"
	"	dec %esi\n"
	"	jnz 3b\n"
	"	hlt\n"
	"selftest_guest_end:\n"
	".popsection\n");

static size_t offset_in_code(const char *label)
{
	return (uintptr_t)label - (uintptr_t)selftest_guest_code;
}

static int give_memory(int vm)
{
	char *memory = mmap(NULL, MEMORY_BYTES, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	struct kvm_userspace_memory_region region = {
		.memory_size = MEMORY_BYTES,
		.userspace_addr = (uintptr_t)memory,
	};

	if (memory == MAP_FAILED)
		return -errno;
	memcpy(memory + CODE_ADDRESS, selftest_guest_code, offset_in_code(selftest_guest_end));
	*(uint64_t *)(memory + GUEST_FIRST_CR3) = PDPT_ADDRESS | PAGE_TABLE;
	*(uint64_t *)(memory + GUEST_SECOND_CR3) = PDPT_ADDRESS | PAGE_TABLE;
	*(uint64_t *)(memory + PDPT_ADDRESS) = PD_ADDRESS | PAGE_TABLE;
	*(uint64_t *)(memory + PD_ADDRESS) = PAGE_2M;
	if (ioctl(vm, KVM_SET_TSS_ADDR, TSS_ADDRESS) ||
	    ioctl(vm, KVM_SET_USER_MEMORY_REGION, &region))
		return -errno;
	return 0;
}

/* KVM lets a guest turn on only what its CPUID lists. */
static int give_features(struct test_guest *guest, int kvm)
{
	struct kvm_cpuid2 *cpuid =
		calloc(1, sizeof(*cpuid) + MAX_CPUID_ENTRIES * sizeof(*cpuid->entries));
	int err = 0;

	if (!cpuid)
		return -ENOMEM;
	cpuid->nent = MAX_CPUID_ENTRIES;
	if (ioctl(kvm, KVM_GET_SUPPORTED_CPUID, cpuid) || ioctl(guest->vcpu, KVM_SET_CPUID2, cpuid))
		err = -errno;
	for (unsigned int i = 0; !err && i < cpuid->nent; i++)
		if (cpuid->entries[i].function == 1)
			guest->has_pcids = cpuid->entries[i].ecx & LEAF1_ECX_PCID;
	free(cpuid);
	return err;
}

static int enter_long_mode(const struct test_guest *guest)
{
	struct kvm_segment flat = { .limit = ~0u, .present = 1, .s = 1, .g = 1 };
	struct kvm_sregs special;

	if (ioctl(guest->vcpu, KVM_GET_SREGS, &special))
		return -errno;
	flat.selector = 16;
	flat.type = 3; /* data: writable, accessed */
	special.ds = special.es = special.fs = special.gs = special.ss = flat;
	flat.selector = 8;
	flat.type = 11; /* code: readable, accessed */
	flat.l = 1;
	special.cs = flat;
	special.cr0 = CR0_PE | CR0_PG;
	special.cr3 = GUEST_FIRST_CR3;
	special.cr4 = CR4_PAE | (guest->has_pcids ? CR4_PCIDE : 0);
	special.efer = EFER_LME | EFER_LMA;
	return ioctl(guest->vcpu, KVM_SET_SREGS, &special) ? -errno : 0;
}

int test_guest_create(struct test_guest *guest)
{
	int kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);
	int vm, err;

	if (kvm < 0)
		return -errno;
	vm = ioctl(kvm, KVM_CREATE_VM, 0);
	if (vm < 0)
		return -errno;
	err = give_memory(vm);
	if (err)
		return err;
	*guest = (struct test_guest){ .vcpu = ioctl(vm, KVM_CREATE_VCPU, 0) };
	if (guest->vcpu < 0)
		return -errno;
	guest->run = mmap(NULL, sizeof(*guest->run), PROT_READ, MAP_SHARED, guest->vcpu, 0);
	if (guest->run == MAP_FAILED)
		return -errno;
	err = give_features(guest, kvm);
	if (err)
		return err;
	return enter_long_mode(guest);
}

static int run_to_halt(const struct test_guest *guest, const char *label,
		       struct kvm_regs *registers)
{
	registers->rip = CODE_ADDRESS + offset_in_code(label);
	registers->rsp = CODE_ADDRESS;
	registers->rflags = RFLAGS_FIXED;
	if (ioctl(guest->vcpu, KVM_SET_REGS, registers))
		return -errno;
	while (ioctl(guest->vcpu, KVM_RUN, 0))
		if (errno != EINTR && errno != EAGAIN)
			return -errno;
	return guest->run->exit_reason == KVM_EXIT_HLT ? 0 : -EIO;
}

int test_guest_alternate(const struct test_guest *guest)
{
	struct kvm_regs registers = {
		.rbx = GUEST_ROUNDS,
		.rdx = LOOPS,
		.rsi = GUEST_FIRST_CR3,
		.rdi = GUEST_SECOND_CR3,
	};

	if (guest->has_pcids) {
		registers.rsi |= CR3_NO_FLUSH | FIRST_PCID;
		registers.rdi |= CR3_NO_FLUSH | SECOND_PCID;
	}
	return run_to_halt(guest, selftest_guest_code, &registers);
}

int test_guest_exit(const struct test_guest *guest, unsigned int count)
{
	struct kvm_regs registers = { .rsi = count };

	return run_to_halt(guest, selftest_guest_exits, &registers);
}
