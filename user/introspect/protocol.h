/* SPDX-License-Identifier: MIT */
/*
 * What the recorder and a VM's reader process say to each other: one struct to a datagram, cut off
 * after its last item. The reader parses what the guest controls, so the recorder does not trust
 * it.
 */
#ifndef INTROSPECT_PROTOCOL_H
#define INTROSPECT_PROTOCOL_H

#include "introspect/findings.h"
#include "introspect/image.h"

/* The reader is this program, run again with these descriptors. */
enum {
	READER_SOCKET = 3,
	READER_MEM,
	READER_PAGEMAP,
	READER_FDS
};

#define ITEMS_AT_ONCE 64

/* What KVM knows of a VM. */
struct guest_machine {
	struct guest_registers registers;
	struct guest_slots slots;
	uint64_t anchors[MAX_SAMPLED_VCPUS]; /* see kernel_find_current(); 0 for none */
};

enum request_kind {
	REQUEST_MACHINE, /* the first, and again when it changes. Answered by REPLY_KERNEL */
	REQUEST_SAMPLES,
	REQUEST_TICK,  /* all samples up to .time have been sent */
	REQUEST_FLUSH, /* the same, and the names up to then are wanted at once */
};

struct request {
	uint64_t kind;
	union {
		struct guest_machine machine;
		struct guest_sample samples[ITEMS_AT_ONCE];
		uint64_t time;
	};
};

enum reply_kind {
	REPLY_TROUBLE, /* the last */
	REPLY_KERNEL,
	REPLY_FINDINGS,
	REPLY_WATERMARK, /* all findings up to .time have been sent */
};

struct sampling_plan {
	struct guest_layout layout;
	uint64_t currents[MAX_SAMPLED_VCPUS]; /* from kernel_find_current() */
};

struct reply {
	uint64_t kind;
	union {
		uint64_t trouble; /* enum memory_trouble */
		struct sampling_plan plan;
		struct finding findings[ITEMS_AT_ONCE];
		uint64_t time;
	};
};

/* Given this argument, ptwho runs as the reader. */
#define READER_ARGUMENT "--read-guest-memory"

#endif /* INTROSPECT_PROTOCOL_H */
