// SPDX-License-Identifier: MIT
#include <errno.h>

#include "attrib/owner_tables.h"
#include "guest/vmm.h"
#include "record/sink.h"
#include "util/text.h"
#include "util/util.h"

#define PCID_BITS 0xfffull

/* Each .version is the owners' count of changes when the entry last changed. */
struct vcpu_owner {
	struct ptwho_vcpu vcpu;
	uint64_t version;
	uint64_t known_at; /* a time at which it was surely alive */
	bool in_doubt;	   /* the record of its end may have been lost */
};

struct vmm_owner {
	uint64_t vmcs; /* of any of the process's vCPUs */
	bool has_several_vms;
};

struct vm_owner {
	struct ptwho_vm vm;
	bool has_namesake;
	uint64_t version; /* a change of .names counts too */
	/* Only in the latest table. Their past is kept name by name. */
	struct guest_names names;
};

struct guest_space_key {
	uint64_t vm_id, cr3;
};

static struct vm_owner *edit_vm(struct owners *owners, uint64_t vm_id)
{
	struct vm_owner *vm = table_edit(owners, &owners->vms, &vm_id);

	if (!vm)
		return NULL;
	if (!vm->version)
		guest_names_init(&vm->names);
	vm->version = owners->changes;
	return vm;
}

static int mark_namesakes(struct owners *owners, struct vm_owner *vm)
{
	struct vm_owner *other;

	vm->has_namesake = false;
	map_for_each(&owners->vms.latest, other) {
		if (other == vm || !*vm->vm.name ||
		    strncmp(other->vm.name, vm->vm.name, sizeof(vm->vm.name)) != 0)
			continue;
		if (!other->has_namesake && !edit_vm(owners, other->vm.vm_id))
			return -ENOMEM;
		other->has_namesake = vm->has_namesake = true;
	}
	return 0;
}

static int learn_vm(struct owners *owners, const struct ptwho_vm *news)
{
	struct vm_owner *vm = map_find(&owners->vms.latest, &news->vm_id);

	if (vm && !memcmp(&vm->vm, news, sizeof(*news)))
		return 0;
	vm = edit_vm(owners, news->vm_id);
	if (!vm)
		return -ENOMEM;
	vm->vm = *news;
	return mark_namesakes(owners, vm);
}

static int save_name(struct owners *owners, const struct vm_owner *vm, uint64_t cr3)
{
	struct guest_space_key key = { *(const uint64_t *)map_key(&owners->vms.latest, vm), cr3 };

	return past_save(&owners->guest_spaces, &key, guest_names_find(&vm->names, cr3),
			 owners->now);
}

/* A change at @cr3 also unseats whoever is there now, and with it the other half of its PTI pair.
 */
static int save_names_at(struct owners *owners, const struct vm_owner *vm, uint64_t cr3)
{
	const struct ptwho_guest_space *space = guest_names_find(&vm->names, cr3);

	if (!owners->keeps_past)
		return 0;
	if (!space)
		return save_name(owners, vm, cr3);
	return save_name(owners, vm, space->space.root) ?: save_name(owners, vm, space->user_root);
}

/* A restated name may be older than the record of its VM. */
static int learn_space(struct owners *owners, const struct ptwho_guest_space *space)
{
	struct vm_owner *vm = edit_vm(owners, space->vm_id);

	if (!vm || save_names_at(owners, vm, space->space.root) ||
	    save_names_at(owners, vm, space->user_root))
		return -ENOMEM;
	return guest_names_put(&vm->names, space) == -ENOMEM ? -ENOMEM : 0;
}

static int end_space(struct owners *owners, const struct ptwho_guest_space *space)
{
	struct vm_owner *vm;

	if (!map_find(&owners->vms.latest, &space->vm_id))
		return 0;
	vm = edit_vm(owners, space->vm_id);
	if (!vm || save_names_at(owners, vm, space->space.root))
		return -ENOMEM;
	guest_names_end(&vm->names, &space->space);
	return 0;
}

static int forget_names(struct owners *owners, uint64_t vm_id)
{
	struct vm_owner *vm = map_find(&owners->vms.latest, &vm_id);
	const struct ptwho_guest_space *space;

	if (!vm)
		return 0;
	if (!edit_vm(owners, vm_id))
		return -ENOMEM;
	map_for_each(&vm->names.spaces, space) {
		if (save_names_at(owners, vm, space->space.root))
			return -ENOMEM;
	}
	guest_names_clear(&vm->names);
	return 0;
}

/* A loss of unknown size is a damaged file, and guests' records may be among what it lacks. */
static int take_loss(struct owners *owners, const struct ptwho_sideband_lost *lost)
{
	const struct vm_owner *vm;

	if (!sideband_loss_is_damage(lost))
		return 0;
	map_for_each(&owners->vms.latest, vm) {
		if (forget_names(owners, *(const uint64_t *)map_key(&owners->vms.latest, vm)))
			return -ENOMEM;
	}
	return 0;
}

static int unbind_thread(struct owners *owners, const struct ptwho_vcpu *vcpu)
{
	uint64_t *vmcs = map_find(&owners->vcpu_threads.latest, &vcpu->tid);

	return vmcs && *vmcs == vcpu->vmcs ? table_remove(owners, &owners->vcpu_threads, vmcs) : 0;
}

static int bind_thread(struct owners *owners, const struct ptwho_vcpu *vcpu)
{
	uint64_t *vmcs = map_find(&owners->vcpu_threads.latest, &vcpu->tid);

	if (!vcpu->tid || vcpu->flags & PTWHO_VCPU_NESTED || (vmcs && *vmcs == vcpu->vmcs))
		return 0;
	vmcs = table_edit(owners, &owners->vcpu_threads, &vcpu->tid);
	if (!vmcs)
		return -ENOMEM;
	*vmcs = vcpu->vmcs;
	return 0;
}

static int note_vmm(struct owners *owners, const struct ptwho_vcpu *vcpu)
{
	struct vmm_owner *vmm = map_find(&owners->vmms.latest, &vcpu->vm_pid);
	const struct vcpu_owner *other = vmm ? map_find(&owners->vcpus.latest, &vmm->vmcs) : NULL;
	bool holds = other && other->vcpu.vm_pid == vcpu->vm_pid && !other->in_doubt;

	if (holds && (vmm->has_several_vms || other->vcpu.vm_id == vcpu->vm_id))
		return 0;
	vmm = table_edit(owners, &owners->vmms, &vcpu->vm_pid);
	if (!vmm)
		return -ENOMEM;
	*vmm = (struct vmm_owner){ vcpu->vmcs, .has_several_vms = holds };
	return 0;
}

/* One of the process's vCPUs has ended. */
static int recount_vms(struct owners *owners, int32_t pid)
{
	struct vmm_owner *vmm = map_find(&owners->vmms.latest, &pid);
	const struct vcpu_owner *owner;

	if (vmm && table_remove(owners, &owners->vmms, vmm))
		return -ENOMEM;
	map_for_each(&owners->vcpus.latest, owner) {
		if (owner->vcpu.vm_pid == pid && note_vmm(owners, &owner->vcpu))
			return -ENOMEM;
	}
	return 0;
}

static int learn_vcpu(struct owners *owners, const struct ptwho_vcpu *news, uint64_t time)
{
	struct vcpu_owner *owner = map_find(&owners->vcpus.latest, &news->vmcs);

	if (!owner || owner->in_doubt || memcmp(&owner->vcpu, news, sizeof(*news)) != 0) {
		if (owner && unbind_thread(owners, &owner->vcpu))
			return -ENOMEM;
		owner = table_edit(owners, &owners->vcpus, &news->vmcs);
		if (!owner)
			return -ENOMEM;
		*owner = (struct vcpu_owner){ *news, owners->changes, time };
	}
	if (!(news->flags & PTWHO_VCPU_NESTED) && note_vmm(owners, news))
		return -ENOMEM;
	return bind_thread(owners, news);
}

/* The VMCS for its L2 guests goes too, and with its last vCPU, the VM. */
static int end_vcpu(struct owners *owners, const struct ptwho_vcpu *ended)
{
	struct vm_owner *vm = map_find(&owners->vms.latest, &ended->vm_id);
	struct vcpu_owner *owner;
	bool vm_lives = false;

	map_for_each(&owners->vcpus.latest, owner) {
		if (owner->vcpu.vm_id != ended->vm_id)
			continue;
		if (owner->vcpu.vcpu != ended->vcpu)
			vm_lives = true;
		else if (unbind_thread(owners, &owner->vcpu) ||
			 table_remove(owners, &owners->vcpus, owner))
			return -ENOMEM;
	}
	if (recount_vms(owners, ended->vm_pid))
		return -ENOMEM;
	if (vm_lives || !vm)
		return 0;
	return forget_names(owners, ended->vm_id) ?: table_remove(owners, &owners->vms, vm);
}

int doubt_vcpus(struct owners *owners)
{
	struct vcpu_owner *owner;

	map_for_each(&owners->vcpus.latest, owner) {
		if (owner->in_doubt)
			continue;
		if (!table_edit(owners, &owners->vcpus, &owner->vcpu.vmcs))
			return -ENOMEM;
		owner->in_doubt = true;
	}
	return 0;
}

int guest_owners_put(struct owners *owners, const struct ptwho_record *record, const void *payload)
{
	union {
		struct ptwho_vcpu vcpu;
		struct ptwho_vm vm;
		struct ptwho_guest_space space;
		struct ptwho_guest_forget forget;
		struct ptwho_sideband_lost lost;
	} body;

	if (record->type == PTWHO_RECORD_WAKE || record->type == PTWHO_RECORD_VM_EXIT)
		return 0;
	record_read(&body, sizeof(body), record, payload);
	switch (record->type) {
	case PTWHO_RECORD_VCPU:
		return learn_vcpu(owners, &body.vcpu, record->time);
	case PTWHO_RECORD_VCPU_END:
		return end_vcpu(owners, &body.vcpu);
	case PTWHO_RECORD_VM:
		return learn_vm(owners, &body.vm);
	case PTWHO_RECORD_GUEST_SPACE:
		return learn_space(owners, &body.space);
	case PTWHO_RECORD_GUEST_SPACE_END:
		return end_space(owners, &body.space);
	case PTWHO_RECORD_GUEST_FORGET:
		return forget_names(owners, body.forget.vm_id);
	case PTWHO_RECORD_SIDEBAND_LOST:
		return take_loss(owners, &body.lost);
	default:
		return 0;
	}
}

int owners_set_unheard(struct owners *owners, const uint64_t *vm_ids, size_t count, uint64_t time)
{
	owners->changes += count || map_count(&owners->unheard_vms);
	map_clear(&owners->unheard_vms);
	for (size_t i = 0; i < count; i++) {
		uint64_t *heard_until = map_get(&owners->unheard_vms, &vm_ids[i]);

		if (!heard_until)
			return -ENOMEM;
		*heard_until = time;
	}
	return 0;
}

static bool is_unheard(const struct owners *owners, struct viewpoint *view, uint64_t vm_id)
{
	const uint64_t *heard_until = map_find(&owners->unheard_vms, &vm_id);

	if (!heard_until || !view)
		return heard_until;
	if (view->at.time <= *heard_until)
		view->until = min_u64(view->until, *heard_until + 1);
	return view->at.time > *heard_until;
}

const struct ptwho_vcpu *owners_vcpu(const struct owners *owners, struct viewpoint *view,
				     uint64_t vmcs)
{
	const struct vcpu_owner *owner = table_find(&owners->vcpus, view, &vmcs);

	return owner ? &owner->vcpu : NULL;
}

/* While a vCPU is in doubt, its ids may have gone to a process that was born since. */
static bool is_of_process(const struct vcpu_owner *owner, int32_t pid, uint64_t born)
{
	return owner && owner->vcpu.vm_pid == pid && (!owner->in_doubt || born <= owner->known_at);
}

const struct ptwho_vcpu *vcpu_of_thread(const struct owners *owners, struct viewpoint *view,
					const struct ptwho_thread *thread)
{
	const uint64_t *vmcs = table_find(&owners->vcpu_threads, view, &thread->tid);
	const struct vcpu_owner *owner = vmcs ? table_find(&owners->vcpus, view, vmcs) : NULL;

	return is_of_process(owner, thread->pid, thread->born) ? &owner->vcpu : NULL;
}

const struct ptwho_vcpu *vcpu_of_process(const struct owners *owners, struct viewpoint *view,
					 int32_t pid, uint64_t born)
{
	const struct vmm_owner *vmm = table_find(&owners->vmms, view, &pid);
	const struct vcpu_owner *owner;

	if (!vmm || vmm->has_several_vms)
		return NULL;
	owner = table_find(&owners->vcpus, view, &vmm->vmcs);
	return is_of_process(owner, pid, born) ? &owner->vcpu : NULL;
}

bool owners_trust_vmcs(const struct owners *owners, struct viewpoint *view, uint64_t vmcs,
		       const struct ptwho_thread *thread)
{
	const struct vcpu_owner *owner = table_find(&owners->vcpus, view, &vmcs);

	if (!owner || !owner->in_doubt)
		return true;
	return thread && thread->tid == owner->vcpu.tid &&
	       is_of_process(owner, thread->pid, thread->born);
}

uint64_t owners_guest_version(const struct owners *owners, struct viewpoint *view, uint64_t vmcs)
{
	const struct vcpu_owner *owner = table_find(&owners->vcpus, view, &vmcs);
	const struct vm_owner *vm;

	if (!owner)
		return 0;
	vm = table_find(&owners->vms, view, &owner->vcpu.vm_id);
	return 2 * max_u64(owner->version, vm ? vm->version : 0) +
	       is_unheard(owners, view, owner->vcpu.vm_id);
}

uint64_t owners_vmcs_of_thread(const struct owners *owners, struct viewpoint *view,
			       const struct ptwho_thread *thread, bool *ret_nests)
{
	const struct ptwho_vcpu *vcpu = vcpu_of_thread(owners, view, thread);
	const struct map *tables[] = { &owners->vcpus.latest, &owners->vcpus.past.keys };
	const void *entry;

	*ret_nests = false;
	if (!vcpu)
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
		map_for_each(tables[i], entry) {
			const uint64_t *vmcs = map_key(tables[i], entry);
			const struct ptwho_vcpu *other = owners_vcpu(owners, view, *vmcs);

			if (!other || other == vcpu || other->tid != vcpu->tid)
				continue;
			/* A thread that runs several vCPUs in turn does not tell which. */
			if (other->vm_id != vcpu->vm_id || other->vcpu != vcpu->vcpu)
				return 0;
			*ret_nests = true;
		}
	}
	return vcpu->vmcs;
}

void name_vcpu(const struct owners *owners, struct viewpoint *view, const struct ptwho_vcpu *vcpu,
	       struct identity *who)
{
	const struct vm_owner *vm = table_find(&owners->vms, view, &vcpu->vm_id);
	static const struct ptwho_vm unnamed;

	_Static_assert(sizeof(who->vm) == PTWHO_VM_NAME_BYTES, "a label must fit");
	who->vm_id = vcpu->vm_id;
	who->vm_pid = vcpu->vm_pid;
	who->vcpu = (int32_t)vcpu->vcpu;
	vmm_label(who->vm, vm ? vm->vm.name : unnamed.name, vcpu);
	if (!vm)
		return;
	text_copy(who->vm_uuid, sizeof(who->vm_uuid), vm->vm.uuid, sizeof(vm->vm.uuid));
	who->vm_has_namesake = vm->has_namesake;
}

/* A guest names its own CR3s. Under an L2 guest or shadow paging, the CPU has other ones. */
static bool takes_guests_word(const struct owners *owners, struct viewpoint *view,
			      const struct ptwho_vcpu *vcpu, const struct vm_owner *vm)
{
	return vm && !(vm->vm.flags & PTWHO_VM_SHADOW_PAGING) &&
	       !(vcpu->flags & PTWHO_VCPU_NESTED) && !is_unheard(owners, view, vcpu->vm_id);
}

struct guest_turns owners_guest_turns(const struct owners *owners, struct viewpoint *view,
				      uint64_t vmcs)
{
	const struct ptwho_vcpu *vcpu = NULL;

	if (guest_threads_exist(&owners->guest_threads))
		vcpu = owners_vcpu(owners, view, vmcs);
	if (!vcpu ||
	    !takes_guests_word(owners, view, vcpu, table_find(&owners->vms, view, &vcpu->vm_id)))
		return (struct guest_turns){};
	return guest_turns_at(&owners->guest_threads, vcpu, view);
}

static const struct ptwho_guest_space *find_space(const struct owners *owners,
						  struct viewpoint *view,
						  const struct ptwho_vcpu *vcpu, uint64_t cr3)
{
	const struct vm_owner *latest = map_find(&owners->vms.latest, &vcpu->vm_id);
	const struct vm_owner *vm = past_find(&owners->vms.past, &vcpu->vm_id, view, latest);
	struct guest_space_key key = { vcpu->vm_id, cr3 };

	if (!takes_guests_word(owners, view, vcpu, vm))
		return NULL;
	return past_find(&owners->guest_spaces, &key, view,
			 latest ? guest_names_find(&latest->names, cr3) : NULL);
}

uint64_t owners_fold_guest_cr3(const struct owners *owners, struct viewpoint *view, uint64_t vmcs,
			       uint64_t cr3, bool *ret_user_half)
{
	const struct ptwho_vcpu *vcpu = owners_vcpu(owners, view, vmcs);
	const struct ptwho_guest_space *space;

	*ret_user_half = false;
	if (!vcpu)
		return cr3;
	if (vcpu->flags & PTWHO_VCPU_LONG_MODE)
		cr3 &= ~PCID_BITS;
	space = find_space(owners, view, vcpu, cr3);
	if (!space)
		return cr3;
	*ret_user_half = cr3 != space->space.root;
	return space->space.root;
}

void identify_guest(const struct owners *owners, struct viewpoint *view, uint64_t vmcs,
		    uint64_t cr3, struct identity *who)
{
	const struct ptwho_vcpu *vcpu = owners_vcpu(owners, view, vmcs);
	const struct ptwho_guest_space *space;

	who->where = WHERE_GUEST;
	who->cr3 = cr3;
	who->vmcs = vmcs ?: NO_ADDRESS;
	if (!vcpu)
		return;
	name_vcpu(owners, view, vcpu, who);
	who->flags = vcpu->flags & PTWHO_VCPU_NESTED ? IDENTITY_NESTED : 0;
	if (cr3 == NO_ADDRESS)
		return;

	/* The record of a new vCPU, or of a new mode, may have come since the CR3 was loaded. */
	if (vcpu->flags & PTWHO_VCPU_LONG_MODE)
		who->cr3 &= ~PCID_BITS;
	space = find_space(owners, view, vcpu, who->cr3);
	if (!space)
		return;
	who->cr3 = space->space.root;
	who->space_id = space->space.id;
	who->named_by = 1 + space->source;
	who->pid = space->pid;
	who->process_born = space->process_born;
	text_copy(who->comm, sizeof(who->comm), space->comm, sizeof(space->comm));
	memcpy(who->process_comm, who->comm, sizeof(who->process_comm));
}

bool identify_vcpu(const struct owners *owners, struct viewpoint *view, int32_t tid,
		   struct identity *who)
{
	const uint64_t *vmcs = table_find(&owners->vcpu_threads, view, &tid);

	if (vmcs)
		identify_guest(owners, view, *vmcs, NO_ADDRESS, who);
	return vmcs;
}

void identify_exit(const struct owners *owners, struct viewpoint *view, int32_t tid, uint64_t vm_id,
		   uint32_t vcpu, struct identity *who)
{
	identify_vcpu(owners, view, tid, who);
	/* A thread may run the vCPUs of several VMs in turn. */
	if (who->vm_id != vm_id)
		*who = NOBODY;
	who->where = WHERE_GUEST;
	who->vm_id = vm_id;
	who->vcpu = (int32_t)vcpu;
}

void guest_owners_init(struct owners *owners)
{
	table_init(&owners->vcpus, sizeof(uint64_t), sizeof(struct vcpu_owner));
	table_init(&owners->vcpu_threads, sizeof(int32_t), sizeof(uint64_t));
	table_init(&owners->vms, sizeof(uint64_t), sizeof(struct vm_owner));
	table_init(&owners->vmms, sizeof(int32_t), sizeof(struct vmm_owner));
	owners->vms.past.value_size = offsetof(struct vm_owner, names);
	past_init(&owners->guest_spaces, sizeof(struct guest_space_key),
		  sizeof(struct ptwho_guest_space));
	owners->unheard_vms = MAP_OF(uint64_t, uint64_t);
}

void guest_owners_clear(struct owners *owners)
{
	struct vm_owner *vm;

	map_for_each(&owners->vms.latest, vm)
		guest_names_clear(&vm->names);
	map_clear(&owners->vms.latest);
	map_clear(&owners->vmms.latest);
	map_clear(&owners->vcpus.latest);
	map_clear(&owners->vcpu_threads.latest);
	map_clear(&owners->unheard_vms);
}
