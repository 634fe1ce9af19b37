// SPDX-License-Identifier: MIT
#include "event/subjects.h"

#include <errno.h>

#include "attrib/owners.h"
#include "util/text.h"

union payload {
	struct ptwho_thread thread;
	struct ptwho_exec exec;
	struct ptwho_switch change;
	struct ptwho_vcpu vcpu;
	struct ptwho_vm vm;
	struct ptwho_guest_space guest;
};

static void forget(struct map *map, const void *key)
{
	void *value = map_find(map, key);

	if (value)
		map_remove(map, value);
}

static int note_thread(struct subjects *subjects, const struct ptwho_thread *news)
{
	struct ptwho_thread *thread = map_get(&subjects->threads, &news->tid);

	if (!thread)
		return -ENOMEM;
	*thread = *news;
	return 0;
}

static int note_vm(struct subjects *subjects, const struct ptwho_vcpu *vcpu, const char *name)
{
	struct identity *vm = map_get(&subjects->vms, &vcpu->vm_id);

	if (!vm)
		return -ENOMEM;
	*vm = NOBODY;
	name_vcpu(analysis_owners(subjects->analysis), NULL, vcpu, vm);
	if (*name)
		text_copy(vm->vm, sizeof(vm->vm), name, PTWHO_VM_NAME_BYTES);
	return 0;
}

int subjects_put(struct subjects *subjects, const struct ptwho_record *record, const void *payload)
{
	union payload as;

	record_read(&as, sizeof(as), record, payload);
	switch (record->version ? 0 : record->type) {
	case PTWHO_RECORD_SWITCH:
		if (!map_get(&subjects->switching, &record->cpu))
			return -ENOMEM;
		return note_thread(subjects, &as.thread);
	case PTWHO_RECORD_THREAD:
	case PTWHO_RECORD_FORK:
	case PTWHO_RECORD_EXEC:
	case PTWHO_RECORD_EXIT:
	case PTWHO_RECORD_RENAME:
		return note_thread(subjects, &as.thread);
	case PTWHO_RECORD_VCPU:
		return note_vm(subjects, &as.vcpu, "");
	case PTWHO_RECORD_VM:
		return note_vm(subjects,
			       &(struct ptwho_vcpu){ .vm_id = as.vm.vm_id, .vm_pid = as.vm.vm_pid },
			       as.vm.name);
	case PTWHO_RECORD_VCPU_END:
		if (as.vcpu.flags & PTWHO_VCPU_NESTED || subjects->ending_vm == as.vcpu.vm_id)
			return 0;
		forget(&subjects->vms, &subjects->ending_vm);
		subjects->ending_vm = as.vcpu.vm_id;
		return 0;
	default:
		return 0;
	}
}

void subjects_retire(struct subjects *subjects, const struct ptwho_record *record,
		     const void *payload)
{
	union payload as;

	record_read(&as, sizeof(as), record, payload);
	if (record->version)
		return;
	if (record->type == PTWHO_RECORD_SWITCH && as.change.leave == PTWHO_LEAVE_DEAD)
		forget(&subjects->threads, &record->tid);
	else if (record->type == PTWHO_RECORD_EXIT && !map_find(&subjects->switching, &record->cpu))
		forget(&subjects->threads, &as.thread.tid);
	else if (record->type == PTWHO_RECORD_EXEC && as.exec.old_tid != as.thread.tid)
		forget(&subjects->threads, &as.exec.old_tid);
}

static void name_vm(const struct subjects *subjects, uint64_t vm_id, struct identity *who)
{
	const struct identity *vm = map_find(&subjects->vms, &vm_id);

	if (!vm)
		return;
	who->vm_id = vm_id;
	who->vm_pid = vm->vm_pid;
	memcpy(who->vm, vm->vm, sizeof(who->vm));
	memcpy(who->vm_uuid, vm->vm_uuid, sizeof(who->vm_uuid));
}

/* KVM and guest events are attributed to their VM, whichever host thread recorded them. */
static void identify_vm(const struct subjects *subjects, unsigned int type,
			struct ptwho_event *event, struct identity *who)
{
	union payload as;

	record_read(&as, sizeof(as), &(struct ptwho_record){ .size = event->payload_size },
		    event->payload);
	switch (type) {
	case PTWHO_RECORD_VCPU:
	case PTWHO_RECORD_VCPU_END:
		name_vm(subjects, as.vcpu.vm_id, who);
		who->vcpu = (int32_t)as.vcpu.vcpu;
		break;
	case PTWHO_RECORD_VM:
		name_vm(subjects, as.vm.vm_id, who);
		break;
	case PTWHO_RECORD_GUEST_SPACE:
	case PTWHO_RECORD_GUEST_SPACE_END:
	case PTWHO_RECORD_GUEST_FORGET:
	case PTWHO_RECORD_GUEST_IMAGE:
	case PTWHO_RECORD_GUEST_IMAGE_COPY:
	case PTWHO_RECORD_GUEST_SWITCH:
	case PTWHO_RECORD_GUEST_CGROUP:
		*who = NOBODY;
		who->where = WHERE_GUEST;
		name_vm(subjects, as.guest.vm_id, who);
		event->pid = who->vm_pid;
		event->tid = NO_ID;
		if (type >= PTWHO_RECORD_GUEST_IMAGE)
			break;
		who->cr3 = as.guest.space.root ?: NO_ADDRESS;
		who->pid = as.guest.pid ?: NO_ID;
		text_copy(who->comm, sizeof(who->comm), as.guest.comm, sizeof(as.guest.comm));
		memcpy(who->process_comm, who->comm, sizeof(who->comm));
		break;
	default:
		break;
	}
}

void subjects_identify(const struct subjects *subjects, unsigned int type,
		       struct ptwho_event *event, struct identity *who)
{
	const struct ptwho_thread *thread =
		map_find(&subjects->threads, event->tid >= 0 ? &event->tid : &event->pid);

	*who = NOBODY;
	if (thread)
		analysis_identify(subjects->analysis, thread, who);
	if (thread && event->pid < 0)
		event->pid = thread->pid;
	who->where = event->pid >= 0 ? WHERE_HOST : WHERE_UNKNOWN;
	who->pid = event->pid;
	who->tid = event->tid;
	if (!event->version)
		identify_vm(subjects, type, event, who);
}

void subjects_init(struct subjects *subjects, const struct analysis *analysis)
{
	*subjects = (struct subjects){
		.analysis = analysis,
		.threads = MAP_OF(int32_t, struct ptwho_thread),
		.vms = MAP_OF(uint64_t, struct identity),
		.switching = MAP_OF(uint32_t, char),
	};
}

void subjects_done(struct subjects *subjects)
{
	map_clear(&subjects->threads);
	map_clear(&subjects->vms);
	map_clear(&subjects->switching);
}
