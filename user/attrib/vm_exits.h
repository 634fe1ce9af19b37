/* SPDX-License-Identifier: MIT */
/* Each VM exit, with who caused it and how long it took. Only live vCPUs are kept. */
#ifndef ATTRIB_VM_EXITS_H
#define ATTRIB_VM_EXITS_H

#include <asm/vmx.h>

#include "attrib/exit_causes.h"
#include "util/map.h"
#include "util/text.h"

struct vm_exit {
	/* Only lent. Who ran in the guest; just the vCPU, if the trace does not say. */
	const struct identity *who;
	uint64_t time;
	uint64_t resumed; /* the next entry; for .resumed only */
	uint32_t cpu;
	int32_t tid;	  /* of the vCPU's thread on the host */
	uint32_t dropped; /* its exits since the last one that we heard of, of unknown reason */
	uint16_t reason;
};

struct vm_exits {
	struct listener listener;
	/* Each may be NULL. As it happens. */
	int (*exit)(struct vm_exits *exits, const struct vm_exit *exit);
	/* The same exit again, at its vCPU's next: a tick after re-entry at most, if at all. */
	int (*resumed)(struct vm_exits *exits, const struct vm_exit *exit);

	struct analysis *analysis;
	struct map last_exits; /* by thread */
	struct exit_causes causes;
};

/* Adds itself to @analysis. Set the callbacks afterwards. */
void vm_exits_init(struct vm_exits *exits, struct analysis *analysis);
void vm_exits_done(struct vm_exits *exits);

/* Whether the guest asked for sleep. @reason is the VMCS field. */
static inline bool vm_exit_halts(uint32_t reason)
{
	uint16_t basic = reason;

	return basic == EXIT_REASON_HLT || basic == EXIT_REASON_MWAIT_INSTRUCTION;
}

/* The kernel's name for a basic exit reason, or as there, its number in hexadecimal. */
struct short_text vm_exit_name(uint16_t reason);
/* Only the name, or NULL. */
const char *vm_exit_label(uint16_t reason);

#endif /* ATTRIB_VM_EXITS_H */
