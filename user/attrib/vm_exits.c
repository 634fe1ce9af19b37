// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "attrib/owners.h"
#include "attrib/vm_exits.h"
#include "util/util.h"

/* The trace's clock and the sideband's may disagree by this much. */
#define CLOCK_SLACK_NS (20 * NSEC_PER_USEC)

struct last_guest {
	struct identity who;
	uint64_t end;
};

struct last_exit {
	struct identity who;
	struct vm_exit exit; /* .time is 0 if it is not to be told again */
	uint32_t sequence;
};

const char *vm_exit_label(uint16_t reason)
{
	static const struct {
		uint16_t reason;
		const char *name;
	} names[] = { VMX_EXIT_REASONS };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (names[i].reason == reason)
			return names[i].name;
	}
	return NULL;
}

struct short_text vm_exit_name(uint16_t reason)
{
	const char *label = vm_exit_label(reason);
	struct short_text out;

	if (label)
		snprintf(out.text, sizeof(out.text), "%s", label);
	else
		snprintf(out.text, sizeof(out.text), "0x%x", reason);
	return out;
}

static int take_span(struct listener *listener, const struct span *span)
{
	struct vm_exits *exits = container_of(listener, struct vm_exits, listener);
	struct last_guest **last = &exits->last_guests[span->cpu];

	if (span->who->where != WHERE_GUEST)
		return 0;
	*last = *last ?: malloc(sizeof(**last));
	if (!*last)
		return -ENOMEM;
	**last = (struct last_guest){ *span->who, span->end };
	return 0;
}

static bool is_on_vcpu(const struct identity *who, const struct ptwho_vm_exit *exit)
{
	return who->where == WHERE_GUEST && who->vm_id == exit->vm_id &&
	       who->vcpu == (int32_t)exit->vcpu;
}

/* The hook runs just after the exit, but by the trace's clock the guest may not have left yet. */
static void find_cause(struct vm_exits *exits, const struct ptwho_record *record,
		       const struct ptwho_vm_exit *exit, struct identity *who)
{
	const struct last_guest *last = exits->last_guests[record->cpu];
	const struct identity *running = analysis_running(exits->analysis, record->cpu);

	if (is_on_vcpu(running, exit)) {
		*who = *running;
	} else if (running->where != WHERE_UNKNOWN && last && is_on_vcpu(&last->who, exit) &&
		   last->end + CLOCK_SLACK_NS >= exit->entered) {
		*who = last->who;
	} else {
		*who = NOBODY;
		identify_vcpu(analysis_owners(exits->analysis), NULL, record->tid, who);
		/* A thread may run the vCPUs of several VMs in turn. */
		if (who->vm_id != exit->vm_id)
			*who = NOBODY;
		who->where = WHERE_GUEST;
		who->vm_id = exit->vm_id;
		who->vcpu = (int32_t)exit->vcpu;
		who->flags = exit->flags & PTWHO_VCPU_NESTED ? IDENTITY_NESTED : 0;
	}
}

static int take_exit(struct vm_exits *exits, const struct ptwho_record *record,
		     const struct ptwho_vm_exit *news)
{
	struct last_exit *last = map_get(&exits->last_exits, &record->tid);
	uint64_t start = record->time, end = record->time;
	int err = 0;

	if (!last)
		return -ENOMEM;
	if (exits->resumed && last->exit.time && last->exit.time <= news->entered &&
	    last->sequence + 1 == news->sequence && is_on_vcpu(&last->who, news)) {
		last->exit.resumed = news->entered;
		err = exits->resumed(exits, &last->exit);
	}
	last->exit.time = 0;
	if (err || !analysis_clip(exits->analysis, record->cpu, &start, &end))
		return err;

	find_cause(exits, record, news, &last->who);
	last->sequence = news->sequence;
	last->exit = (struct vm_exit){ &last->who,  record->time,  0,		record->cpu,
				       record->tid, news->dropped, news->reason };
	return exits->exit ? exits->exit(exits, &last->exit) : 0;
}

static void forget_thread(struct vm_exits *exits, int32_t tid)
{
	struct last_exit *last = map_find(&exits->last_exits, &tid);

	if (last)
		map_remove(&exits->last_exits, last);
}

static int take_record(struct listener *listener, const struct ptwho_record *record,
		       const void *payload)
{
	struct vm_exits *exits = container_of(listener, struct vm_exits, listener);
	struct ptwho_vm_exit exit;

	if (record->type == PTWHO_RECORD_EXIT)
		forget_thread(exits, record->tid);
	if (record->type == PTWHO_RECORD_SIDEBAND_LOST)
		map_clear(&exits->last_exits);
	if (record->type != PTWHO_RECORD_VM_EXIT)
		return 0;
	record_read(&exit, sizeof(exit), record, payload);
	return take_exit(exits, record, &exit);
}

void vm_exits_init(struct vm_exits *exits, struct analysis *analysis)
{
	memset(exits, 0, sizeof(*exits));
	exits->listener.span = take_span;
	exits->listener.record = take_record;
	exits->analysis = analysis;
	exits->last_exits = MAP_OF(int32_t, struct last_exit);
	analysis_listen(analysis, &exits->listener);
}

void vm_exits_done(struct vm_exits *exits)
{
	for (uint32_t cpu = 0; cpu < PTWHO_MAX_CPUS; cpu++)
		free(exits->last_guests[cpu]);
	map_clear(&exits->last_exits);
}
