// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "attrib/span.h"
#include "history/database.h"

/* With more, they are forgotten and stored anew, so that a churn of names takes no more memory. */
#define MAX_KNOWN_SUBJECTS 65536

struct numbered_row {
	int64_t subject;
	const struct measures *measures;
	enum subject_kind kind;
};

static int run(struct history_file *file, sqlite3_stmt *statement)
{
	int err = database_error(file, sqlite3_step(statement));

	sqlite3_reset(statement);
	return err;
}

static void bind_text(sqlite3_stmt *statement, int parameter, const char *text)
{
	sqlite3_bind_text(statement, parameter, *text ? text : NULL, -1, SQLITE_STATIC);
}

static int add_subject(struct history_file *file, const struct subject *subject, int64_t *ret_id)
{
	sqlite3_stmt *insert;
	int err = database_statement(file, SQL_ADD_SUBJECT, &insert), parameter = 1;

	if (err)
		return err;
	bind_text(insert, parameter++, subject_kinds[subject->kind].name);
	for (int i = 0; i < SUBJECT_TEXTS; i++)
		bind_text(insert, parameter++, subject->texts[i]);
	for (int i = 0; i < SUBJECT_NUMBERS; i++) {
		if (subject->numbers[i] == NO_ID)
			sqlite3_bind_null(insert, parameter++);
		else
			sqlite3_bind_int(insert, parameter++, subject->numbers[i]);
	}
	err = run(file, insert);
	*ret_id = sqlite3_last_insert_rowid(file->db);
	return err;
}

static int get_id(struct history_file *file, const struct subject *subject, int64_t *ret)
{
	struct subject key = *subject;
	int64_t *id = text_pool_adopt(&file->texts, &key) ? NULL : map_get(&file->ids, &key);
	int err = 0;

	if (!id)
		return -ENOMEM;
	if (!*id)
		err = add_subject(file, &key, id);
	*ret = *id;
	return err;
}

static int add_interval(struct history_file *file, struct interval *interval)
{
	sqlite3_stmt *insert;
	int err = database_statement(file, SQL_ADD_INTERVAL, &insert);

	if (err)
		return err;
	bind_text(insert, 1, interval->boot.host);
	bind_text(insert, 2, interval->boot.id);
	sqlite3_bind_int64(insert, 3, interval->start);
	sqlite3_bind_int64(insert, 4, interval->end);
	sqlite3_bind_int64(insert, 5, interval->date);
	sqlite3_bind_int64(insert, 6, interval->flags);
	err = run(file, insert);
	interval->id = sqlite3_last_insert_rowid(file->db);
	return err;
}

static int add_row(struct history_file *file, int64_t interval, const struct numbered_row *row)
{
	sqlite3_stmt *insert;
	int err = database_statement(file, SQL_ADD_ROW + row->kind, &insert), parameter = 1;

	if (err)
		return err;
	sqlite3_bind_int64(insert, parameter++, interval);
	sqlite3_bind_int64(insert, parameter++, row->subject);
	for (unsigned int left = subject_kinds[row->kind].measures; left; left &= left - 1)
		sqlite3_bind_int64(insert, parameter++,
				   (int64_t)row->measures->of[__builtin_ctz(left)]);
	return run(file, insert);
}

static int compare_subjects(const void *left, const void *right)
{
	const struct numbered_row *a = left, *b = right;

	return (a->subject > b->subject) - (a->subject < b->subject);
}

/* In the order of their keys, so that each goes to its table's end and the pages get full. */
static int add_rows(struct history_file *file, int64_t interval, const struct rowset *set)
{
	struct numbered_row *rows = calloc(map_count(&set->rows) + 1, sizeof(*rows));
	const struct measures *measures;
	size_t count = 0;
	int err = 0;

	if (!rows)
		return -ENOMEM;
	map_for_each(&set->rows, measures) {
		const struct subject *subject = rowset_subject(set, measures);

		rows[count] = (struct numbered_row){ 0, measures, subject->kind };
		if (!err)
			err = get_id(file, subject, &rows[count++].subject);
	}
	qsort(rows, count, sizeof(*rows), compare_subjects);
	for (size_t i = 0; i < count && !err; i++)
		err = add_row(file, interval, &rows[i]);
	free(rows);
	return err;
}

static int add_stall(struct history_file *file, int64_t interval, size_t rank,
		     const struct stall_row *stall)
{
	int64_t who, culprit;
	sqlite3_stmt *insert;
	int err = get_id(file, &stall->who, &who);

	if (!err)
		err = get_id(file, &stall->culprit, &culprit);
	if (!err)
		err = database_statement(file, SQL_ADD_STALL, &insert);
	if (err)
		return err;
	sqlite3_bind_int64(insert, 1, interval);
	sqlite3_bind_int64(insert, 2, (int64_t)rank);
	sqlite3_bind_int64(insert, 3, who);
	sqlite3_bind_int64(insert, 4, culprit);
	for (int i = 0; i < STALL_FIGURES; i++)
		sqlite3_bind_int64(insert, 5 + i, stall->figures[i]);
	return run(file, insert);
}

int history_file_add(struct history_file *file, struct interval *interval,
		     const struct rowset *rows)
{
	int err = database_exec(file, "BEGIN IMMEDIATE");

	if (map_count(&file->ids) > MAX_KNOWN_SUBJECTS)
		database_forget_subjects(file);
	if (!err)
		err = add_interval(file, interval);
	if (!err)
		err = add_rows(file, interval->id, rows);
	for (size_t i = 0; i < rows->stall_count && !err; i++)
		err = add_stall(file, interval->id, i + 1, &rows->stalls[i]);
	if (!err)
		err = database_exec(file, "COMMIT");
	if (err)
		(void)database_exec(file, "ROLLBACK");
	return err;
}

int history_file_add_place(struct history_file *file, const char *path)
{
	sqlite3_stmt *insert;
	int err = database_statement(file, SQL_ADD_PLACE, &insert);

	if (err)
		return err;
	bind_text(insert, 1, path);
	return run(file, insert);
}
