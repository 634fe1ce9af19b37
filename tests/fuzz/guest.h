/* SPDX-License-Identifier: MIT */
/* A VM for the targets that feed one. Whatever its guest says must stay its own, and in time. */
#ifndef FUZZ_GUEST_H
#define FUZZ_GUEST_H

#include "fuzz/fuzz.h"
#include "guest/vm.h"

#define FUZZ_VM_ID 7

static const struct host_moment fuzz_now = { 1ull << 40, 1ull << 40, 1000000 };

static inline int check_record(struct record_sink *sink, const struct ptwho_record *record,
			       const void *payload)
{
	require(record->type >> 8 == PTWHO_RECORD_GUEST_SPACE >> 8);
	/* The end of a space is dated a little late on purpose. */
	require(record->time <= fuzz_now.ns || record->type == PTWHO_RECORD_GUEST_SPACE_END);
	return 0;
}

static inline void fuzz_vm_init(struct guest_vm *vm)
{
	struct ptwho_vcpu vcpu = { .vm_id = FUZZ_VM_ID, .tsc_ratio = 3ull << 47, .vm_pid = 7 };

	guest_vm_init(vm, &vcpu, &(struct vmm_facts){}, 1);
	guest_vm_note_vcpu(vm, &vcpu, 1);
	vcpu.tsc_offset = 1000;
	guest_vm_note_vcpu(vm, &vcpu, fuzz_now.ns - 5000);
}

#endif /* FUZZ_GUEST_H */
