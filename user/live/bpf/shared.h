/* SPDX-License-Identifier: MIT */
/* The memory that the BPF programs share with user space. */
#ifndef LIVE_BPF_SHARED_H
#define LIVE_BPF_SHARED_H

#include <ptwho/record.h>

#define SLOT_PAYLOAD_BYTES 96

/* Turns kernel addresses into physical ones. Both values are randomised at boot. */
struct kernel_layout {
	__u64 page_offset_base;
	__u64 phys_base;
};

/* Page tables that no process owns. Those that a kernel lacks, or hides, stay zero. */
enum kernel_space {
	KERNEL_SPACE_INIT,
	KERNEL_SPACE_POKING,
	KERNEL_SPACE_EFI,
	KERNEL_SPACES
};

struct dumped_thread {
	struct ptwho_record record;
	struct ptwho_placed_thread placed;
};

struct slot {
	struct ptwho_record record;
	__u8 payload[SLOT_PAYLOAD_BYTES];
};

struct drops {
	__u64 count;
	__u64 since;	/* the time of the first drop that is not yet reported */
	__u64 reported; /* written by the reader */
};

/*
 * A CPU's own queue: .slots entries of the slot array, from .first on. Queue 0 has no slots and
 * counts the drops of the shared ring; CPU n has queue n + 1.
 */
struct cpu_queue {
	__u64 head;
	__u32 first;
	__u32 slots; /* a power of two, or 0 if this CPU is not watched */
	struct drops drops;
	/* For the KVM programs, which find these here with the look-up that they need anyway. */
	__u32 vcpu_thread; /* the index of the thread that last entered a guest on this CPU */
	__u32 in_guest;	   /* that entry has had no exit yet */
	__u64 padding[2];
	__u64 tail; /* written by the reader, on a cache line of its own */
	__u64 more_padding[7];
};

/*
 * The start of a VMM's command line. It may hold secrets, so it is no record: nothing that handles
 * records can store it by mistake. VM number n has entry n % VMM_COMMANDS of an array.
 */
#define VMM_COMMANDS	  128
#define VMM_COMMAND_BYTES 8192

struct vmm_command_copy {
	__u64 vm_id; /* 0 while it is being written */
	__u64 size;  /* of the whole command line */
	char arguments[VMM_COMMAND_BYTES];
};

#define SHARED_QUEUE	  0
#define QUEUE_OF_CPU(cpu) ((cpu) + 1)

#endif /* LIVE_BPF_SHARED_H */
