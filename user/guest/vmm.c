// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "guest/vm_name.h"
#include "guest/vmm.h"
#include "guest/vmm_proc.h"
#include "util/text.h"
#include "util/util.h"

#define EPT_PARAMETER "/sys/module/kvm_intel/parameters/ept"

static const char *skip_prefix(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) ? NULL : text + strlen(prefix);
}

/* The length of the first item of a QEMU option's list, in which two commas stand for one. */
static size_t item_length(const char *list)
{
	const char *at = list;

	while (*at && (*at != ',' || at[1] == ','))
		at += *at == ',' ? 2 : 1;
	return at - list;
}

/* The rest of the list from the value of the last item that begins with @key, or NULL. */
static const char *find_value(const char *list, const char *key)
{
	const char *value = NULL;

	while (*list) {
		value = skip_prefix(list, key) ?: value;
		list += item_length(list);
		list += *list == ',';
	}
	return value;
}

/* Copies the first item of @list, which may be NULL. */
static int copy_item(char *to, size_t size, const char *list)
{
	size_t length = 0, end = list ? item_length(list) : 0;
	char *item = malloc(end + 1);

	if (!item)
		return -ENOMEM;
	for (size_t i = 0; i < end; i += list[i] == ',' ? 2 : 1)
		item[length++] = list[i];
	vm_name_fit(to, size, item, length);
	free(item);
	return 0;
}

/* libvirt writes "guest=web01,debug-threads=on", and Proxmox "web01,debug-threads=on". */
static const char *find_name(const char *list)
{
	const char *name = find_value(list, "guest=");

	return name || list[strcspn(list, "=,")] == '=' ? name : list;
}

/* "vhost-vsock-pci,guest-cid=3", or the same in JSON. */
static const char *find_qemu_cid(const char *device)
{
	const char *value = strstr(device, "guest-cid");

	if (!value || !strstr(device, "vhost-vsock"))
		return NULL;
	value += strlen("guest-cid");
	return value + strspn(value, "=\": ");
}

/*
 * crosvm's "3" or "cid=3,device=...". cloud-hypervisor has the same option, but with a Unix socket
 * in place of vhost-vsock. Its address is then private to the VM, and most VMs have 3.
 */
static const char *find_crosvm_cid(const char *list)
{
	if (find_value(list, "socket=") || find_value(list, "sock="))
		return NULL;
	return find_value(list, "cid=") ?: list;
}

/* Where each value begins in the command line, or NULL. The last one given counts. */
struct values {
	const char *name, *cid;
	const char *id;		 /* Proxmox, Firecracker */
	const char *uuid;	 /* libvirt */
	const char *smbios_uuid; /* Proxmox, cloud-hypervisor */
};

/* QEMU takes each option with one dash or two, and the others also take "--option=value". */
static const char *value_of(const char *option, const char *previous, const char *argument)
{
	const char *name = skip_prefix(previous, "--") ?: skip_prefix(previous, "-");
	const char *rest = skip_prefix(skip_prefix(argument, "--") ?: "", option);

	if (name && !strcmp(name, option))
		return argument;
	return rest ? skip_prefix(rest, "=") : NULL;
}

static void take_argument(struct values *values, const char *previous, const char *argument)
{
	const char *value;

	if ((value = value_of("name", previous, argument)))
		values->name = find_name(value) ?: values->name;
	else if ((value = value_of("id", previous, argument)))
		values->id = value;
	else if ((value = value_of("uuid", previous, argument)))
		values->uuid = value;
	else if ((value = value_of("smbios", previous, argument)) ||
		 (value = value_of("platform", previous, argument)))
		values->smbios_uuid = find_value(value, "uuid=") ?: values->smbios_uuid;
	else if ((value = value_of("device", previous, argument)))
		values->cid = find_qemu_cid(value) ?: values->cid;
	else if ((value = value_of("vsock", previous, argument)) ||
		 (value = value_of("cid", previous, argument)))
		values->cid = find_crosvm_cid(value);
}

int vmm_parse(const char *arguments, size_t size, struct vmm_facts *ret)
{
	const char *previous = "", *end, *id;
	struct values values = {};

	for (const char *at = arguments; (end = memchr(at, '\0', arguments + size - at));
	     at = end + 1) {
		/* What follows belongs to a program that the VMM runs in its guest. */
		if (!strcmp(at, "--"))
			break;
		take_argument(&values, previous, at);
		previous = at;
	}
	id = values.id ?: values.uuid ?: values.smbios_uuid;
	/* QEMU gives this one to every VM that has none. */
	if (id && skip_prefix(id, "00000000-0000-0000-0000-000000000000"))
		id = NULL;

	*ret = (struct vmm_facts){ .cid = values.cid ? strtoul(values.cid, NULL, 0) : 0 };
	return copy_item(ret->name, sizeof(ret->name), values.name ?: id) ?:
		       copy_item(ret->uuid, sizeof(ret->uuid), id);
}

int vmm_inspect(const struct ptwho_vcpu *vcpu, const struct vmm_witness *witness,
		struct vmm_facts *ret)
{
	struct vmm_command command = {};
	struct window file = {};
	int err;

	*ret = (struct vmm_facts){};
	if (witness->recall)
		command = witness->recall(witness->context, vcpu->vm_id);
	if (!command.is_whole)
		vmm_read_own_file(&file, vcpu, "cmdline");
	if (file.size)
		command = (struct vmm_command){ (const char *)file.bytes, file.size };
	err = command.size ? vmm_parse(command.arguments, command.size, ret) : 0;
	window_done(&file);

	if (!*ret->name)
		vmm_find_unit(vcpu, ret->unit);

	vmm_read_file(&file, EPT_PARAMETER);
	if (file.size && file.bytes[0] == 'N')
		ret->flags |= PTWHO_VM_SHADOW_PAGING;
	window_done(&file);
	return err;
}

void vmm_choose_name(struct vmm_facts *facts, const struct ptwho_vcpu *vcpu, bool shares_unit)
{
	if (*facts->unit && !shares_unit) {
		memcpy(facts->name, facts->unit, sizeof(facts->name));
		return;
	}
	memset(facts->name, 0, sizeof(facts->name));
	if (facts->cid)
		snprintf(facts->name, sizeof(facts->name), "%.*s-cid%u", PTWHO_COMM_BYTES,
			 vcpu->vmm_comm, facts->cid);
}

void vmm_label(char label[PTWHO_VM_NAME_BYTES], const char name[PTWHO_VM_NAME_BYTES],
	       const struct ptwho_vcpu *vcpu)
{
	if (*name)
		text_copy(label, PTWHO_VM_NAME_BYTES, name, PTWHO_VM_NAME_BYTES);
	else
		snprintf(label, PTWHO_VM_NAME_BYTES, "%.*s-%d", PTWHO_COMM_BYTES, vcpu->vmm_comm,
			 vcpu->vm_pid);
}
