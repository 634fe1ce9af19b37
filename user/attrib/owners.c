// SPDX-License-Identifier: MIT
#include <errno.h>

#include "attrib/guest_owners.h"
#include "record/sink.h"
#include "util/text.h"

#define copy_name(to, field) text_copy(to, sizeof(to), field, sizeof(field))

/* The first process seen in a space owns it: a vfork child only borrows its parent's. */
struct space_owner {
	uint64_t id;
	uint64_t born;
	int32_t pid;
	char comm[PTWHO_COMM_BYTES]; /* the group leader's, once that has been seen */
};

static bool is_process_of(const struct space_owner *owner, const struct ptwho_thread *thread)
{
	return owner->pid == thread->pid && owner->born == thread->process_born;
}

static int learn_thread(struct owners *owners, const struct ptwho_thread *thread)
{
	struct space_owner *owner;

	if (!thread->space.root || thread->flags & PTWHO_THREAD_KERNEL)
		return 0;
	owner = map_get(&owners->spaces, &thread->space.root);
	if (!owner)
		return -ENOMEM;

	if (!owner->pid || owner->id != thread->space.id) {
		*owner =
			(struct space_owner){ thread->space.id, thread->process_born, thread->pid };
		owners->generation++;
	}
	if (thread->tid == thread->pid && is_process_of(owner, thread) &&
	    strncmp(owner->comm, thread->comm, sizeof(owner->comm)) != 0) {
		memcpy(owner->comm, thread->comm, sizeof(owner->comm));
		owners->generation++;
	}
	return 0;
}

static void end_space(struct owners *owners, const struct ptwho_space *space)
{
	struct space_owner *owner = map_find(&owners->spaces, &space->root);

	if (owner && owner->id == space->id) {
		map_remove(&owners->spaces, owner);
		owners->generation++;
	}
}

static void unbind_thread(struct owners *owners, const struct ptwho_vcpu *vcpu)
{
	uint64_t *vmcs = map_find(&owners->vcpu_threads, &vcpu->tid);

	if (vmcs && *vmcs == vcpu->vmcs)
		map_remove(&owners->vcpu_threads, vmcs);
}

static int learn_vcpu(struct owners *owners, const struct ptwho_vcpu *news)
{
	struct ptwho_vcpu *vcpu = map_get(&owners->vcpus, &news->vmcs);
	uint64_t *vmcs;

	if (!vcpu)
		return -ENOMEM;
	unbind_thread(owners, vcpu);
	*vcpu = *news;
	owners->generation++;
	if (!vcpu->tid || vcpu->flags & PTWHO_VCPU_NESTED)
		return 0;

	vmcs = map_get(&owners->vcpu_threads, &vcpu->tid);
	if (!vmcs)
		return -ENOMEM;
	*vmcs = vcpu->vmcs;
	return 0;
}

/* The VMCS for its L2 guests goes too. */
static void end_vcpu(struct owners *owners, const struct ptwho_vcpu *ended)
{
	struct ptwho_vcpu *vcpu;
	bool vm_lives = false;

	map_for_each(&owners->vcpus, vcpu) {
		if (vcpu->vm_id != ended->vm_id)
			continue;
		if (vcpu->vcpu == ended->vcpu) {
			unbind_thread(owners, vcpu);
			map_remove(&owners->vcpus, vcpu);
		} else {
			vm_lives = true;
		}
	}
	if (!vm_lives)
		guest_owners_end_vm(owners, ended->vm_id);
	owners->generation++;
}

int owners_put(struct owners *owners, const struct ptwho_record *record, const void *payload)
{
	union {
		struct ptwho_thread thread;
		struct ptwho_space space;
		struct ptwho_vcpu vcpu;
	} body;

	record_read(&body, sizeof(body), record, payload);
	switch (record->type) {
	case PTWHO_RECORD_THREAD:
	case PTWHO_RECORD_FORK:
	case PTWHO_RECORD_EXEC_BEGIN:
	case PTWHO_RECORD_EXEC:
	case PTWHO_RECORD_RENAME:
	case PTWHO_RECORD_SWITCH:
		return learn_thread(owners, &body.thread);
	case PTWHO_RECORD_SPACE_END:
		end_space(owners, &body.space);
		return 0;
	case PTWHO_RECORD_VCPU:
		return learn_vcpu(owners, &body.vcpu);
	case PTWHO_RECORD_VCPU_END:
		end_vcpu(owners, &body.vcpu);
		return 0;
	default:
		return guest_owners_put(owners, record, payload);
	}
}

void owners_forget_spaces(struct owners *owners)
{
	map_clear(&owners->spaces);
	owners->generation++;
}

uint64_t owners_vmcs_of_thread(const struct owners *owners, const struct ptwho_thread *thread,
			       bool *ret_nests)
{
	const uint64_t *vmcs = map_find(&owners->vcpu_threads, &thread->tid);
	const struct ptwho_vcpu *vcpu = vmcs ? map_find(&owners->vcpus, vmcs) : NULL;
	const struct ptwho_vcpu *other;

	*ret_nests = false;
	if (!vcpu || vcpu->vm_pid != thread->pid)
		return 0;
	map_for_each(&owners->vcpus, other) {
		if (other == vcpu || other->tid != vcpu->tid)
			continue;
		/* A thread that runs several vCPUs in turn does not tell which. */
		if (other->vm_id != vcpu->vm_id || other->vcpu != vcpu->vcpu)
			return 0;
		*ret_nests = true;
	}
	return *vmcs;
}

static void name_thread(const struct owners *owners, const struct ptwho_thread *thread,
			struct identity *who)
{
	const struct space_owner *owner = map_find(&owners->spaces, &thread->space.root);
	const uint64_t *vmcs = map_find(&owners->vcpu_threads, &thread->tid);
	const struct ptwho_vcpu *vcpu = vmcs ? map_find(&owners->vcpus, vmcs) : NULL;

	who->pid = thread->pid;
	who->tid = thread->tid;
	if (!thread->tid) {
		/* Each CPU has an idle task of its own, but they all go by one id. */
		who->flags |= IDENTITY_IDLE | IDENTITY_KERNEL;
		copy_name(who->comm, "swapper");
		copy_name(who->process_comm, "swapper");
		return;
	}

	who->flags |= thread->flags & PTWHO_THREAD_KERNEL ? IDENTITY_KERNEL : 0;
	who->process_born = thread->process_born;
	who->thread_born = thread->born;
	copy_name(who->comm, thread->comm);
	if (thread->tid == thread->pid)
		copy_name(who->process_comm, thread->comm);
	else if (owner && is_process_of(owner, thread))
		copy_name(who->process_comm, owner->comm);
	if (vcpu && vcpu->vm_pid == thread->pid)
		name_vcpu(owners, vcpu, who);
}

void identify_host(const struct owners *owners, const struct ptwho_thread *thread, uint64_t root,
		   struct identity *who)
{
	const struct space_owner *owner = map_find(&owners->spaces, &root);
	bool has_own_space;

	who->where = WHERE_HOST;
	who->cr3 = root ?: NO_ADDRESS;

	/* The trace outranks the scheduler's word, whose times are less exact. */
	if (owner && !(thread && (thread_runs_on(thread, root) || is_process_of(owner, thread)))) {
		who->space_id = owner->id;
		who->pid = owner->pid;
		who->process_born = owner->born;
		copy_name(who->comm, owner->comm);
		copy_name(who->process_comm, owner->comm);
		return;
	}
	if (!thread)
		return;

	name_thread(owners, thread, who);
	has_own_space = !(thread->flags & PTWHO_THREAD_KERNEL);
	if (has_own_space && thread->space.root == root)
		who->space_id = thread->space.id;
	else if (has_own_space && owner && is_process_of(owner, thread))
		who->space_id = owner->id; /* in the middle of exec, or of exit */
	else
		who->flags |= IDENTITY_LAZY; /* also the kernel's own roots, such as for patching */
}

void owners_init(struct owners *owners)
{
	*owners = (struct owners){
		.spaces = MAP_OF(uint64_t, struct space_owner),
		.vcpus = MAP_OF(uint64_t, struct ptwho_vcpu),
		.vcpu_threads = MAP_OF(int32_t, uint64_t),
		.vms = MAP_OF(uint64_t, struct vm_owner),
		.generation = 1,
	};
}

void owners_forget(struct owners *owners)
{
	uint64_t generation = owners->generation;

	owners_done(owners);
	owners_init(owners);
	owners->generation = generation + 1;
}

void owners_done(struct owners *owners)
{
	map_clear(&owners->spaces);
	map_clear(&owners->vcpus);
	map_clear(&owners->vcpu_threads);
	guest_owners_clear(owners);
}
