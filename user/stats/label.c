// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <stdio.h>

#include "stats/label.h"

struct label label_vm(const struct identity *who)
{
	struct label out;

	if (who->vm_id)
		snprintf(out.text, LABEL_BYTES, "VM %s (pid %d)", who->vm, who->vm_pid);
	else if (who->vmcs == NO_ADDRESS)
		snprintf(out.text, LABEL_BYTES, "guest with no VMCS stated");
	else
		snprintf(out.text, LABEL_BYTES, "guest with VMCS 0x%" PRIx64, who->vmcs);
	return out;
}

struct label label_process(const struct identity *who)
{
	const char *level = who->flags & IDENTITY_NESTED ? "L2 " : "";
	const char *name = *who->process_comm ? who->process_comm : who->comm;
	struct label out;

	if (who->where == WHERE_HOST && who->vm_id)
		snprintf(out.text, LABEL_BYTES, "on the host (tid %d)", who->tid);
	else if (who->flags & IDENTITY_IDLE)
		snprintf(out.text, LABEL_BYTES, "idle");
	else if (who->pid != NO_ID && !*name)
		snprintf(out.text, LABEL_BYTES, "%spid %d", level, who->pid);
	else if (who->pid != NO_ID)
		snprintf(out.text, LABEL_BYTES,
			 who->flags & IDENTITY_KERNEL ? "%s[%s] (pid %d)" : "%s%s (pid %d)", level,
			 name, who->pid);
	else if (who->cr3 != NO_ADDRESS)
		snprintf(out.text, LABEL_BYTES, "%sCR3 0x%" PRIx64, level, who->cr3);
	else
		snprintf(out.text, LABEL_BYTES, "%sunnamed", level);
	return out;
}
