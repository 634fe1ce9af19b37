// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "service/namesakes.h"
#include "util/text.h"

struct place {
	char name[VM_NAME_BYTES];
	uint32_t number;
};

struct namesake {
	struct place place;
	void *taken; /* its entry in .taken, or NULL once it has ended */
};

void namesakes_init(struct namesakes *namesakes)
{
	namesakes->vms = MAP_OF(uint64_t, struct namesake);
	namesakes->taken = (struct map){ .key_size = sizeof(struct place) };
}

void namesakes_done(struct namesakes *namesakes)
{
	map_clear(&namesakes->vms);
	map_clear(&namesakes->taken);
}

static void release(struct namesakes *namesakes, struct namesake *vm)
{
	if (vm->taken)
		map_remove(&namesakes->taken, vm->taken);
	vm->taken = NULL;
}

void namesakes_release(struct namesakes *namesakes, const struct owners *owners)
{
	struct namesake *vm;

	namesakes->owners = owners;
	map_for_each(&namesakes->vms, vm) {
		if (!vm->taken)
			map_remove(&namesakes->vms, vm);
		else if (!owners_has_vm(owners, *(const uint64_t *)map_key(&namesakes->vms, vm)))
			release(namesakes, vm);
	}
}

/* From 1 up, or 0 if memory ran out. */
static uint32_t get_number(struct namesakes *namesakes, const struct identity *who)
{
	struct namesake *vm = map_get(&namesakes->vms, &who->vm_id);

	if (!vm)
		return 0;
	if (vm->place.number && !strcmp(vm->place.name, who->vm))
		return vm->place.number;

	release(namesakes, vm);
	vm->place = (struct place){ .number = 1 };
	memcpy(vm->place.name, who->vm, strlen(who->vm));
	while (map_find(&namesakes->taken, &vm->place))
		vm->place.number++;
	if (!owners_has_vm(namesakes->owners, who->vm_id))
		return vm->place.number;
	vm->taken = map_get(&namesakes->taken, &vm->place);
	return vm->taken ? vm->place.number : 0;
}

int namesakes_id(struct namesakes *namesakes, const struct identity *who, char ret[VM_ID_BYTES])
{
	uint32_t number;

	text_copy(ret, VM_ID_BYTES, who->vm_uuid, sizeof(who->vm_uuid));
	if (*ret || !who->vm_id)
		return 0;
	number = get_number(namesakes, who);
	if (number > 1)
		snprintf(ret, VM_ID_BYTES, "#%u", number);
	return number ? 0 : -ENOMEM;
}
