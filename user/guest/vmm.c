// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "guest/vmm.h"
#include "util/io.h"
#include "util/text.h"
#include "util/util.h"

#define MAX_COMMAND_BYTES (256u << 10)
#define EPT_PARAMETER	  "/sys/module/kvm_intel/parameters/ept"

static const char *skip_prefix(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) ? NULL : text + strlen(prefix);
}

/* Copies a value of a QEMU option, in which two commas stand for one. Returns what follows it. */
static const char *copy_value(char *to, size_t size, const char *from)
{
	size_t length = 0;

	for (; *from && (*from != ',' || from[1] == ','); from += *from == ',' ? 2 : 1) {
		if (length + 1 < size)
			to[length++] = *from;
	}
	if (size)
		to[length] = '\0';
	return *from ? from + 1 : from;
}

/* libvirt writes "guest=web01,debug-threads=on", and Proxmox "web01,debug-threads=on". */
static void take_qemu_name(struct vmm_facts *facts, const char *list)
{
	if (list[strcspn(list, "=,")] != '=')
		list = copy_value(facts->name, sizeof(facts->name), list);
	while (*list) {
		const char *name = skip_prefix(list, "guest=");

		list = name ? copy_value(facts->name, sizeof(facts->name), name) :
			      copy_value(NULL, 0, list);
	}
}

/* "vhost-vsock-pci,guest-cid=3", or the same in JSON. */
static void take_cid(struct vmm_facts *facts, const char *device)
{
	const char *value = strstr(device, "guest-cid");

	if (!value || !strstr(device, "vhost-vsock"))
		return;
	value += strlen("guest-cid");
	facts->cid = strtoul(value + strspn(value, "=\": "), NULL, 0);
}

void vmm_parse(const char *arguments, size_t size, struct vmm_facts *ret)
{
	const char *option = "", *id = NULL, *end;

	*ret = (struct vmm_facts){};
	for (const char *at = arguments; (end = memchr(at, '\0', arguments + size - at));
	     at = end + 1) {
		if (!strcmp(option, "-name") || !strcmp(option, "--name"))
			take_qemu_name(ret, at);
		else if (!strcmp(option, "-device") || !strcmp(option, "--device"))
			take_cid(ret, at);
		else if (!strcmp(option, "--id"))
			id = at;
		else
			id = skip_prefix(at, "--id=") ?: id;
		option = at;
	}
	if (id && !*ret->name)
		text_copy(ret->name, sizeof(ret->name), id, strlen(id));
}

/* The window is empty if the file cannot be read. */
static void read_file(struct window *file, const char *path)
{
	*file = (struct window){ .fd = open(path, O_RDONLY | O_CLOEXEC) };
	if (file->fd < 0)
		return;
	if (window_fill(file, MAX_COMMAND_BYTES))
		file->size = 0;
	close(file->fd);
}

static void read_process_file(struct window *file, int32_t pid, const char *name)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	read_file(file, path);
}

/* Checks the comm: in another pid namespace, or after a quick exit, the pid may be another's. */
static bool is_same_process(const struct ptwho_vcpu *vcpu)
{
	size_t length = strnlen(vcpu->vmm_comm, sizeof(vcpu->vmm_comm));
	struct window comm;
	bool same;

	read_process_file(&comm, vcpu->vm_pid, "comm");
	same = comm.size == length + 1 && !memcmp(comm.bytes, vcpu->vmm_comm, length);
	window_done(&comm);
	return same;
}

void vmm_inspect(const struct ptwho_vcpu *vcpu, struct vmm_facts *ret)
{
	struct window file;

	*ret = (struct vmm_facts){};
	read_process_file(&file, vcpu->vm_pid, "cmdline");
	if (file.size && is_same_process(vcpu))
		vmm_parse((const char *)file.bytes, file.size, ret);
	window_done(&file);

	read_file(&file, EPT_PARAMETER);
	if (file.size && file.bytes[0] == 'N')
		ret->flags |= PTWHO_VM_SHADOW_PAGING;
	window_done(&file);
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
