// SPDX-License-Identifier: MIT
#include <errno.h>

#include "attrib/owner_tables.h"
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

void *table_edit(struct owners *owners, struct owner_table *table, const void *key)
{
	owners->changes++;
	if (owners->keeps_past &&
	    past_save(&table->past, key, map_find(&table->latest, key), owners->now))
		return NULL;
	return map_get(&table->latest, key);
}

int table_remove(struct owners *owners, struct owner_table *table, void *value)
{
	if (!table_edit(owners, table, map_key(&table->latest, value)))
		return -ENOMEM;
	map_remove(&table->latest, value);
	return 0;
}

static bool is_process_of(const struct space_owner *owner, const struct ptwho_thread *thread)
{
	return owner->pid == thread->pid && owner->born == thread->process_born;
}

static bool renames(const struct space_owner *owner, const struct ptwho_thread *thread)
{
	return thread->tid == thread->pid && is_process_of(owner, thread) &&
	       strncmp(owner->comm, thread->comm, sizeof(owner->comm)) != 0;
}

static int learn_thread(struct owners *owners, const struct ptwho_thread *thread)
{
	const struct ptwho_space *space = &thread->space;
	struct space_owner *owner;
	bool is_new;

	if (!space->root || thread->flags & PTWHO_THREAD_KERNEL)
		return 0;
	owner = map_find(&owners->spaces.latest, &space->root);
	is_new = !owner || !owner->pid || owner->id != space->id;
	if (!is_new && !renames(owner, thread))
		return 0;

	owner = table_edit(owners, &owners->spaces, &space->root);
	if (!owner)
		return -ENOMEM;
	if (is_new)
		*owner = (struct space_owner){ space->id, thread->process_born, thread->pid };
	if (renames(owner, thread))
		memcpy(owner->comm, thread->comm, sizeof(owner->comm));
	return 0;
}

static int end_space(struct owners *owners, const struct ptwho_space *space)
{
	struct space_owner *owner = map_find(&owners->spaces.latest, &space->root);

	return owner && owner->id == space->id ? table_remove(owners, &owners->spaces, owner) : 0;
}

int owners_put(struct owners *owners, const struct ptwho_record *record, const void *payload)
{
	struct ptwho_thread thread;
	struct ptwho_space space;

	if (cgroup_owners_put(owners, record, payload))
		return -ENOMEM;
	switch (record->type) {
	case PTWHO_RECORD_THREAD:
	case PTWHO_RECORD_FORK:
	case PTWHO_RECORD_EXEC_BEGIN:
	case PTWHO_RECORD_EXEC:
	case PTWHO_RECORD_RENAME:
	case PTWHO_RECORD_SWITCH:
		record_read(&thread, sizeof(thread), record, payload);
		return learn_thread(owners, &thread);
	case PTWHO_RECORD_SPACE_END:
		record_read(&space, sizeof(space), record, payload);
		return end_space(owners, &space);
	default:
		return guest_owners_put(owners, record, payload);
	}
}

int owners_doubt(struct owners *owners)
{
	struct space_owner *owner;

	map_for_each(&owners->spaces.latest, owner) {
		if (table_remove(owners, &owners->spaces, owner))
			return -ENOMEM;
	}
	return doubt_vcpus(owners);
}

/* Until Linux 6.4, a vhost worker is a kernel thread that borrows its VMM's address space. */
static bool is_vhost_worker(const struct ptwho_thread *thread, const struct space_owner *owner)
{
	return thread->flags & PTWHO_THREAD_KERNEL && owner && owner->id == thread->space.id &&
	       !strncmp(thread->comm, "vhost-", strlen("vhost-"));
}

static void name_vm_of(const struct owners *owners, struct viewpoint *view,
		       const struct ptwho_thread *thread, const struct space_owner *owner,
		       struct identity *who)
{
	const struct ptwho_vcpu *vcpu = vcpu_of_thread(owners, view, thread);

	if (vcpu) {
		name_vcpu(owners, view, vcpu, who);
		return;
	}
	if (is_vhost_worker(thread, owner))
		vcpu = vcpu_of_process(owners, view, owner->pid, owner->born);
	else
		vcpu = vcpu_of_process(owners, view, thread->pid, thread->process_born);
	if (vcpu)
		name_vcpu(owners, view, vcpu, who);
	who->vcpu = NO_ID;
}

/* @owner is that of the thread's own address space, or NULL. */
static void name_thread(const struct owners *owners, struct viewpoint *view,
			const struct ptwho_thread *thread, const struct space_owner *owner,
			struct identity *who)
{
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
		memcpy(who->process_comm, who->comm, sizeof(who->comm));
	else if (owner && is_process_of(owner, thread))
		copy_name(who->process_comm, owner->comm);
	name_vm_of(owners, view, thread, owner, who);
}

void identify_host(const struct owners *owners, struct viewpoint *view,
		   const struct ptwho_thread *thread, uint64_t cr3, struct identity *who)
{
	const struct space_owner *owner = table_find(&owners->spaces, view, &cr3), *own = owner;
	bool has_own_space;

	who->where = WHERE_HOST;
	who->cr3 = cr3 ?: NO_ADDRESS;

	/* If the two disagree, the trace is believed: the scheduler's times are less exact. */
	if (owner && !(thread && (thread_runs_on(thread, cr3) || is_process_of(owner, thread)))) {
		who->space_id = owner->id;
		who->pid = owner->pid;
		who->process_born = owner->born;
		copy_name(who->comm, owner->comm);
		copy_name(who->process_comm, owner->comm);
		return;
	}
	if (!thread)
		return;

	if (thread->space.root != cr3)
		own = table_find(&owners->spaces, view, &thread->space.root);
	name_thread(owners, view, thread, own, who);
	has_own_space = !(thread->flags & PTWHO_THREAD_KERNEL);
	if (has_own_space && thread->space.root == cr3)
		who->space_id = thread->space.id;
	else if (has_own_space && owner && is_process_of(owner, thread))
		who->space_id = owner->id; /* in the middle of exec, or of exit */
	else
		who->flags |= IDENTITY_LAZY; /* also the kernel's own CR3s, such as for patching */
}

void owners_init(struct owners *owners, struct cgroups *cgroups)
{
	*owners = (struct owners){};
	table_init(&owners->spaces, sizeof(uint64_t), sizeof(struct space_owner));
	guest_owners_init(owners);
	guest_threads_init(&owners->guest_threads, cgroups);
	cgroup_owners_init(owners, cgroups);
}

void owners_end_epoch(struct owners *owners)
{
	past_clear(&owners->spaces.past);
	past_clear(&owners->vcpus.past);
	past_clear(&owners->vcpu_threads.past);
	past_clear(&owners->vms.past);
	past_clear(&owners->vmms.past);
	past_clear(&owners->guest_spaces);
	past_clear(&owners->cgroup_ids.past);
	guest_threads_drop_past(&owners->guest_threads);
	owners->keeps_past = false;
}

void owners_clear(struct owners *owners)
{
	owners_end_epoch(owners);
	map_clear(&owners->spaces.latest);
	guest_owners_clear(owners);
	guest_threads_clear(&owners->guest_threads);
	cgroup_owners_clear(owners);
	owners->changes += owners->changes != 0;
}
