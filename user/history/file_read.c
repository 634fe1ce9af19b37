// SPDX-License-Identifier: MIT
#include <string.h>

#include "history/database.h"

static const char *text_column(sqlite3_stmt *row, int column)
{
	return (const char *)sqlite3_column_text(row, column) ?: "";
}

/* Returns 1 for a row, 0 after the last, or a negative errno. */
static int next_row(struct history_file *file, sqlite3_stmt *rows)
{
	int code = sqlite3_step(rows);

	return code == SQLITE_ROW ? 1 : database_error(file, code);
}

static int read_interval(sqlite3_stmt *row, struct interval *ret)
{
	*ret = (struct interval){
		.start = sqlite3_column_int64(row, 2),
		.end = sqlite3_column_int64(row, 3),
		.date = sqlite3_column_int64(row, 4),
		.flags = sqlite3_column_int64(row, 5),
		.id = sqlite3_column_int64(row, 6),
	};
	strncpy(ret->boot.host, text_column(row, 0), sizeof(ret->boot.host) - 1);
	strncpy(ret->boot.id, text_column(row, 1), sizeof(ret->boot.id) - 1);
	return interval_is_sound(ret) ? 0 : HISTORY_CORRUPT;
}

int history_file_intervals(struct history_file *file, interval_visitor *visit, void *context)
{
	struct interval interval;
	sqlite3_stmt *rows;
	int err;

	if (file->is_blank)
		return 0;
	err = database_statement(file, SQL_INTERVALS, &rows);
	while (!err && (err = next_row(file, rows)) > 0) {
		err = read_interval(rows, &interval);
		if (!err)
			err = visit(context, &interval);
	}
	sqlite3_reset(rows);
	return err;
}

static int read_subject(struct history_file *file, sqlite3_stmt *row, struct subject *subject)
{
	for (int i = 0; i < SUBJECT_TEXTS; i++) {
		subject->texts[i] = text_column(row, 1 + i);
		if (strlen(subject->texts[i]) >= SUBJECT_TEXT_BYTES)
			return HISTORY_CORRUPT;
	}
	for (int i = 0; i < SUBJECT_NUMBERS; i++) {
		int column = 1 + SUBJECT_TEXTS + i;

		if (sqlite3_column_type(row, column) != SQLITE_NULL)
			subject->numbers[i] = sqlite3_column_int(row, column);
	}
	return text_pool_adopt(&file->texts, subject);
}

static int load_subject(struct history_file *file, int64_t id, struct subject *subject)
{
	sqlite3_stmt *row;
	int err = database_statement(file, SQL_SUBJECT, &row);

	if (err)
		return err;
	sqlite3_bind_int64(row, 1, id);
	err = next_row(file, row);
	if (err > 0)
		err = read_subject(file, row, subject);
	else if (!err)
		err = HISTORY_CORRUPT;
	sqlite3_reset(row);
	return err;
}

static int get_subject(struct history_file *file, int64_t id, enum subject_kind kind,
		       struct known_subject **ret)
{
	struct known_subject *known = map_get(&file->subjects, &id);
	int err = 0;

	if (!known)
		return -ENOMEM;
	if (!known->subject.host) {
		known->subject = subject_of_kind(kind);
		err = load_subject(file, id, &known->subject);
	}
	if (!err && known->subject.kind != kind)
		return HISTORY_CORRUPT;
	if (err)
		map_remove(&file->subjects, known);
	else
		*ret = known;
	return err;
}

/* Adds to the subjects' sums, and links those that had none to *@summed. */
static int sum_run(struct history_file *file, int64_t first, int64_t last, enum subject_kind kind,
		   struct known_subject **summed)
{
	unsigned int columns = subject_kinds[kind].measures;
	struct known_subject *known;
	sqlite3_stmt *rows;
	int err = database_statement(file, SQL_ROWS + kind, &rows);

	if (err)
		return err;
	sqlite3_bind_int64(rows, 1, first);
	sqlite3_bind_int64(rows, 2, last);
	while ((err = next_row(file, rows)) > 0) {
		int column = 1;

		err = get_subject(file, sqlite3_column_int64(rows, 0), kind, &known);
		if (err)
			break;
		if (!known->has_sum) {
			known->has_sum = true;
			known->next = *summed;
			*summed = known;
		}
		for (unsigned int left = columns; left; left &= left - 1)
			measure_add(&known->sum, __builtin_ctz(left),
				    sqlite3_column_int64(rows, column++));
	}
	sqlite3_reset(rows);
	return err;
}

int history_file_rows(struct history_file *file, const int64_t *ids, size_t count,
		      enum subject_kind kind, row_visitor *visit, void *context)
{
	struct known_subject *summed = NULL;
	int err = 0;

	for (size_t first = 0, last = 0; first < count && !err; first = ++last) {
		while (last + 1 < count && ids[last + 1] - 1 == ids[last])
			last++;
		err = sum_run(file, ids[first], ids[last], kind, &summed);
	}
	for (; summed; summed = summed->next) {
		if (!err)
			err = visit(context, &summed->subject, &summed->sum);
		summed->sum = (struct measures){};
		summed->has_sum = false;
	}
	return err;
}

static int read_stall(struct history_file *file, sqlite3_stmt *row, struct stall_row *ret)
{
	struct known_subject *who, *culprit;
	int err = get_subject(file, sqlite3_column_int64(row, 0), SUBJECT_STALL, &who);

	if (!err)
		err = get_subject(file, sqlite3_column_int64(row, 1), SUBJECT_STALL, &culprit);
	if (err)
		return err;
	ret->who = who->subject;
	ret->culprit = culprit->subject;
	for (int i = 0; i < STALL_FIGURES; i++)
		ret->figures[i] = sqlite3_column_int64(row, 2 + i);
	return 0;
}

int history_file_stalls(struct history_file *file, int64_t id, stall_visitor *visit, void *context)
{
	struct stall_row stall;
	sqlite3_stmt *rows;
	int err = database_statement(file, SQL_STALLS, &rows);

	if (err)
		return err;
	sqlite3_bind_int64(rows, 1, id);
	while (!err && (err = next_row(file, rows)) > 0) {
		err = read_stall(file, rows, &stall);
		if (!err)
			err = visit(context, &stall);
	}
	sqlite3_reset(rows);
	return err;
}

int history_file_places(struct history_file *file, place_visitor *visit, void *context)
{
	sqlite3_stmt *rows;
	int err;

	if (file->is_blank)
		return 0;
	err = database_statement(file, SQL_PLACES, &rows);
	while (!err && (err = next_row(file, rows)) > 0)
		err = visit(context, text_column(rows, 0));
	sqlite3_reset(rows);
	return err;
}
