/* SPDX-License-Identifier: MIT */
/*
 * Short names for VMs and processes, as reports and timelines show them. They may hold any bytes,
 * so pass them through text_clean() for output.
 */
#ifndef STATS_LABEL_H
#define STATS_LABEL_H

#include "attrib/stall.h"

#define LABEL_BYTES 160

/* Returned by value, so that a call can stand among printf()'s arguments. */
struct label {
	char text[LABEL_BYTES];
};

/* Whether it is a guest, or the host working for one. */
static inline bool belongs_to_vm(const struct identity *who)
{
	return who->where == WHERE_GUEST || who->vm_id;
}

/* A key that is unique to a VM. Without sideband, each VMCS counts as a VM of its own. */
static inline uint64_t vm_key(const struct identity *who)
{
	return who->vm_id ?: who->vmcs | 1ull << 63;
}

struct label label_vm(const struct identity *who); /* "VM web01 (pid 812)" */

/* Within its VM or the host: "nginx (pid 412)", "CR3 0x20000", "on the host (tid 815)". */
struct label label_process(const struct identity *who);

/* What a row with IDENTITY_MIXED includes. */
#define MIXED_WITH "idle+kernel"

/* For a row that has no cell for it, label_process() and then: "cron (pid 9) +idle+kernel". */
struct label label_process_with_doubts(const struct identity *who);

struct vm_label {
	char text[VM_NAME_BYTES + sizeof("[-2147483648]")];
};

/* "web01", or with its pid "web01[812]" if another VM has that name too. Empty outside VMs. */
struct vm_label label_vm_name(const struct identity *who);

/* "web01 vCPU 0" */
struct label label_vcpu_of_vm(const struct identity *who);

/* With its VM: "db01 vCPU 1", "gzip (pid 7) in db01", "backup (pid 77)", "idle", "unknown". */
struct label label_holder(const struct identity *who);

/* "the quota of web.slice". @cgroup is a path, or NULL or empty if that is not known. */
struct label label_quota(const char *cgroup);

/* What caused most of a stall: its chief holder, a quota, or its own thread. */
struct label label_culprit(const struct stall *stall);

struct sentence {
	char text[5 * LABEL_BYTES];
};

/* "web01 vCPU 0 stalled for 117 ms while running nginx (pid 412): backup (pid 77) held ..." */
struct sentence describe_stall(const struct stall *stall);

#endif /* STATS_LABEL_H */
