// SPDX-License-Identifier: MIT
#include "history/schema.h"

#include <sqlite3.h>

/* The columns of a subject that the view of each kind shows. */
static const char *const shown[SUBJECT_KINDS] = {
	[SUBJECT_HOST] = "",
	[SUBJECT_VM] = ", what, vm, vm_id",
	[SUBJECT_VCPU] = ", what, vm, vm_id, vcpu, cgroup",
	[SUBJECT_PROCESS] = ", what, vm, vm_id, comm, pid, cgroup, s.flags, named_by",
	[SUBJECT_CGROUP] = ", what, cgroup",
	[SUBJECT_HOLDER] = ", vm, vm_id, what, holder_vm, holder_vm_id, comm, cgroup",
	[SUBJECT_LOSS] = ", what AS cause",
};

static void append_names(sqlite3_str *sql, const char *const *names, int count, const char *type)
{
	for (int i = 0; i < count; i++)
		sqlite3_str_appendf(sql, ", %s%s", names[i], type);
}

static int append_measures(sqlite3_str *sql, enum subject_kind kind, const char *type)
{
	int count = 0;

	for (int i = 0; i < MEASURES; i++) {
		if (kind_has_measure(kind, i)) {
			append_names(sql, &measure_names[i], 1, type);
			count++;
		}
	}
	return count;
}

static void define_totals(sqlite3_str *sql, enum subject_kind kind)
{
	const struct kind_info *info = &subject_kinds[kind];

	sqlite3_str_appendf(sql, "CREATE TABLE %s_totals (interval INTEGER, subject INTEGER",
			    info->name);
	append_measures(sql, kind, " INTEGER");
	sqlite3_str_appendall(sql, ", PRIMARY KEY (interval, subject)) WITHOUT ROWID;");

	sqlite3_str_appendf(
		sql,
		"CREATE VIEW %s AS SELECT datetime(date / 1000000000, 'unixepoch') AS utc, "
		"date, monotonic_end - monotonic_start AS length, i.host%s",
		info->plural, shown[kind]);
	append_measures(sql, kind, "");
	sqlite3_str_appendf(sql,
			    " FROM intervals i JOIN %s_totals ON interval = i.id "
			    "JOIN subjects s ON subject = s.id;",
			    info->name);
}

static void define_stalls(sqlite3_str *sql)
{
	sqlite3_str_appendall(sql, "CREATE TABLE worst_stalls (interval INTEGER, rank INTEGER, "
				   "subject INTEGER, culprit INTEGER");
	append_names(sql, stall_figure_names, STALL_FIGURES, " INTEGER");
	sqlite3_str_appendall(
		sql,
		", PRIMARY KEY (interval, rank)) WITHOUT ROWID;"
		"CREATE VIEW stalls AS SELECT datetime(date / 1000000000, 'unixepoch') AS utc, "
		"date, s.host, s.vm, s.vm_id, s.vcpu, s.pid, s.comm, "
		"time, steal, throttled, blocked, host_time, cpu, exit_reason, w.flags, "
		"c.what AS culprit, c.vm AS culprit_vm, c.vm_id AS culprit_vm_id, "
		"c.pid AS culprit_pid, c.comm AS culprit_comm, c.cgroup AS culprit_cgroup, "
		"c.flags AS culprit_flags, held_time "
		"FROM worst_stalls w JOIN subjects s ON w.subject = s.id "
		"JOIN subjects c ON w.culprit = c.id;");
}

char *schema_definition(void)
{
	sqlite3_str *sql = sqlite3_str_new(NULL);

	sqlite3_str_appendf(
		sql,
		"BEGIN; PRAGMA application_id = %d; PRAGMA user_version = %d;"
		"CREATE TABLE intervals (id INTEGER PRIMARY KEY, host TEXT, boot_id TEXT, "
		"monotonic_start INTEGER, monotonic_end INTEGER, date INTEGER, flags INTEGER);"
		"CREATE TABLE places (path TEXT PRIMARY KEY) WITHOUT ROWID;"
		"CREATE TABLE subjects (id INTEGER PRIMARY KEY, kind TEXT",
		SCHEMA_APPLICATION, SCHEMA_VERSION);
	append_names(sql, subject_text_names, SUBJECT_TEXTS, " TEXT");
	append_names(sql, subject_number_names, SUBJECT_NUMBERS, " INTEGER");
	sqlite3_str_appendall(sql, ");");
	for (int kind = 0; kind < SUBJECT_STALL; kind++)
		define_totals(sql, kind);
	define_stalls(sql);
	sqlite3_str_appendall(sql, "COMMIT");
	return sqlite3_str_finish(sql);
}

static void append_values(sqlite3_str *sql, int count)
{
	sqlite3_str_appendall(sql, ") VALUES (?");
	while (--count)
		sqlite3_str_appendall(sql, ", ?");
	sqlite3_str_appendall(sql, ")");
}

static void append_subject(sqlite3_str *sql)
{
	append_names(sql, subject_text_names, SUBJECT_TEXTS, "");
	append_names(sql, subject_number_names, SUBJECT_NUMBERS, "");
}

static void append_for_kind(sqlite3_str *sql, enum statement statement)
{
	enum subject_kind kind = (statement - SQL_ADD_ROW) % SUBJECT_KINDS;
	const char *name = subject_kinds[kind].name;

	if (statement < SQL_ROWS) {
		sqlite3_str_appendf(sql, "INSERT INTO %s_totals (interval, subject", name);
		append_values(sql, 2 + append_measures(sql, kind, ""));
	} else {
		sqlite3_str_appendall(sql, "SELECT subject");
		append_measures(sql, kind, "");
		sqlite3_str_appendf(sql, " FROM %s_totals WHERE interval BETWEEN ? AND ?", name);
	}
}

char *schema_statement(enum statement statement)
{
	sqlite3_str *sql = sqlite3_str_new(NULL);

	switch (statement) {
	case SQL_ADD_INTERVAL:
		sqlite3_str_appendall(sql, "INSERT INTO intervals (host, boot_id, monotonic_start, "
					   "monotonic_end, date, flags");
		append_values(sql, 6);
		break;
	case SQL_ADD_SUBJECT:
		sqlite3_str_appendall(sql, "INSERT INTO subjects (kind");
		append_subject(sql);
		append_values(sql, 1 + SUBJECT_TEXTS + SUBJECT_NUMBERS);
		break;
	case SQL_ADD_STALL:
		sqlite3_str_appendall(sql,
				      "INSERT INTO worst_stalls (interval, rank, subject, culprit");
		append_names(sql, stall_figure_names, STALL_FIGURES, "");
		append_values(sql, 4 + STALL_FIGURES);
		break;
	case SQL_ADD_PLACE:
		sqlite3_str_appendall(sql, "INSERT OR IGNORE INTO places VALUES (?)");
		break;
	case SQL_INTERVALS:
		sqlite3_str_appendall(sql, "SELECT host, boot_id, monotonic_start, monotonic_end, "
					   "date, flags, id FROM intervals ORDER BY id");
		break;
	case SQL_SUBJECT:
		sqlite3_str_appendall(sql, "SELECT id");
		append_subject(sql);
		sqlite3_str_appendall(sql, " FROM subjects WHERE id = ?");
		break;
	case SQL_STALLS:
		sqlite3_str_appendall(sql, "SELECT subject, culprit");
		append_names(sql, stall_figure_names, STALL_FIGURES, "");
		sqlite3_str_appendall(sql, " FROM worst_stalls WHERE interval = ?");
		break;
	case SQL_PLACES:
		sqlite3_str_appendall(sql, "SELECT path FROM places");
		break;
	default:
		append_for_kind(sql, statement);
	}
	return sqlite3_str_finish(sql);
}
