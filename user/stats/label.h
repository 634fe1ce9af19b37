/* SPDX-License-Identifier: MIT */
/*
 * Short names for VMs and processes, as reports and timelines show them. They may hold any bytes,
 * so pass them through text_clean() for output.
 */
#ifndef STATS_LABEL_H
#define STATS_LABEL_H

#include "attrib/span.h"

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

#endif /* STATS_LABEL_H */
