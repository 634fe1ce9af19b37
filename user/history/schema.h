/* SPDX-License-Identifier: MIT */
/* The SQL of a history's file. It is made from the tables of subject.h, and holds no data. */
#ifndef HISTORY_SCHEMA_H
#define HISTORY_SCHEMA_H

#include "history/subject.h"

/* In the file's header: PRAGMA application_id, which spells "ptwh", and PRAGMA user_version. */
#define SCHEMA_APPLICATION 0x70747768
#define SCHEMA_VERSION	   1

/* Columns and parameters are in the order of the structs' members. */
enum statement {
	SQL_ADD_INTERVAL,
	SQL_ADD_SUBJECT,
	SQL_ADD_STALL,
	SQL_ADD_PLACE,
	SQL_INTERVALS,
	SQL_SUBJECT,
	SQL_STALLS,
	SQL_PLACES,
	SQL_ADD_ROW, /* plus a kind */
	SQL_ROWS = SQL_ADD_ROW + SUBJECT_KINDS,
	STATEMENTS = SQL_ROWS + SUBJECT_KINDS
};

/* Free the results with sqlite3_free(). They are NULL if memory ran out. */
char *schema_definition(void);
char *schema_statement(enum statement statement);

#endif /* HISTORY_SCHEMA_H */
