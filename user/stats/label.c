// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <stdio.h>

#include "attrib/vm_exits.h"
#include "stats/label.h"
#include "util/cgroup_label.h"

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

	if (is_vmm_thread(who) && who->tid != NO_ID)
		snprintf(out.text, LABEL_BYTES, "%s (tid %d)", who->comm, who->tid);
	else if (who->where == WHERE_HOST && who->vcpu != NO_ID)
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

/* A bare CR3 does not claim to be a process, so it needs no mark. */
static const char *doubts_of(const struct identity *who)
{
	if (who->pid == NO_ID || !(who->flags & IDENTITY_DOUBTS))
		return "";
	return who->flags & IDENTITY_MIXED ? " +" MIXED_WITH : " (estimated)";
}

struct label label_process_with_doubts(const struct identity *who)
{
	struct label out;

	snprintf(out.text, LABEL_BYTES, "%.128s%s", label_process(who).text, doubts_of(who));
	return out;
}

struct vm_label label_vm_name(const struct identity *who)
{
	struct vm_label out;

	snprintf(out.text, sizeof(out.text), who->vm_has_namesake ? "%s[%d]" : "%s", who->vm,
		 who->vm_pid);
	return out;
}

struct label label_vcpu_of_vm(const struct identity *who)
{
	struct label out;

	snprintf(out.text, LABEL_BYTES, "%s vCPU %d", label_vm_name(who).text, who->vcpu);
	return out;
}

struct label label_holder(const struct identity *who)
{
	bool has_process = who->pid != NO_ID || who->cr3 != NO_ADDRESS;
	struct label out = { "unknown" };

	if (who->where == WHERE_GUEST && !who->vm_id)
		return label_vm(who);
	if (who->where == WHERE_GUEST && !has_process && who->vcpu == NO_ID) {
		snprintf(out.text, LABEL_BYTES, "the VM %s", label_vm_name(who).text);
		return out;
	}
	if (who->where == WHERE_GUEST && !has_process)
		return label_vcpu_of_vm(who);
	if (who->where == WHERE_GUEST)
		snprintf(out.text, LABEL_BYTES, "%.64s in %s%s", label_process(who).text,
			 label_vm_name(who).text, doubts_of(who));
	else if (is_vmm_thread(who))
		snprintf(out.text, LABEL_BYTES, "%.64s for %s", label_process(who).text,
			 label_vm_name(who).text);
	else if (who->vm_id)
		snprintf(out.text, LABEL_BYTES, "%s vCPU %d on the host", label_vm_name(who).text,
			 who->vcpu);
	else if (who->where == WHERE_HOST && !has_process)
		snprintf(out.text, LABEL_BYTES, "processes named %s", who->comm);
	else if (who->where == WHERE_HOST)
		return label_process(who);
	return out;
}

struct label label_quota(const char *cgroup)
{
	struct label out;

	snprintf(out.text, LABEL_BYTES, "the quota of %s",
		 cgroup && *cgroup ? cgroup_label(cgroup).text : "a cgroup");
	return out;
}

struct label label_culprit(const struct stall *stall)
{
	enum stall_kind kind = stall_kind(stall);
	struct label out;

	if (kind == STALL_STEAL)
		return label_holder(&stall->culprit.who);
	if (kind == STALL_THROTTLED)
		return label_quota(stall->quota);
	snprintf(out.text, LABEL_BYTES, "its own thread (tid %d)", stall->tid);
	return out;
}

static struct label describe_cause(const struct stall *stall)
{
	struct label out;

	switch (stall_kind(stall)) {
	case STALL_STEAL:
		snprintf(out.text, LABEL_BYTES, "%s for %s",
			 stall->culprit.who.where ? "held its CPU" : "holders had its CPU",
			 format_duration(stall->culprit.time).text);
		break;
	case STALL_THROTTLED:
		snprintf(out.text, LABEL_BYTES, "throttled it for %s",
			 format_duration(stall->throttled).text);
		break;
	case STALL_BLOCKED:
		snprintf(out.text, LABEL_BYTES, "slept on the host for %s",
			 format_duration(stall->blocked).text);
		break;
	default:
		snprintf(out.text, LABEL_BYTES, "ran on the host for %s",
			 format_duration(stall->host_time).text);
	}
	return out;
}

struct sentence describe_stall(const struct stall *stall)
{
	bool names_exit = stall_kind(stall) >= STALL_BLOCKED && stall->exit_reason != NO_ID;
	bool names_process = stall->who.pid != NO_ID;
	struct sentence out;

	snprintf(out.text, sizeof(out.text), "%s stalled for %s%s%s%s: %s %s%s%s",
		 label_vcpu_of_vm(&stall->who).text,
		 stall->flags & STALL_PARTIAL ? "at least " : "",
		 format_duration(stall_length(stall)).text, names_process ? " while running " : "",
		 names_process ? label_process_with_doubts(&stall->who).text : "",
		 label_culprit(stall).text, describe_cause(stall).text,
		 names_exit ? " after the exit " : "",
		 names_exit ? vm_exit_name(stall->exit_reason).text : "");
	return out;
}
