// SPDX-License-Identifier: MIT
#include <errno.h>

#include "flow/kin.h"

/* A process of the host with its guest. Where that is not known, a VM or an address space. */
struct family {
	uint64_t vm, cr3;
	int32_t pid, where;
};

static struct family family_of(const struct identity *who)
{
	if (who->where == WHERE_GUEST && who->vm_pid > 0)
		return (struct family){ .pid = who->vm_pid, .where = WHERE_HOST };
	if (who->where == WHERE_GUEST)
		return (struct family){ .vm = who->vm_id ?: who->vmcs, .where = WHERE_GUEST };
	return (struct family){ 0, who->pid == NO_ID ? who->cr3 : 0, who->pid, who->where };
}

/* Each family's value is the time until which it is needed. */
struct kin {
	struct map families;
	bool has_grown;
};

static int need_until(struct kin *kin, const struct owner *owner, uint64_t time)
{
	struct family family = family_of(&owner->who);
	uint64_t *until;

	if (!owner->who.where)
		return 0;
	until = map_get(&kin->families, &family);
	if (!until)
		return -ENOMEM;
	if (time > *until) {
		*until = time;
		kin->has_grown = true;
	}
	return 0;
}

/* Latest first, so that one pass finds a whole line of ancestors, if they ran on this CPU. */
static int add_parents(struct kin *kin, struct spill *spill, const struct cpu_trace *cpu_trace)
{
	int err = 0;

	for (size_t i = cpu_trace->task_events.count; !err && i--;) {
		const struct task_event *event = &cpu_trace->task_events.at[i];
		struct family child = { .pid = event->tid, .where = WHERE_HOST };
		size_t at;

		spill_touch(spill, sizeof(*event));
		if (event->type != PTWHO_RECORD_FORK || !map_find(&kin->families, &child))
			continue;
		at = cpu_trace_sched_interval_at(cpu_trace, event->time);
		spill_touch(spill, PTWHO_PAGE_BYTES);
		err = need_until(kin, cpu_trace->sched_intervals.at[at].owner, event->time);
	}
	return err;
}

int kin_select(struct trace_index *trace_index)
{
	struct kin kin = { MAP_OF(struct family, uint64_t) };
	const struct cpu_trace *cpu_trace;
	struct owner *owner;
	int err = 0;

	map_for_each(&trace_index->owners, owner) {
		if (!err && owner->matches)
			err = need_until(&kin, owner, UINT64_MAX);
	}
	while (!err && kin.has_grown) {
		kin.has_grown = false;
		map_for_each(&trace_index->cpu_traces, cpu_trace) {
			if (!err && cpu_trace->sched_intervals.count)
				err = add_parents(&kin, &trace_index->spill, cpu_trace);
		}
	}
	map_for_each(&trace_index->owners, owner) {
		struct family family = family_of(&owner->who);
		const uint64_t *until = map_find(&kin.families, &family);

		owner->selected = until != NULL;
		owner->needed_until = until ? *until : 0;
	}
	map_clear(&kin.families);
	return err;
}
