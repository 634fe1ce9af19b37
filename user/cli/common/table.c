// SPDX-License-Identifier: MIT
#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "cli/common/json.h"
#include "cli/common/table.h"
#include "util/array.h"
#include "util/text.h"
#include "util/util.h"

#define MAX_COLUMNS 48

/* An aligned table holds back this many rows to find its widths. Later rows may widen it. */
#define HELD_ROWS 2000

struct column {
	const char *key;
	size_t width;
	enum release since;
	bool numeric;
	bool used; /* a table that fits in HELD_ROWS leaves out the columns that are all null */
};

struct table {
	enum output_format format;
	struct column columns[MAX_COLUMNS];
	size_t column_count;
	size_t filled; /* cells of the row being made */
	enum release since;
	char **cells; /* NULL for null */
	size_t cell_count, cell_capacity;
	const char *constant_key; /* or NULL */
	char *constant;
	bool header_printed;
	bool has_rows;
};

static const char *choose_format(enum output_format *field, enum output_format format)
{
	if (*field != OUTPUT_TABLE && *field != format)
		return "only one of --json and --csv";
	*field = format;
	return NULL;
}

static const char *choose_json(void *field, const char *value)
{
	return choose_format(field, OUTPUT_JSON);
}

static const char *choose_csv(void *field, const char *value)
{
	return choose_format(field, OUTPUT_CSV);
}

const struct option_spec output_options[] = {
	{ "json", NULL, "Print JSON", .set = choose_json },
	{ "csv", NULL, "Print CSV", .set = choose_csv },
	{},
};

struct table *table_new(enum output_format format)
{
	struct table *table = cli_need(calloc(1, sizeof(*table)));

	table->format = format;
	return table;
}

enum output_format table_format(const struct table *table)
{
	return table->format;
}

enum release table_since(struct table *table, enum release release)
{
	enum release before = table->since;

	table->since = release;
	return before;
}

/* Returns true, after opening the row's object if need be, when the cell is for json.h. */
static bool is_json_cell(struct table *table)
{
	if (table->format != OUTPUT_JSON)
		return false;
	if (!table->filled++)
		json_open(NULL, '{');
	return true;
}

/* Takes ownership of @text. */
static void add_cell(struct table *table, const char *key, char *text, bool numeric)
{
	struct column *column = &table->columns[table->filled++];

	assert(table->filled <= MAX_COLUMNS);
	if (table->filled > table->column_count) {
		*column =
			(struct column){ .key = key, .width = strlen(key), .since = table->since };
		table->column_count++;
	}
	if (text) {
		column->used = true;
		column->numeric = numeric;
		column->width = max_u64(column->width, text_width(text));
	}
	if (array_reserve(&table->cells, &table->cell_capacity, table->cell_count + 1))
		cli_need(NULL);
	table->cells[table->cell_count++] = text;
}

printf_like(3) static void add_numeric(struct table *table, const char *key, const char *format,
				       ...)
{
	va_list arguments;
	char *text;

	va_start(arguments, format);
	if (vasprintf(&text, format, arguments) < 0)
		text = NULL;
	va_end(arguments);
	add_cell(table, key, cli_need(text), true);
}

void table_text(struct table *table, const char *key, const char *text)
{
	size_t length = text ? strlen(text) : 0;
	char *clean = NULL;

	if (is_json_cell(table)) {
		json_text(key, text);
		return;
	}
	if (text) {
		/* A spreadsheet would run such a cell as a formula. */
		bool guard = table->format == OUTPUT_CSV && *text && strchr("=+-@", *text);

		clean = cli_need(malloc(guard + TEXT_CLEAN_BYTES(length)));
		clean[0] = '\'';
		text_clean(clean + guard, TEXT_CLEAN_BYTES(length), text, length, true);
	}
	add_cell(table, key, clean, false);
}

void table_null(struct table *table, const char *key)
{
	table_text(table, key, NULL);
}

void table_number(struct table *table, const char *key, uint64_t value)
{
	if (is_json_cell(table))
		json_number(key, value);
	else
		add_numeric(table, key, "%" PRIu64, value);
}

void table_signed(struct table *table, const char *key, int64_t value)
{
	if (is_json_cell(table))
		json_signed(key, value);
	else
		add_numeric(table, key, "%" PRId64, value);
}

void table_id(struct table *table, const char *key, int64_t value)
{
	if (value < 0)
		table_null(table, key);
	else
		table_number(table, key, value);
}

void table_hex(struct table *table, const char *key, uint64_t value)
{
	if (is_json_cell(table))
		json_hex(key, value);
	else
		add_numeric(table, key, "0x%" PRIx64, value);
}

void table_bool(struct table *table, const char *key, bool value)
{
	if (is_json_cell(table))
		json_bool(key, value);
	else if (table->format == OUTPUT_CSV)
		table_text(table, key, value ? "true" : "false");
	else
		table_text(table, key, value ? "yes" : NULL);
}

void table_quantity(struct table *table, const char *key, uint64_t value, const char *shown)
{
	if (table->format == OUTPUT_TABLE)
		add_numeric(table, key, "%s", shown);
	else
		table_number(table, key, value);
}

void table_share(struct table *table, const char *key, uint64_t part, uint64_t whole)
{
	double share = whole ? (double)part / (double)whole : 0;

	if (!whole)
		table_null(table, key);
	else if (is_json_cell(table))
		json_real(key, share);
	else if (table->format == OUTPUT_CSV)
		add_numeric(table, key, "%.6f", share);
	else
		add_numeric(table, key, "%.1f%%", 100 * share);
}

/* RFC 4180, but with Unix line ends. Semicolons are quoted for spreadsheets that split on them. */
static void print_csv_cell(const char *text)
{
	const char *quote = strpbrk(text, "\",;") ? "\"" : "";

	fputs_unlocked(quote, stdout);
	for (; *text; text++) {
		if (*text == '"')
			putchar_unlocked('"');
		putchar_unlocked(*text);
	}
	fputs_unlocked(quote, stdout);
}

static void print_csv_row(const struct table *table, char *const *cells)
{
	size_t printed = 0;

	for (enum release release = 0; release < RELEASES; release++) {
		for (size_t i = 0; i < table->column_count; i++) {
			if (table->columns[i].since != release)
				continue;
			if (printed++)
				putchar_unlocked(',');
			print_csv_cell(cells[i] ?: "");
		}
	}
	putchar_unlocked('\n');
}

static void print_aligned_row(const struct table *table, char *const *cells)
{
	size_t blanks = 0; /* owed before the next text, so that no line ends in them */

	for (size_t i = 0; i < table->column_count; i++) {
		const struct column *column = &table->columns[i];
		const char *text = cells[i] ?: "-";
		size_t padding;

		if (!column->used)
			continue;
		padding = column->width - min_u64(text_width(text), column->width);
		if (!*text) {
			blanks += padding + 2;
			continue;
		}
		printf("%*s%s", (int)(blanks + (column->numeric ? padding : 0)), "", text);
		blanks = 2 + (column->numeric ? 0 : padding);
	}
	putchar_unlocked('\n');
}

static void print_cells(struct table *table, char **cells, size_t count)
{
	for (size_t i = 0; i < count; i += table->column_count) {
		if (table->format == OUTPUT_CSV)
			print_csv_row(table, cells + i);
		else
			print_aligned_row(table, cells + i);
	}
	for (size_t i = 0; i < count; i++)
		free(cells[i]);
}

static void print_header(struct table *table)
{
	char *titles[MAX_COLUMNS] = {};

	for (size_t i = 0; i < table->column_count; i++) {
		titles[i] = cli_need(strdup(table->columns[i].key));
		for (char *at = titles[i]; *at && table->format == OUTPUT_TABLE; at++)
			*at = (char)toupper((unsigned char)*at);
	}
	print_cells(table, titles, table->column_count);
	table->header_printed = true;
}

static void print_held(struct table *table)
{
	if (!table->header_printed)
		print_header(table);
	print_cells(table, table->cells, table->cell_count);
	table->cell_count = 0;
}

void table_set_constant(struct table *table, const char *key, const char *text)
{
	table->constant_key = key;
	table->constant = cli_need(strdup(text));
}

static void add_constant(struct table *table)
{
	table->since = RELEASE_0_1;
	if (table->constant_key)
		table_text(table, table->constant_key, table->constant);
}

int table_end_row(struct table *table)
{
	add_constant(table);
	if (table->format == OUTPUT_JSON) {
		json_close('}');
	} else if (table->format == OUTPUT_CSV || table->header_printed ||
		   table->cell_count >= HELD_ROWS * table->column_count) {
		assert(table->filled == table->column_count);
		for (size_t i = 0; i < table->column_count; i++)
			table->columns[i].used = true;
		print_held(table);
	}
	table->filled = 0;
	table->has_rows = true;
	return ferror_unlocked(stdout) ? -EIO : 0;
}

bool table_needs_header(const struct table *table)
{
	return table->format == OUTPUT_CSV && !table->has_rows;
}

void table_end_header(struct table *table)
{
	add_constant(table);
	while (table->cell_count)
		free(table->cells[--table->cell_count]);
	table->filled = 0;
	print_header(table);
}

void table_finish(struct table *table)
{
	if (table->cell_count)
		print_held(table);
	free(table->constant);
	free(table->cells);
	free(table);
}
