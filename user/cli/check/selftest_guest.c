// SPDX-License-Identifier: MIT
/* A 32-bit guest of a few instructions. Its process ends with it, which frees everything. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <linux/kvm.h>

#include "cli/check/selftest_workload.h"

#define MEMORY_BYTES 0x4000
#define CODE_ADDRESS 0x1000
#define TSS_ADDRESS  0xfffbd000ul /* any three pages that are not memory */
#define LOOPS	     40000

#define CR0_PE	     (1ull << 0)
#define CR0_PG	     (1ull << 31)
#define CR4_PSE	     (1ull << 4)
#define RFLAGS_FIXED (1ull << 1)
#define PDE_FIRST_4M 0xe3 /* present, writable, accessed, dirty, large */

extern const char selftest_guest_code[], selftest_guest_end[];

/* EBX rounds of 3 * EDX loops under CR3 = ESI, and of EDX loops under CR3 = EDI. */
__asm__(".pushsection .rodata\n"
	".code32\n"
	"selftest_guest_code:\n"
	"1:	mov %esi, %cr3\n"
	"	lea (%edx, %edx, 2), %ecx\n"
	"	call 2f\n"
	"	mov %edi, %cr3\n"
	"	mov %edx, %ecx\n"
	"	call 2f\n"
	"	dec %ebx\n"
	"	jnz 1b\n"
	"	hlt\n"
	"2:	dec %ecx\n"
	"	jnz 2b\n"
	"	ret\n"
	"selftest_guest_end:\n"
	".code64\n"
	".popsection\n");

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
	memcpy(memory + CODE_ADDRESS, selftest_guest_code,
	       (uintptr_t)selftest_guest_end - (uintptr_t)selftest_guest_code);
	*(uint32_t *)(memory + GUEST_FIRST_CR3) = PDE_FIRST_4M;
	*(uint32_t *)(memory + GUEST_SECOND_CR3) = PDE_FIRST_4M;
	if (ioctl(vm, KVM_SET_TSS_ADDR, TSS_ADDRESS) ||
	    ioctl(vm, KVM_SET_USER_MEMORY_REGION, &region))
		return -errno;
	return 0;
}

static int set_registers(int vcpu)
{
	const struct kvm_regs registers = {
		.rip = CODE_ADDRESS,
		.rsp = CODE_ADDRESS,
		.rflags = RFLAGS_FIXED,
		.rbx = GUEST_ROUNDS,
		.rdx = LOOPS,
		.rsi = GUEST_FIRST_CR3,
		.rdi = GUEST_SECOND_CR3,
	};
	struct kvm_segment flat = { .limit = ~0u, .present = 1, .db = 1, .s = 1, .g = 1 };
	struct kvm_sregs special;

	if (ioctl(vcpu, KVM_GET_SREGS, &special))
		return -errno;
	flat.selector = 8;
	flat.type = 11; /* code: readable, accessed */
	special.cs = flat;
	flat.selector = 16;
	flat.type = 3; /* data: writable, accessed */
	special.ds = special.es = special.fs = special.gs = special.ss = flat;
	special.cr0 = CR0_PE | CR0_PG;
	special.cr3 = GUEST_FIRST_CR3;
	special.cr4 = CR4_PSE;
	if (ioctl(vcpu, KVM_SET_SREGS, &special) || ioctl(vcpu, KVM_SET_REGS, &registers))
		return -errno;
	return 0;
}

static int run_to_halt(int vcpu)
{
	const struct kvm_run *run = mmap(NULL, sizeof(*run), PROT_READ, MAP_SHARED, vcpu, 0);

	if (run == MAP_FAILED)
		return -errno;
	while (ioctl(vcpu, KVM_RUN, 0))
		if (errno != EINTR && errno != EAGAIN)
			return -errno;
	return run->exit_reason == KVM_EXIT_HLT ? 0 : -EIO;
}

int selftest_run_guest(void)
{
	int kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);
	int vm, vcpu, err;

	if (kvm < 0)
		return -errno;
	vm = ioctl(kvm, KVM_CREATE_VM, 0);
	if (vm < 0)
		return -errno;
	err = give_memory(vm);
	if (err)
		return err;
	vcpu = ioctl(vm, KVM_CREATE_VCPU, 0);
	if (vcpu < 0)
		return -errno;
	return set_registers(vcpu) ?: run_to_halt(vcpu);
}
