// SPDX-License-Identifier: MIT
#include "event/subjects.h"

#include <errno.h>

#include "capture/schemas.h"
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

static int note_vm(struct subjects *subjects, const struct ptwho_vm *news)
{
	struct ptwho_vm *vm = map_get(&subjects->vms, &news->vm_id);
	uint64_t *vm_id = map_get(&subjects->vmms, &news->vm_pid);

	if (!vm || !vm_id)
		return -ENOMEM;
	if (*news->name || !vm->vm_id)
		*vm = *news;
	*vm_id = news->vm_id;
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
		return note_vm(subjects, &(struct ptwho_vm){ as.vcpu.vm_id, as.vcpu.vm_pid });
	case PTWHO_RECORD_VM:
		return note_vm(subjects, &as.vm);
	default:
		return 0;
	}
}

static void forget_thread(struct subjects *subjects, int32_t tid)
{
	const uint64_t *vm_id = map_find(&subjects->vmms, &tid);

	if (vm_id)
		forget(&subjects->vms, vm_id);
	forget(&subjects->vmms, &tid);
	forget(&subjects->threads, &tid);
}

void subjects_retire(struct subjects *subjects, const struct ptwho_record *record,
		     const void *payload)
{
	union payload as;

	record_read(&as, sizeof(as), record, payload);
	if (record->version)
		return;
	if (record->type == PTWHO_RECORD_SWITCH && as.change.leave == PTWHO_LEAVE_DEAD)
		forget_thread(subjects, record->tid);
	else if (record->type == PTWHO_RECORD_EXIT && !map_find(&subjects->switching, &record->cpu))
		forget_thread(subjects, as.thread.tid);
	else if (record->type == PTWHO_RECORD_EXEC && as.exec.old_tid != as.thread.tid)
		forget(&subjects->threads, &as.exec.old_tid);
}

static void name_vm(const struct subjects *subjects, const uint64_t *vm_id, struct identity *who)
{
	const struct ptwho_vm *vm = vm_id ? map_find(&subjects->vms, vm_id) : NULL;

	if (!vm)
		return;
	who->vm_id = vm->vm_id;
	who->vm_pid = vm->vm_pid;
	text_copy(who->vm, sizeof(who->vm), vm->name, sizeof(vm->name));
}

static void identify_in_guest(const struct subjects *subjects, unsigned int type,
			      struct ptwho_event *event, struct identity *who)
{
	struct ptwho_guest_space space;

	record_read(&space, sizeof(space), &(struct ptwho_record){ .size = event->payload_size },
		    event->payload);
	who->where = WHERE_GUEST;
	name_vm(subjects, (const uint64_t *)&space.vm_id, who);
	event->pid = who->vm_pid;
	event->tid = NO_ID;
	if (type == PTWHO_RECORD_GUEST_FORGET)
		return;
	who->cr3 = space.space.root;
	who->pid = space.pid;
	text_copy(who->comm, sizeof(who->comm), space.comm, sizeof(space.comm));
	memcpy(who->process_comm, who->comm, sizeof(who->comm));
}

void subjects_identify(const struct subjects *subjects, unsigned int type,
		       struct ptwho_event *event, struct identity *who)
{
	const struct ptwho_thread *thread =
		map_find(&subjects->threads, event->tid >= 0 ? &event->tid : &event->pid);

	*who = NOBODY;
	if (provider_of(type) == PROVIDER_GUEST && event->schema && !event->version) {
		identify_in_guest(subjects, type, event, who);
		return;
	}
	if (thread)
		analysis_identify(subjects->analysis, thread, who);
	if (thread && event->pid < 0)
		event->pid = thread->pid;
	who->where = event->pid >= 0 ? WHERE_HOST : WHERE_UNKNOWN;
	who->pid = event->pid;
	who->tid = event->tid;
	/* KVM's own events are their VM's, in whichever thread they happen. */
	if (provider_of(type) == PROVIDER_KVM && !who->vm_id)
		name_vm(subjects, map_find(&subjects->vmms, &event->pid), who);
}

void subjects_init(struct subjects *subjects, const struct analysis *analysis)
{
	*subjects = (struct subjects){
		.analysis = analysis,
		.threads = MAP_OF(int32_t, struct ptwho_thread),
		.vms = MAP_OF(uint64_t, struct ptwho_vm),
		.vmms = MAP_OF(int32_t, uint64_t),
		.switching = MAP_OF(uint32_t, char),
	};
}

void subjects_done(struct subjects *subjects)
{
	map_clear(&subjects->threads);
	map_clear(&subjects->vms);
	map_clear(&subjects->vmms);
	map_clear(&subjects->switching);
}
