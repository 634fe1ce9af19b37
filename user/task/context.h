/* SPDX-License-Identifier: MIT */
/* Converts an identity to the public struct ptwho_thread_context. */
#ifndef TASK_CONTEXT_H
#define TASK_CONTEXT_H

#include <assert.h>
#include <string.h>

#include <ptwho/event.h>

#include "attrib/span.h"

static_assert(NO_ADDRESS == PTWHO_UNKNOWN && (int)WHERE_HOST == (int)PTWHO_PLACE_HOST &&
		      (int)WHERE_GUEST == (int)PTWHO_PLACE_GUEST &&
		      VM_NAME_BYTES >= PTWHO_VM_NAME_BYTES,
	      "these are copied as they are");

static inline void context_of(const struct identity *who, struct ptwho_thread_context *context)
{
	*context = (struct ptwho_thread_context){
		.cr3 = who->cr3,
		.vmcs = who->vmcs,
		.pid = who->pid,
		.tid = who->tid,
		.vm_pid = who->vm_pid,
		.vcpu = who->vcpu,
		.where = who->where,
	};
	memcpy(context->comm, who->comm, sizeof(context->comm));
	memcpy(context->process_comm, who->process_comm, sizeof(context->process_comm));
	memcpy(context->vm, who->vm, sizeof(context->vm) - 1);
}

#endif /* TASK_CONTEXT_H */
