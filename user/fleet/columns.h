/* SPDX-License-Identifier: MIT */
/*
 * On a server, an interval is one row, since a row is all that ClickHouse stores whole or not at
 * all. Each kind of subject is a Nested structure in it: parallel arrays with an entry for each
 * subject. This file says which arrays those are.
 */
#ifndef FLEET_COLUMNS_H
#define FLEET_COLUMNS_H

#include <stdio.h>

#include "fleet/rowbinary.h"
#include "history/subject.h"

/* Its host is that of the interval. */
union entry {
	struct {
		struct subject subject;
		struct measures measures;
	};
	struct stall_row stall;
};

enum column_type {
	COLUMN_TEXT,
	COLUMN_NUMBER,
	COLUMN_FIGURE,
	COLUMN_SUM,
	COLUMN_MAXIMUM,
};

struct column {
	const char *prefix, *name;
	enum column_type type;
	size_t offset; /* in union entry */
};

#define MAX_TEXT_COLUMNS (2 * SUBJECT_TEXTS)

struct columns {
	enum subject_kind kind;
	struct column of[MAX_TEXT_COLUMNS + 2 * SUBJECT_NUMBERS + STALL_FIGURES];
	size_t count;
};

struct columns columns_of(enum subject_kind kind);
/* Only the first of those, which say who the subject is. */
struct columns name_columns_of(enum subject_kind kind);

#define for_each_column(columns, column)                  \
	for (const struct column *column = (columns)->of; \
	     column < (columns)->of + (columns)->count; column++)

/* "`vms.steal`" */
void print_column(FILE *sql, const struct columns *columns, const struct column *column);
/* ", `vms.what`, `vms.vm`, ..." */
void print_columns(FILE *sql, const struct columns *columns);
/* "vms Nested(what String, ...)" */
void print_definition(FILE *sql, const struct columns *columns);

/* Writes one array for each column. */
void put_entries(struct row_writer *to, const struct columns *columns, const union entry *entries,
		 size_t count);

struct entry_texts {
	char of[MAX_TEXT_COLUMNS][SUBJECT_TEXT_BYTES];
};

/* Reads one value for each column. */
void take_entry(struct row_reader *from, const struct columns *columns, const char *host,
		struct entry_texts *texts, union entry *ret);

#endif /* FLEET_COLUMNS_H */
