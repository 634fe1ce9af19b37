// SPDX-License-Identifier: MIT
#include <stdio.h>

#include "attrib/vm_exits.h"
#include "cli/common/json.h"
#include "cli/common/moment.h"
#include "cli/common/session.h"
#include "cli/common/stall_cells.h"
#include "stats/label.h"

static void who_cells(struct table *table, const struct stall_source *source,
		      const struct identity *who)
{
	identity_cells(table, who, source->cgroup_path(source->context, who->cgroup));
}

static void holder_cells(struct table *table, const struct stall_source *source,
			 const struct stall *stall)
{
	const struct stall_holder *chief = stall->holder_count ? stall->holders : NULL;
	struct table *holders;

	if (table_format(table) == OUTPUT_CSV) {
		table_text(table, "held_by", chief ? label_holder(&chief->who).text : NULL);
		table_id(table, "held_time", chief ? (int64_t)chief->time : NO_ID);
		return;
	}
	holders = table_new(OUTPUT_JSON);
	json_open("held_by", '[');
	for (size_t i = 0; i < stall->holder_count; i++) {
		who_cells(holders, source, &stall->holders[i].who);
		table_number(holders, "time", stall->holders[i].time);
		table_end_row(holders);
	}
	json_close(']');
	table_finish(holders);
}

void stall_cells(struct table *table, const struct stall_source *source, const struct stall *stall)
{
	bool has_quotas = source->host->flags & PTWHO_HOST_QUOTAS;

	who_cells(table, source, &stall->who);
	table_number(table, "start", stall->start);
	table_number(table, "end", stall->end);
	date_cell(table, source->input, source->host, stall->start);
	table_number(table, "time", stall_length(stall));
	table_bool(table, "partial", stall->flags & STALL_PARTIAL);
	table_text(table, "kind", stall_kind_name(stall_kind(stall)));
	table_number(table, "steal", stall->steal);
	table_id(table, "throttled", has_quotas ? (int64_t)stall->throttled : NO_ID);
	table_number(table, "blocked", stall->blocked);
	table_number(table, "host_time", stall->host_time);
	table_number(table, "cpu", stall->cpu);
	table_id(table, "vcpu_tid", stall->tid);
	table_text(table, "exit",
		   stall->exit_reason == NO_ID ? NULL : vm_exit_name(stall->exit_reason).text);
	table_bool(table, "woken", stall->flags & STALL_AFTER_HALT);
	table_text(table, "quota", *stall->quota ? stall->quota : NULL);
	table_text(table, "culprit", label_culprit(stall).text);
	holder_cells(table, source, stall);
}

static void exit_cell(struct table *table, const struct stall *stall)
{
	if (stall->exit_reason != NO_ID)
		table_text(table, "exit", vm_exit_name(stall->exit_reason).text);
	else if (stall->flags & STALL_AFTER_HALT)
		table_text(table, "exit", "(woken)");
	else
		table_null(table, "exit");
}

static uint64_t culprit_time(const struct stall *stall)
{
	const uint64_t times[] = {
		[STALL_STEAL] = stall->culprit.time,
		[STALL_THROTTLED] = stall->throttled,
		[STALL_BLOCKED] = stall->blocked,
		[STALL_HOST_TIME] = stall->host_time,
	};

	return times[stall_kind(stall)];
}

void stall_cells_for_people(struct table *table, const struct stall_source *source,
			    const struct stall *stall, const char *time)
{
	const struct identity *who = &stall->who;
	bool has_process = who->pid != NO_ID || who->cr3 != NO_ADDRESS;
	char length[sizeof(struct short_text) + 1];

	snprintf(length, sizeof(length), "%s%s", stall->flags & STALL_PARTIAL ? ">" : "", time);
	date_cell(table, source->input, source->host, stall->start);
	table_quantity(table, "time", stall_length(stall), length);
	table_text(table, "stalled", label_vcpu_of_vm(who).text);
	table_text(table, "running", has_process ? label_process_with_doubts(who).text : NULL);
	exit_cell(table, stall);
	table_text(table, "kind", stall_kind_name(stall_kind(stall)));
	table_text(table, "culprit", label_culprit(stall).text);
	table_share(table, "share", culprit_time(stall), stall_length(stall));
}
