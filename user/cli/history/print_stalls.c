// SPDX-License-Identifier: MIT
/* A history's stalls, in the fields of `report --by stall`. */
#include <string.h>

#include "cli/common/stall_cells.h"
#include "cli/history/gaps.h"
#include "cli/history/names.h"
#include "cli/history/print.h"

/* The numbers that stand for a row's two cgroups. */
enum {
	OWN_CGROUP = 1,
	CULPRIT_CGROUP
};

static struct stall stall_of(const struct stall_row *row, struct identity who,
			     struct identity culprit)
{
	struct stall stall = {
		.who = who,
		.start = row->date,
		.end = (uint64_t)row->date + row->time,
		.steal = row->steal,
		.throttled = row->throttled,
		.blocked = row->blocked,
		.host_time = row->host_time,
		.tid = (int32_t)row->vcpu_tid,
		.cpu = row->cpu,
		.exit_reason = (int32_t)row->exit_reason,
		.flags = row->flags,
		.culprit = { culprit, row->held_time },
		.holder_count = culprit.where != WHERE_UNKNOWN,
	};

	stall.who.cgroup = OWN_CGROUP;
	stall.culprit.who.cgroup = CULPRIT_CGROUP;
	stall.holders[0] = stall.culprit;
	if (!strcmp(row->culprit.what, WHAT_QUOTA))
		text_copy(stall.quota, sizeof(stall.quota), row->culprit.cgroup,
			  strlen(row->culprit.cgroup));
	return stall;
}

struct stall stall_for_people(const struct answer *answer, const struct stall_row *row)
{
	return stall_of(row, identity_for_people(answer, &row->who),
			identity_for_people(answer, &row->culprit));
}

static const char *cgroup_path(const void *context, uint32_t number)
{
	const struct stall_row *row = context;
	const char *path = number == OWN_CGROUP ? row->who.cgroup : row->culprit.cgroup;

	return *path ? path : NULL;
}

static void stall_row_cells(const struct answer *answer, struct table *table,
			    const struct found_stall *found)
{
	static const struct input no_input;
	const struct ptwho_host host = { answer->range.flags | PTWHO_HOST_HAS_CLOCK };
	const struct stall_row *row = &found->row;
	const struct stall_source source = { &no_input, &host, cgroup_path, row };
	struct stall stall;

	if (table_format(table) == OUTPUT_TABLE) {
		stall = stall_for_people(answer, row);
		stall_cells_for_people(table, &source, &stall, format_duration(row->time).text);
		table_text(table, "host", gaps_only_host(&answer->range) ? NULL : row->who.host);
	} else {
		stall = stall_of(row, identity_of_subject(&row->who),
				 identity_of_subject(&row->culprit));
		stall_cells(table, &source, &stall);
		table_text(table, "host", row->who.host);
	}
	table_text(table, "capture", found->capture);
}

void print_stalls(const struct answer *answer, struct table *table)
{
	for (size_t i = 0; i < answer->stall_count; i++) {
		stall_row_cells(answer, table, &answer->stalls[i]);
		table_end_row(table);
	}
	if (table_needs_header(table)) {
		struct subject nobody = subject_of_kind(SUBJECT_STALL);

		stall_row_cells(answer, table, &(struct found_stall){ { nobody, nobody } });
		table_end_header(table);
	}
}
