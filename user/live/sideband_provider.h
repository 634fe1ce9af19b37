/* SPDX-License-Identifier: MIT */
/*
 * A provider is one BPF object. To add hooks, give them a topic in sideband.h and write them with
 * bpf/emit.h. Prefer switching them on by topic in an existing object: libbpf reads the kernel's
 * BTF anew for each object, and that is much of the time it takes to start. Prefer tracepoints to
 * fentry, which has to patch the kernel's text.
 */
#ifndef LIVE_SIDEBAND_PROVIDER_H
#define LIVE_SIDEBAND_PROVIDER_H

#include <bpf/libbpf.h>

#include "live/bpf/shared.h"
#include "live/sideband.h"

struct sideband_provider {
	const char *name;
	unsigned int topics;
	/*
	 * NULL for a provider that we cannot do without. Otherwise it tells whether there is
	 * anything to attach to; it is asked again until there is, and a failure is not fatal.
	 */
	bool (*ready)(void);
	int (*attach)(struct sideband *sideband, unsigned int topics, void **ret_state);
	/* Optional: a sink that finishes its hooks' records, and passes all records to @next. */
	struct record_sink *(*complete)(void *state, struct record_sink *next);
	int (*dump)(struct sideband *sideband, void *state, struct record_sink *sink);
	/* Optional: see struct vmm_witness. */
	struct vmm_command (*recall_command)(void *state, uint64_t vm_id);
	void (*detach)(void *state);
};

extern const struct sideband_provider sideband_process_provider;
extern const struct sideband_provider sideband_kvm_provider;
extern const struct sideband_provider sideband_image_provider;
extern const struct sideband_provider sideband_task_provider;

/* Loads an opened object, with the shared maps in place of those of bpf/emit.h. */
int sideband_load(struct sideband *sideband, struct bpf_object_skeleton *skeleton);
/* For a provider that has attached topics which cannot be asked for. */
void sideband_add_topics(struct sideband *sideband, unsigned int topics);
/* For an object's variable of that name. The process provider completes it. */
struct kernel_layout *sideband_layout(struct sideband *sideband);
/* What the provider's .attach gave, or NULL. */
void *sideband_state(const struct sideband *sideband, const struct sideband_provider *provider);
/* Runs an attached iterator and sends what it writes. */
int sideband_iterate(struct bpf_link *iterator, struct record_sink *sink);
/* The first watched CPU from this one on, online or not; -1 if there is none. */
int sideband_next_cpu(const struct sideband *sideband, int cpu);

#endif /* LIVE_SIDEBAND_PROVIDER_H */
