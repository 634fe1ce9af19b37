/* SPDX-License-Identifier: MIT */
/*
 * Names the processes of chosen VMs from their memory. It carries each VM's samples from the BPF
 * hook to a reader process, and the reader's findings to the recording.
 */
#ifndef LIVE_INTROSPECTOR_H
#define LIVE_INTROSPECTOR_H

#include "guest/agent_server.h"
#include "introspect/trouble.h"
#include "live/sideband.h"

/* A program that sets any must run reader_main() when it is given READER_ARGUMENT. */
struct introspect_config {
	char **vms; /* names, patterns or pids */
	size_t count;
	/* Told once of each trouble of a VM, or of a pattern, whose name it gets. */
	void (*warn)(enum memory_trouble trouble, const char *name);
};

/* A chosen VM, as of the last drain. */
struct introspected_vm {
	uint64_t id;
	int32_t pid;
	bool is_linux;	 /* as far as its registers tell */
	uint64_t booted; /* it may have run another kernel until then */
	const struct guest_machine *machine;
};

struct introspector;

/*
 * NULL if memory ran out. The config's list is only lent. By the first vCPU's record, *@sideband
 * must be open with SIDEBAND_SAMPLES.
 */
struct introspector *introspector_new(const struct introspect_config *config,
				      struct sideband *const *sideband);
/* Accepts NULL. Close the agent server first. */
void introspector_free(struct introspector *introspector);

/* For the agent server's config. */
struct guest_reader *introspector_reader(struct introspector *introspector);

/* The first if @previous is NULL, and NULL after the last. Accepts a NULL @introspector. */
const struct introspected_vm *introspector_next_vm(const struct introspector *introspector,
						   const struct introspected_vm *previous);

/* Whether a kernel is being searched for, and that has not failed before. Accepts NULL. */
bool introspector_is_searching(const struct introspector *introspector);

#endif /* LIVE_INTROSPECTOR_H */
