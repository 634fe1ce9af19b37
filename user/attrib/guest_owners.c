// SPDX-License-Identifier: MIT
#include <errno.h>

#include "attrib/guest_owners.h"
#include "guest/names.h"
#include "guest/vmm.h"
#include "record/sink.h"
#include "util/text.h"

#define PCID_BITS 0xfffull

static struct vm_owner *get_vm(struct owners *owners, uint64_t vm_id)
{
	struct vm_owner *vm = map_find(&owners->vms, &vm_id);

	if (vm)
		return vm;
	vm = map_get(&owners->vms, &vm_id);
	if (vm)
		guest_names_init(&vm->names);
	return vm;
}

static int learn_vm(struct owners *owners, const struct ptwho_vm *news)
{
	struct vm_owner *vm = get_vm(owners, news->vm_id);

	if (!vm)
		return -ENOMEM;
	vm->vm = *news;
	return 0;
}

/* A restated name may be older than the record of its VM. */
static int learn_space(struct owners *owners, const struct ptwho_guest_space *space)
{
	struct vm_owner *vm = get_vm(owners, space->vm_id);

	return !vm || guest_names_put(&vm->names, space) == -ENOMEM ? -ENOMEM : 0;
}

/* A loss of unknown size is a damaged file, and guests' records may be among what it lacks. */
static void take_loss(struct owners *owners, const struct ptwho_sideband_lost *lost)
{
	struct vm_owner *vm;

	map_for_each(&owners->vms, vm) {
		if (sideband_loss_is_damage(lost))
			guest_names_clear(&vm->names);
	}
}

int guest_owners_put(struct owners *owners, const struct ptwho_record *record, const void *payload)
{
	union {
		struct ptwho_vm vm;
		struct ptwho_guest_space space;
		struct ptwho_guest_forget forget;
		struct ptwho_sideband_lost lost;
	} body;
	struct vm_owner *vm;
	int err = 0;

	record_read(&body, sizeof(body), record, payload);
	switch (record->type) {
	case PTWHO_RECORD_VM:
		err = learn_vm(owners, &body.vm);
		break;
	case PTWHO_RECORD_GUEST_SPACE:
		err = learn_space(owners, &body.space);
		break;
	case PTWHO_RECORD_GUEST_SPACE_END:
		vm = map_find(&owners->vms, &body.space.vm_id);
		if (vm)
			guest_names_end(&vm->names, &body.space.space);
		break;
	case PTWHO_RECORD_GUEST_FORGET:
		vm = map_find(&owners->vms, &body.forget.vm_id);
		if (vm)
			guest_names_clear(&vm->names);
		break;
	case PTWHO_RECORD_SIDEBAND_LOST:
		take_loss(owners, &body.lost);
		break;
	default:
		return 0;
	}
	owners->generation++;
	return err;
}

void guest_owners_end_vm(struct owners *owners, uint64_t vm_id)
{
	struct vm_owner *vm = map_find(&owners->vms, &vm_id);

	if (vm) {
		guest_names_clear(&vm->names);
		map_remove(&owners->vms, vm);
	}
}

void guest_owners_clear(struct owners *owners)
{
	struct vm_owner *vm;

	map_for_each(&owners->vms, vm)
		guest_names_clear(&vm->names);
	map_clear(&owners->vms);
}

void name_vcpu(const struct owners *owners, const struct ptwho_vcpu *vcpu, struct identity *who)
{
	const struct vm_owner *vm = map_find(&owners->vms, &vcpu->vm_id);
	static const struct ptwho_vm unnamed;

	_Static_assert(sizeof(who->vm) == PTWHO_VM_NAME_BYTES, "a label must fit");
	who->vm_id = vcpu->vm_id;
	who->vm_pid = vcpu->vm_pid;
	who->vcpu = (int32_t)vcpu->vcpu;
	vmm_label(who->vm, vm ? vm->vm.name : unnamed.name, vcpu);
}

/* A guest's table is of its own roots, which neither an L2 guest nor shadow paging loads. */
static const struct ptwho_guest_space *find_space(const struct owners *owners,
						  const struct ptwho_vcpu *vcpu, uint64_t root)
{
	const struct vm_owner *vm = map_find(&owners->vms, &vcpu->vm_id);

	if (!vm || vm->vm.flags & PTWHO_VM_SHADOW_PAGING || vcpu->flags & PTWHO_VCPU_NESTED)
		return NULL;
	return guest_names_find(&vm->names, root);
}

void owners_fold_anew(const struct owners *owners, struct folded_root *fold)
{
	const struct ptwho_vcpu *vcpu = map_find(&owners->vcpus, &fold->vmcs);
	const struct ptwho_guest_space *space;

	fold->root = fold->seen;
	if (!vcpu)
		return;
	if (vcpu->flags & PTWHO_VCPU_LONG_MODE)
		fold->root &= ~PCID_BITS;
	space = find_space(owners, vcpu, fold->root);
	if (space) {
		fold->user_half = fold->root != space->space.root;
		fold->root = space->space.root;
	}
}

void identify_guest(const struct owners *owners, uint64_t vmcs, uint64_t root, struct identity *who)
{
	const struct ptwho_vcpu *vcpu = map_find(&owners->vcpus, &vmcs);
	const struct ptwho_guest_space *space;

	who->where = WHERE_GUEST;
	who->cr3 = root;
	who->vmcs = vmcs ?: NO_ADDRESS;
	if (!vcpu)
		return;
	name_vcpu(owners, vcpu, who);
	who->flags = vcpu->flags & PTWHO_VCPU_NESTED ? IDENTITY_NESTED : 0;

	/* The record of a new vCPU, or of a new mode, may have come since the root was loaded. */
	if (root != NO_ADDRESS && vcpu->flags & PTWHO_VCPU_LONG_MODE)
		who->cr3 &= ~PCID_BITS;
	space = find_space(owners, vcpu, who->cr3);
	if (!space)
		return;
	who->cr3 = space->space.root;
	who->space_id = space->space.id;
	who->pid = space->pid;
	who->process_born = space->process_born;
	text_copy(who->comm, sizeof(who->comm), space->comm, sizeof(space->comm));
	memcpy(who->process_comm, who->comm, sizeof(who->process_comm));
}

bool identify_vcpu(const struct owners *owners, int32_t tid, struct identity *who)
{
	const uint64_t *vmcs = map_find(&owners->vcpu_threads, &tid);

	if (vmcs)
		identify_guest(owners, *vmcs, NO_ADDRESS, who);
	return vmcs;
}
