/* SPDX-License-Identifier: MIT */
/* What this machine says of itself through CPUID, /proc and /sys. None of it needs the module. */
#ifndef UTIL_HOST_H
#define UTIL_HOST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <ptwho/record.h>

struct host_cpu {
	bool intel;
	bool pt;
	bool vmx;
	bool hypervisor;
	char hypervisor_name[13]; /* as CPUID spells it; may be empty */
	char name[49];
};

enum host_lockdown {
	HOST_LOCKDOWN_NONE, /* or not known, without securityfs */
	HOST_LOCKDOWN_INTEGRITY,
	HOST_LOCKDOWN_CONFIDENTIALITY,
};

/* CLOCK_MONOTONIC in ns. */
uint64_t host_now(void);
/* The CPU time of the calling thread in ns, with its time in the kernel. */
uint64_t host_thread_time(void);
/* Fills in all but the flags and the TSC's rate. */
void host_describe(struct ptwho_host *ret);
void host_probe_cpu(struct host_cpu *ret);

/* The host's memory in bytes, or the limit of this process's cgroup (version 2) if that is less. */
uint64_t host_memory(void);

bool host_kernel_at_least(unsigned long major, unsigned long minor);
/* Built in, or loaded and done with its initialisation. */
bool host_has_module(const char *name);
/* Whether the types of "vmlinux" or of a module that is present are known. */
bool host_has_btf(const char *name);
/* Whether this process may load tracing programs. */
bool host_may_trace(void);
/* Whether it may follow the links in /proc to the files that any process has mapped. */
bool host_may_open_mappings(void);

struct host_cgroups {
	bool has_v2;	 /* the v2 hierarchy is mounted, or has been */
	bool has_v1_cpu; /* a v1 hierarchy has the cpu controller, and so the quotas */
};

struct host_cgroups host_cgroups(void);

/* Whether kvm_intel uses EPT. */
bool host_has_ept(void);

enum host_lockdown host_lockdown(void);
bool host_secure_boot(void);
/* Whether the kernel refuses modules that are not signed by a key it trusts. */
bool host_demands_signatures(void);
/* The certificate of the key with which DKMS signs modules here, or NULL if it has none. */
const char *host_dkms_certificate(void);

/* Reads the first line of a small file, without its newline. */
int host_read_line(const char *path, char *line, size_t size);

#endif /* UTIL_HOST_H */
