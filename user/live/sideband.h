/* SPDX-License-Identifier: MIT */
/*
 * Sideband: what the kernel knows and the trace does not say, as records from BPF programs. It
 * needs neither PT nor the module. To add hooks, see sideband_provider.h.
 */
#ifndef LIVE_SIDEBAND_H
#define LIVE_SIDEBAND_H

#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>

#include "guest/vmm.h"
#include "record/sink.h"

/* The hooks never wake the reader, so it has to drain this often. */
#define SIDEBAND_PERIOD_MS 20

#define SIDEBAND_MIN_BYTES     (4ULL << 10)
#define SIDEBAND_DEFAULT_BYTES (2ULL << 20)
#define SIDEBAND_MAX_BYTES     (256ULL << 20)

enum sideband_topic {
	SIDEBAND_PROCESSES = 1 << 0, /* threads, fork, exec, exit, rename, address spaces */
	SIDEBAND_SWITCHES = 1 << 1,  /* switches, and who runs at a dump */
	SIDEBAND_VCPUS = 1 << 2,     /* from whenever kvm_intel is loaded */
	SIDEBAND_EXITS = 1 << 3,     /* with SIDEBAND_VCPUS: VM exits, and wakes of vCPU threads */
	SIDEBAND_WAKES = 1 << 4,     /* wakes of every thread */

	SIDEBAND_IMAGES = 1 << 8,	  /* executable mappings */
	SIDEBAND_STACKS = 1 << 9,	  /* call stacks, for the records of the other topics */
	SIDEBAND_ATTRIBUTES = 1 << 10,	  /* threads' priorities and deadlines */
	SIDEBAND_COMMAND_LINES = 1 << 11, /* in exec records */
	SIDEBAND_CODE_PAGES = 1 << 12,	  /* with SIDEBAND_IMAGES: copies of anonymous code */

	/* These are not asked for. They come with the switches and the exits, where the host has
	 * them. */
	SIDEBAND_CGROUPS = 1 << 16,
	SIDEBAND_QUOTAS = 1 << 17,

	SIDEBAND_SAMPLES = 1 << 24, /* with SIDEBAND_EXITS: the hooks of samplers.h */
};

#define SIDEBAND_ATTRIBUTION \
	(SIDEBAND_PROCESSES | SIDEBAND_SWITCHES | SIDEBAND_VCPUS | SIDEBAND_EXITS)

#define SIDEBAND_TASKS (SIDEBAND_WAKES | SIDEBAND_ATTRIBUTES)

/* Each call is optional. */
struct sideband_observer {
	/* Takes libbpf's warnings, the verifier's log among them. */
	void (*log)(const char *format, va_list arguments);
	/* An optional provider has failed to attach or, with @error 0, has attached late. */
	void (*changed)(const char *provider, int error);
};

struct sideband_config {
	unsigned int topics;
	/* A bitmap of PTWHO_MAX_CPUS bits: whose switches are wanted. NULL or empty means all. */
	const __u64 *cpus;
	/* The size of each per-CPU queue: a power of two, or 0. The shared ring is twice that. */
	uint64_t buffer_bytes;
	uint64_t ring_bytes; /* if not 0, the shared ring's size instead: a power of two */
	/*
	 * The module supplies these two. If 0 they are looked up, which takes CAP_SYSLOG and
	 * KALLSYMS_ALL.
	 */
	uint64_t page_offset_base;
	uint64_t phys_base;
	struct sideband_observer observer;
};

struct sideband;

/*
 * Attaches the hooks. What they send or drop meanwhile is discarded, so follow it with a dump.
 * Returns -EPERM without the capabilities, -ENODATA on a kernel without BTF, -EADDRNOTAVAIL if
 * page_offset_base was not given and cannot be found, or libbpf's error.
 */
int sideband_open(const struct sideband_config *config, struct sideband **ret);
/* Accepts NULL. */
void sideband_close(struct sideband *sideband);

/* The topics whose hooks are attached now. */
unsigned int sideband_topics(const struct sideband *sideband);

/*
 * Sends the present state: the kernel's address spaces, every thread, who runs on each CPU, every
 * vCPU. With the records of all later drains, it needs nothing that came before.
 */
int sideband_dump(struct sideband *sideband, struct record_sink *sink);

/*
 * Sends every record older than the call, and returns 0. Returns 1 if it had to stop at a record
 * that its hook is still writing: call again before relying on what is older. Errors are the sink's
 * or a dump's.
 *
 * After a drop it sends a PTWHO_RECORD_SIDEBAND_LOST, and then a dump as soon as record/dump_pace.h
 * allows one. Until then, each call states a loss of the shared ring as lasting.
 */
int sideband_drain(struct sideband *sideband, struct record_sink *sink);
/* Sends only what the CPUs' own queues hold. Returns 0 or the sink's error. */
int sideband_drain_cpus(struct sideband *sideband, struct record_sink *sink);

/* Has the command lines of VMs that began while the hooks were attached. */
struct vmm_witness sideband_vmm_witness(struct sideband *sideband);

#endif /* LIVE_SIDEBAND_H */
