/* SPDX-License-Identifier: MIT */
/*
 * Turns one VM's guest messages, which carry the guest's TSC, into records on the host's clock. The
 * times are clamped: no earlier than the VM's previous message, and no later than the host's clock.
 */
#ifndef GUEST_VM_H
#define GUEST_VM_H

#include "clock/guest_tsc.h"
#include "guest/images.h"
#include "guest/names.h"
#include "guest/table.h"
#include "guest/threads.h"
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
	struct guest_tsc tsc; /* its ratio is 0 until a vCPU record gives it */
	struct guest_tsc old_tsc;
	uint64_t tsc_changed; /* when .tsc replaced .old_tsc, or 0 */

	struct guest_names names;	   /* as sent so far */
	struct guest_images images;	   /* likewise */
	struct guest_thread_table threads; /* likewise */
	uint64_t time;			   /* of the last message */
	bool overfull;			   /* a name was dropped, because of GUEST_MAX_SPACES */
	bool is_read;			   /* the names come from its memory */

	struct guest_table *table; /* or NULL; not owned */
	size_t table_next;
};

void guest_vm_init(struct guest_vm *vm, const struct ptwho_vcpu *vcpu,
		   const struct vmm_facts *facts, uint64_t time);
void guest_vm_done(struct guest_vm *vm);

void guest_vm_note_vcpu(struct guest_vm *vm, const struct ptwho_vcpu *vcpu, uint64_t time);

/* @selector is a name, a vm_id or the VMM's pid. */
bool guest_vm_is(const struct guest_vm *vm, const char *selector);

/* Takes the first table that is meant for it, if any. */
void guest_vm_choose_table(struct guest_vm *vm, const struct guest_tables *tables);

/* Whether it is dated after @now. guest_vm_hear() clamps such a time. */
bool guest_vm_is_ahead(const struct guest_vm *vm, const struct guest_message *message,
		       const struct host_moment *now);

/* These return 0, -ENOMEM or the sink's error. */
int guest_vm_hear(struct guest_vm *vm, const struct guest_message *message,
		  const struct host_moment *now, struct record_sink *sink);
/* Sends the entries of the VM's table up to host time @until. */
int guest_vm_read_table(struct guest_vm *vm, uint64_t until, const struct host_moment *near,
			struct record_sink *sink);
/* Sends all of the VM's current names and mappings again. */
int guest_vm_restate(const struct guest_vm *vm, struct record_sink *sink);
/* Voids the VM's names from its last message on, since nothing would report a CR3 being reused. */
int guest_vm_forget(struct guest_vm *vm, struct record_sink *sink);
/* Sends @sink the record that voids the names, but keeps them in @vm. */
int guest_vm_send_forget(const struct guest_vm *vm, struct record_sink *sink);

/* Makes a name that is not trusted one of this VM's. False if it must be dropped. */
bool guest_vm_adopt_space(const struct guest_vm *vm, struct ptwho_guest_space *space,
			  enum ptwho_name_source source);

#endif /* GUEST_VM_H */
