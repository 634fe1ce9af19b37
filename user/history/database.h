/* SPDX-License-Identifier: MIT */
/* The inside of a struct history_file, for file.c, file_read.c and file_write.c. */
#ifndef HISTORY_DATABASE_H
#define HISTORY_DATABASE_H

#include <sqlite3.h>

#include "history/file.h"
#include "history/schema.h"

struct history_file {
	sqlite3 *db;
	bool is_written;
	bool is_blank; /* its writer has not yet made the tables */
	sqlite3_stmt *statements[STATEMENTS];

	/* What is known of the table of subjects. A writer may add a subject that is there already.
	 */
	struct map texts;
	struct map ids;	     /* from a struct subject to its id */
	struct map subjects; /* from an id to a struct known_subject */
};

struct known_subject {
	struct subject subject;
	struct measures sum;
	struct known_subject *next; /* of those that have a .sum */
	bool has_sum;
};

/* The negative errno for an SQLite result code. It is 0 for OK, ROW and DONE. */
int database_error(const struct history_file *file, int code);
int database_exec(struct history_file *file, const char *sql);
/* Prepares it, the first time. Reset it after use. */
int database_statement(struct history_file *file, enum statement statement, sqlite3_stmt **ret);
void database_forget_subjects(struct history_file *file);

#endif /* HISTORY_DATABASE_H */
