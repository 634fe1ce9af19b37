/* SPDX-License-Identifier: MIT */
/* Why a VM's processes cannot be named from its memory. */
#ifndef INTROSPECT_TROUBLE_H
#define INTROSPECT_TROUBLE_H

enum memory_trouble {
	MEMORY_FINE,
	/* These may pass, as while a guest boots. */
	MEMORY_NOT_BOOTED, /* no vCPU has a 64-bit system call entry */
	MEMORY_NO_ANCHOR,  /* no vCPU has a steal-time or PV-EOI area */
	MEMORY_NO_KERNEL,
	MEMORY_SEVERAL_KERNELS,
	MEMORY_NOT_RESIDENT,
	MEMORY_NO_SYMBOLS,
	MEMORY_NO_LAYOUT,
	/* These are told at once. */
	MEMORY_NOT_LINUX,
	MEMORY_ENCRYPTED,
	MEMORY_SHADOW_PAGING,
	MEMORY_NESTED, /* only its own guests' processes go unnamed */
	MEMORY_TOO_MANY_VCPUS,
	MEMORY_NO_PERMISSION,
	MEMORY_NO_READER,   /* the process that reads it cannot be started */
	MEMORY_READER_LOST, /* that process died, lagged or sent nonsense */
	MEMORY_NO_SUCH_VM,  /* at the end: nothing matched a pattern */
};

#endif /* INTROSPECT_TROUBLE_H */
