// SPDX-License-Identifier: MIT
/* A vCPU: its first state, and its thread. */
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "../burn.h"
#include "vmm.h"

#define CR0_PAGING	0x80000031 /* PG, NE, ET, PE */
#define CR4_PAE		0x20
#define EFER_LONG_MODE	0x500 /* LMA, LME */
#define RFLAGS_RESERVED 0x2
#define TYPE_CODE	11
#define TYPE_DATA	3
#define MAX_LEAVES	256

/* KVM accepts long mode only once the vCPU's CPUID lists it. */
static void set_cpuid(const struct vcpu *vcpu)
{
	static struct kvm_cpuid2 *cpuid;

	if (!cpuid) {
		cpuid = calloc(1, sizeof(*cpuid) + MAX_LEAVES * sizeof(*cpuid->entries));
		if (!cpuid)
			err(EXIT_FAILURE, "calloc");
		cpuid->nent = MAX_LEAVES;
		kvm_ioctl(vcpu->vm->kvm, KVM_GET_SUPPORTED_CPUID, cpuid);
	}
	kvm_ioctl(vcpu->fd, KVM_SET_CPUID2, cpuid);
}

static void set_registers(const struct vcpu *vcpu)
{
	const struct vm *vm = vcpu->vm;
	const struct kvm_segment data = { .limit = UINT32_MAX,
					  .selector = GUEST_DATA_SELECTOR,
					  .type = TYPE_DATA,
					  .present = 1,
					  .db = 1,
					  .s = 1,
					  .g = 1 };
	/* The arguments of guest_main(), for both calling conventions, and its return address. */
	struct kvm_regs regs = { .rdi = GUEST_CONFIG,
				 .rsi = vcpu->index,
				 .rax = GUEST_CONFIG,
				 .rdx = vcpu->index,
				 .rsp = GUEST_STACKS + (vcpu->index + 1) * GUEST_STACK_BYTES - 8,
				 .rip = vm->entry,
				 .rflags = RFLAGS_RESERVED };
	struct kvm_sregs sregs;

	kvm_ioctl(vcpu->fd, KVM_GET_SREGS, &sregs);
	sregs.cs = sregs.ds = sregs.es = sregs.fs = sregs.gs = sregs.ss = data;
	sregs.cs.selector = GUEST_CODE_SELECTOR;
	sregs.cs.type = TYPE_CODE;
	sregs.cs.l = vm->long_mode;
	sregs.cs.db = !vm->long_mode;
	sregs.gdt = (struct kvm_dtable){ .base = GUEST_GDT, .limit = GUEST_DATA_SELECTOR + 7 };
	sregs.cr0 = CR0_PAGING;
	sregs.cr3 = GUEST_ROOTS;
	sregs.cr4 = CR4_PAE;
	sregs.efer = vm->long_mode ? EFER_LONG_MODE : 0;
	kvm_ioctl(vcpu->fd, KVM_SET_SREGS, &sregs);
	kvm_ioctl(vcpu->fd, KVM_SET_REGS, &regs);
}

/* `request` gets or sets `*offset`. */
static void access_tsc_offset(const struct vcpu *vcpu, unsigned long request, uint64_t *offset)
{
	struct kvm_device_attr attribute = { .group = KVM_VCPU_TSC_CTRL,
					     .attr = KVM_VCPU_TSC_OFFSET,
					     .addr = (uintptr_t)offset };

	checked(ioctl(vcpu->fd, request, &attribute), "KVM_VCPU_TSC_OFFSET");
}

void vcpu_create(struct vcpu *vcpu, struct vm *vm, unsigned int index)
{
	struct kvm_mp_state runnable = { KVM_MP_STATE_RUNNABLE };
	uint64_t offset = vm->settings->tsc_offset;

	vcpu->vm = vm;
	vcpu->index = index;
	vcpu->fd = kvm_ioctl(vm->fd, KVM_CREATE_VCPU, (unsigned long)index);
	vcpu->run = mmap(NULL, kvm_ioctl(vm->kvm, KVM_GET_VCPU_MMAP_SIZE, 0),
			 PROT_READ | PROT_WRITE, MAP_SHARED, vcpu->fd, 0);
	if (vcpu->run == MAP_FAILED)
		err(EXIT_FAILURE, "cannot map vCPU %u", index);

	set_cpuid(vcpu);
	set_registers(vcpu);
	kvm_ioctl(vcpu->fd, KVM_SET_MP_STATE, &runnable);
	if (vm->settings->tsc_khz)
		kvm_ioctl(vcpu->fd, KVM_SET_TSC_KHZ, (unsigned long)vm->settings->tsc_khz);
	if (vm->settings->sets_tsc_offset)
		access_tsc_offset(vcpu, KVM_SET_DEVICE_ATTR, &offset);
}

static void apply_tsc_jump(struct vcpu *vcpu)
{
	int64_t jump = atomic_exchange(&vcpu->tsc_jump, 0);
	uint64_t offset = 0;

	if (!jump)
		return;
	access_tsc_offset(vcpu, KVM_GET_DEVICE_ATTR, &offset);
	offset += jump;
	access_tsc_offset(vcpu, KVM_SET_DEVICE_ATTR, &offset);
}

static void do_io(struct vm *vm)
{
	const struct timespec sleep = milliseconds(vm->settings->io_sleep_ms);

	if (atomic_exchange(&vm->has_done_io, true))
		return;
	if (vm->settings->io_sleep_ms)
		nanosleep(&sleep, NULL);
	burn(vm->settings->io_spin_ms * 1000ul);
}

/* False once the guest is done. */
static bool handle_exit(const struct vcpu *vcpu)
{
	const struct kvm_run *run = vcpu->run;
	uint8_t value;

	if (run->exit_reason != KVM_EXIT_IO || run->io.direction != KVM_EXIT_IO_OUT)
		errx(EXIT_FAILURE, "vCPU %u: unexpected KVM exit %u", vcpu->index,
		     run->exit_reason);
	value = ((const uint8_t *)run)[run->io.data_offset];
	do_io(vcpu->vm);
	if (run->io.port == GUEST_PORT_CONSOLE)
		putchar(value);
	if (run->io.port == GUEST_PORT_DONE && value)
		errx(EXIT_FAILURE, "vCPU %u: the guest failed with %u", vcpu->index, value);
	return run->io.port != GUEST_PORT_DONE;
}

static void run_guest(struct vcpu *vcpu)
{
	while (!vcpu->vm->stopping) {
		apply_tsc_jump(vcpu);
		if (ioctl(vcpu->fd, KVM_RUN, 0) == 0) {
			if (!handle_exit(vcpu))
				return;
		} else if (errno == EINTR) {
			__atomic_store_n(&vcpu->run->immediate_exit, 0, __ATOMIC_SEQ_CST);
		} else {
			err(EXIT_FAILURE, "KVM_RUN");
		}
	}
}

static void *run_thread(void *argument)
{
	struct vcpu *vcpu = argument;
	char name[32];

	snprintf(name, sizeof(name), "CPU %u/KVM", vcpu->index); /* as QEMU's are */
	prctl(PR_SET_NAME, name);
	pin(0, &vcpu->vm->settings->cpus, vcpu->index);
	vcpu->tid = gettid();
	sem_post(&vcpu->vm->started);

	run_guest(vcpu);
	if (--vcpu->vm->running == 0)
		kill(getpid(), SIGNAL_DONE);
	return NULL;
}

void vcpu_start(struct vcpu *vcpu)
{
	errno = pthread_create(&vcpu->thread, NULL, run_thread, vcpu);
	if (errno)
		err(EXIT_FAILURE, "cannot start vCPU %u", vcpu->index);
}

/* The flag catches a thread that takes the signal just before it enters KVM_RUN. */
void vcpu_kick(struct vcpu *vcpu)
{
	__atomic_store_n(&vcpu->run->immediate_exit, 1, __ATOMIC_SEQ_CST);
	pthread_kill(vcpu->thread, SIGNAL_KICK);
}

/* One of KVM's own counters. */
uint64_t vcpu_statistic(const struct vcpu *vcpu, const char *name)
{
	static uint64_t content[2048];
	const struct kvm_stats_header *header = (void *)content;
	const char *bytes = (char *)content;
	int file = kvm_ioctl(vcpu->fd, KVM_GET_STATS_FD, 0);

	if (checked(read(file, content, sizeof(content)), "statistics") == sizeof(content))
		errx(EXIT_FAILURE, "KVM has too many statistics");
	close(file);
	for (size_t i = 0; i < header->num_desc; i++) {
		const struct kvm_stats_desc *entry =
			(const void *)(bytes + header->desc_offset +
				       i * (sizeof(*entry) + header->name_size));

		if (strcmp(entry->name, name) == 0)
			return content[(header->data_offset + entry->offset) / sizeof(*content)];
	}
	errx(EXIT_FAILURE, "KVM does not count %s", name);
}
