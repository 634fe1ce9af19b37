/* SPDX-License-Identifier: MIT */
/*
 * A VM as the source of guest records. It turns what its guest says, on the guest's TSC, into
 * records on the host's clock. Their times never step back, and never lie ahead of the host.
 */
#ifndef GUEST_VM_H
#define GUEST_VM_H

#include "clock/guest_tsc.h"
#include "guest/images.h"
#include "guest/names.h"
#include "guest/table.h"
#include "guest/vmm.h"
#include "record/sink.h"

/* The host's two clocks, read together. */
struct host_moment {
	uint64_t tsc;
	uint64_t ns;
	uint32_t tsc_khz;
};

struct guest_vm {
	uint64_t id;
	int32_t pid;
	struct vmm_facts facts;
	char label[PTWHO_VM_NAME_BYTES];
	struct guest_tsc tsc; /* its ratio is 0 until a vCPU has told */
	struct guest_tsc old_tsc;
	uint64_t tsc_changed; /* when that gave way to it, or 0 */

	struct guest_names names;   /* as sent so far */
	struct guest_images images; /* likewise */
	uint64_t time;		    /* of the last message */
	bool overfull;		    /* a name has found no room */

	struct guest_table *table; /* or NULL; only lent */
	size_t table_next;
};

void guest_vm_init(struct guest_vm *vm, const struct ptwho_vcpu *vcpu,
		   const struct vmm_facts *facts, uint64_t time);
void guest_vm_done(struct guest_vm *vm);

void guest_vm_note_vcpu(struct guest_vm *vm, const struct ptwho_vcpu *vcpu, uint64_t time);

/* @selector is a name or the VMM's pid. */
bool guest_vm_is(const struct guest_vm *vm, const char *selector);

/* Takes the first table that is meant for it, if any. */
void guest_vm_choose_table(struct guest_vm *vm, const struct guest_tables *tables);

/* These return 0, -ENOMEM or the sink's error. */
int guest_vm_hear(struct guest_vm *vm, const struct guest_message *message,
		  const struct host_moment *now, struct record_sink *sink);
/* Sends what its table says of the time up to @until. */
int guest_vm_read_table(struct guest_vm *vm, uint64_t until, const struct host_moment *near,
			struct record_sink *sink);
int guest_vm_restate(const struct guest_vm *vm, struct record_sink *sink);
/* Voids the names from the last message on: nothing would tell of a root that changes hands. */
int guest_vm_forget(struct guest_vm *vm, struct record_sink *sink);
/* The same for one reader only. */
int guest_vm_send_forget(const struct guest_vm *vm, struct record_sink *sink);

#endif /* GUEST_VM_H */
