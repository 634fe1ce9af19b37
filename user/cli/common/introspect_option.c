// SPDX-License-Identifier: MIT
#include "cli/common/introspect_option.h"

#define USE_THE_AGENT "; use the agent or a table"

static void warn_of_memory(enum memory_trouble trouble, const char *name)
{
	static const char *const reasons[] = {
		[MEMORY_NOT_BOOTED] = "no 64-bit system has started in it" USE_THE_AGENT,
		[MEMORY_NO_ANCHOR] =
			"its guest uses neither KVM's steal time nor PV EOI, by which its CPUs are told apart; let the VMM offer one, or use the agent",
		[MEMORY_NO_KERNEL] =
			"no Linux kernel that has finished booting was found in the part that is not swapped out" USE_THE_AGENT,
		[MEMORY_SEVERAL_KERNELS] =
			"several kernels there look like the running one; restart the VMM, or use the agent",
		[MEMORY_NOT_RESIDENT] =
			"its kernel's symbols are swapped out, and ptwho swaps nothing in; read /proc/kallsyms in the guest, or use the agent",
		[MEMORY_NO_SYMBOLS] =
			"its kernel has no kallsyms in a form that is known" USE_THE_AGENT,
		[MEMORY_NO_LAYOUT] =
			"its kernel's tasks could not be made out; build it with BTF and KALLSYMS_ALL, or use the agent",
		[MEMORY_NOT_LINUX] = "its guest is not 64-bit Linux 4.20 or later; use a table",
		[MEMORY_ENCRYPTED] = "that memory is private or encrypted" USE_THE_AGENT,
		[MEMORY_SHADOW_PAGING] = "KVM runs with ept=0; load kvm_intel with ept=1",
		[MEMORY_NO_PERMISSION] =
			"reading it takes CAP_SYS_PTRACE; run as root, or give the service the drop-in of introspection.md",
		[MEMORY_NO_READER] =
			"the process that reads it cannot be started; check that /proc is mounted and that the kernel has seccomp",
		[MEMORY_READER_LOST] =
			"the process that reads it has died or fallen behind, and will be started again; is the guest corrupt, or the host overloaded?",
	};

	if (trouble == MEMORY_NO_SUCH_VM)
		cli_warning(
			"--introspect %s: there was no such VM; 'ptwho report --by vm' lists their names",
			name);
	else if (trouble == MEMORY_NESTED)
		cli_warning("VM %s runs guests of its own, whose processes are shown by CR3", name);
	else if (trouble == MEMORY_TOO_MANY_VCPUS)
		cli_warning(
			"VM %s: at most 512 vCPUs are introspected, so some of its processes are shown by CR3; name fewer VMs",
			name);
	else
		cli_warning(
			"VM %s: its processes are shown by CR3 and not named from its memory: %s",
			name, reasons[trouble]);
}

const char *option_introspect(void *field, const char *value)
{
	struct introspect_config *config = field;

	if (!value || !*value)
		return "a VM's name, a pattern such as 'web*', or the VMM's pid";
	config->vms = cli_need(reallocarray(config->vms, config->count + 1, sizeof(*config->vms)));
	config->vms[config->count++] = cli_need(strdup(value));
	config->warn = warn_of_memory;
	return NULL;
}

void introspect_option_done(struct introspect_config *config)
{
	for (size_t i = 0; i < config->count; i++)
		free(config->vms[i]);
	free(config->vms);
}
