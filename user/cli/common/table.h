/* SPDX-License-Identifier: MIT */
/*
 * Rows on standard output: an aligned table, CSV, or a JSON object each. The first row sets the
 * columns, so every row must give the same keys in the same order. Keys must outlive the table.
 *
 * JSON rows take a line each, or join the array that the caller has opened with json.h.
 */
#ifndef CLI_COMMON_TABLE_H
#define CLI_COMMON_TABLE_H

#include <stdbool.h>
#include <stdint.h>

#include "cli/common/options.h"

enum output_format {
	OUTPUT_TABLE,
	OUTPUT_JSON,
	OUTPUT_CSV,
};

/* --json and --csv. The group's settings are an enum output_format. */
extern const struct option_spec output_options[];

struct table;

struct table *table_new(enum output_format format);
enum output_format table_format(const struct table *table);

/* Gives every row a last cell with a copy of @text. Call it once, before the first row. */
void table_set_constant(struct table *table, const char *key, const char *text);

/*
 * Scripts may count CSV's columns, so those that a release adds go after all older ones. This says
 * which release has added the next cells of the row, and returns what it replaces.
 */
enum release {
	RELEASE_0_1,
	RELEASE_0_2,
	RELEASES
};

enum release table_since(struct table *table, enum release release);

/* Prints what is held back, and frees the table. */
void table_finish(struct table *table);

void table_null(struct table *table, const char *key);
void table_text(struct table *table, const char *key, const char *text); /* any bytes, or NULL */
void table_number(struct table *table, const char *key, uint64_t value);
void table_signed(struct table *table, const char *key, int64_t value);
void table_id(struct table *table, const char *key, int64_t value); /* null if negative */
void table_hex(struct table *table, const char *key, uint64_t value);
void table_bool(struct table *table, const char *key, bool value);

/* Scripts get @value, and people get @shown, which has its unit. */
void table_quantity(struct table *table, const char *key, uint64_t value, const char *shown);

/* A fraction for scripts, a percentage for people, and null if @whole is 0. */
void table_share(struct table *table, const char *key, uint64_t part, uint64_t whole);

/* Returns 0, or -EIO once standard output has failed. main() reports that. */
int table_end_row(struct table *table);

/* CSV without rows still has its header: make up a row, and end it with table_end_header(). */
bool table_needs_header(const struct table *table);
void table_end_header(struct table *table);

#endif /* CLI_COMMON_TABLE_H */
