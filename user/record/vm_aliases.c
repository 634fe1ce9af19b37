// SPDX-License-Identifier: MIT
#include <stddef.h>
#include <stdlib.h>

#include "record/vm_aliases.h"
#include "util/array.h"
#include "util/util.h"

struct known_vm {
	uint64_t recording; /* the last that stated it */
	uint64_t born;	    /* its VMM's process; 0 if that is not known */
	int32_t pid;
	char uuid[PTWHO_VM_UUID_BYTES];
};

struct known_vcpu {
	uint64_t vm_id;
	int64_t tsc_offset;
};

static uint64_t first_id(const struct vm_aliases *aliases, uint64_t vm_id)
{
	const uint64_t *first = map_find(&aliases->aliases, &vm_id);

	return first ? *first : vm_id;
}

static bool is_new(const struct vm_aliases *aliases, uint64_t vm_id)
{
	return !map_find(&aliases->vms, &vm_id) && !map_find(&aliases->aliases, &vm_id);
}

/* Sends a record whose payload has @count ids in a row at @offset. */
static int put_with_ids(struct vm_aliases *aliases, const struct ptwho_record *record,
			const void *payload, size_t offset, size_t count)
{
	uint64_t id;

	if (!map_count(&aliases->aliases) || !count || record->size < offset + count * sizeof(id))
		return record_put(aliases->next, record, payload);
	if (array_reserve(&aliases->copy, &aliases->copy_capacity, record->size))
		return -ENOMEM;
	memcpy(aliases->copy, payload, record->size);
	for (uint8_t *at = aliases->copy + offset; count--; at += sizeof(id)) {
		memcpy(&id, at, sizeof(id));
		id = first_id(aliases, id);
		memcpy(at, &id, sizeof(id));
	}
	return record_put(aliases->next, record, aliases->copy);
}

static int release_vm(struct vm_aliases *aliases)
{
	if (!aliases->holds_vm)
		return 0;
	aliases->holds_vm = false;
	return put_with_ids(aliases, &aliases->held_record, &aliases->held_vm, 0, 1);
}

static void forget_vms(struct vm_aliases *aliases)
{
	map_clear(&aliases->vms);
	map_clear(&aliases->vcpus);
	map_clear(&aliases->aliases);
}

static void note_host(struct vm_aliases *aliases, const struct ptwho_record *record,
		      const void *payload)
{
	struct ptwho_host host;

	record_read(&host, sizeof(host), record, payload);
	if (memcmp(aliases->boot_id, host.boot_id, sizeof(host.boot_id)) != 0)
		forget_vms(aliases);
	memcpy(aliases->boot_id, host.boot_id, sizeof(host.boot_id));
	map_clear(&aliases->births);
	aliases->recording++;
}

static int note_birth(struct vm_aliases *aliases, const struct ptwho_record *record,
		      const void *payload)
{
	struct ptwho_thread thread;
	uint64_t *born;

	record_read(&thread, sizeof(thread), record, payload);
	born = map_get(&aliases->births, &thread.pid);
	if (!born)
		return -ENOMEM;
	*born = thread.process_born;
	return 0;
}

static void note_exit(struct vm_aliases *aliases, const struct ptwho_record *record,
		      const void *payload)
{
	struct ptwho_exit exit;
	uint64_t *born;

	record_read(&exit, sizeof(exit), record, payload);
	born = exit.last ? map_find(&aliases->births, &exit.thread.pid) : NULL;
	if (born)
		map_remove(&aliases->births, born);
}

/*
 * The id under which an earlier recording knew this vCPU's VM, or 0. The same process and VMCS are
 * not enough, since a process may close one VM and open another, which then gets the same pages.
 * That VM would have another TSC offset. So has a guest that rebooted, but its UUID still tells.
 */
static uint64_t find_earlier(const struct vm_aliases *aliases, const struct ptwho_vcpu *vcpu,
			     const struct known_vm *now)
{
	const struct known_vcpu *known = map_find(&aliases->vcpus, &vcpu->vmcs);
	const struct known_vm *vm = known ? map_find(&aliases->vms, &known->vm_id) : NULL;

	if (!vm || vm->recording == now->recording || !vm->born || vm->born != now->born ||
	    vm->pid != now->pid)
		return 0;
	/* Numbers only grow, so this is an older VM, which an overlapping snapshot states again. */
	if (vcpu->vm_id < known->vm_id)
		return 0;
	if (*vm->uuid && *now->uuid)
		return memcmp(vm->uuid, now->uuid, sizeof(vm->uuid)) ? 0 : known->vm_id;
	return known->tsc_offset == vcpu->tsc_offset ? known->vm_id : 0;
}

static int note_vcpu(struct vm_aliases *aliases, const struct ptwho_vcpu *vcpu)
{
	const uint64_t *born = map_find(&aliases->births, &vcpu->vm_pid);
	struct known_vm now = { aliases->recording, born ? *born : 0, vcpu->vm_pid }, *vm;
	struct known_vcpu *known;
	uint64_t id, *alias;

	if (aliases->held_vm.vm_id == vcpu->vm_id)
		memcpy(now.uuid, aliases->held_vm.uuid, sizeof(now.uuid));
	id = is_new(aliases, vcpu->vm_id) ? find_earlier(aliases, vcpu, &now) : 0;
	if (id) {
		alias = map_get(&aliases->aliases, &vcpu->vm_id);
		if (!alias)
			return -ENOMEM;
		*alias = id;
	}

	id = first_id(aliases, vcpu->vm_id);
	vm = map_get(&aliases->vms, &id);
	known = map_get(&aliases->vcpus, &vcpu->vmcs);
	if (!vm || !known)
		return -ENOMEM;
	*vm = now;
	*known = (struct known_vcpu){ id, vcpu->tsc_offset };
	return 0;
}

/* vCPUs end only with their VM. Its alias stays, since its guest's records may still come. */
static void end_vcpu(struct vm_aliases *aliases, const struct ptwho_vcpu *vcpu)
{
	uint64_t id = first_id(aliases, vcpu->vm_id);
	struct known_vcpu *known = map_find(&aliases->vcpus, &vcpu->vmcs);
	struct known_vm *vm = map_find(&aliases->vms, &id);

	if (known && known->vm_id == id)
		map_remove(&aliases->vcpus, known);
	if (vm)
		map_remove(&aliases->vms, vm);
}

static int put_vcpu(struct vm_aliases *aliases, const struct ptwho_record *record,
		    const void *payload)
{
	struct ptwho_vcpu vcpu;
	int err = 0;

	record_read(&vcpu, sizeof(vcpu), record, payload);
	if (record->type == PTWHO_RECORD_VCPU)
		err = note_vcpu(aliases, &vcpu);
	else
		end_vcpu(aliases, &vcpu);
	err = err ?: release_vm(aliases);
	return err ?: put_with_ids(aliases, record, payload, offsetof(struct ptwho_vcpu, vm_id), 1);
}

static int put_vm(struct vm_aliases *aliases, const struct ptwho_record *record,
		  const void *payload)
{
	record_read(&aliases->held_vm, sizeof(aliases->held_vm), record, payload);
	if (aliases->recording < 2 || !is_new(aliases, aliases->held_vm.vm_id))
		return put_with_ids(aliases, record, payload, 0, 1);
	aliases->holds_vm = true;
	aliases->held_record = *record;
	aliases->held_record.size = min_u64(record->size, sizeof(aliases->held_vm));
	return 0;
}

int vm_aliases_put(struct vm_aliases *aliases, const struct ptwho_record *record,
		   const void *payload)
{
	int err;

	if (record->type == PTWHO_RECORD_VCPU || record->type == PTWHO_RECORD_VCPU_END)
		return put_vcpu(aliases, record, payload);
	err = release_vm(aliases);
	if (err)
		return err;

	switch (record->type) {
	case PTWHO_RECORD_HOST:
		note_host(aliases, record, payload);
		break;
	case PTWHO_RECORD_THREAD:
	case PTWHO_RECORD_FORK:
		err = note_birth(aliases, record, payload);
		break;
	case PTWHO_RECORD_EXIT:
		note_exit(aliases, record, payload);
		break;
	case PTWHO_RECORD_VM:
		return put_vm(aliases, record, payload);
	case PTWHO_RECORD_VM_EXIT:
		return put_with_ids(aliases, record, payload, 0, 1);
	case PTWHO_RECORD_GUEST_HORIZON:
		return put_with_ids(aliases, record, payload, 0, record->size / sizeof(uint64_t));
	default:
		/* All other records of guests begin with their VM's id. */
		if (record->type >> 8 == PTWHO_RECORD_GUEST_SPACE >> 8)
			return put_with_ids(aliases, record, payload, 0, 1);
	}
	return err ?: record_put(aliases->next, record, payload);
}

void vm_aliases_init(struct vm_aliases *aliases, struct record_sink *next)
{
	*aliases = (struct vm_aliases){
		.next = next,
		.births = MAP_OF(int32_t, uint64_t),
		.vms = MAP_OF(uint64_t, struct known_vm),
		.vcpus = MAP_OF(uint64_t, struct known_vcpu),
		.aliases = MAP_OF(uint64_t, uint64_t),
	};
}

void vm_aliases_done(struct vm_aliases *aliases)
{
	forget_vms(aliases);
	map_clear(&aliases->births);
	free(aliases->copy);
}
