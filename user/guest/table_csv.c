// SPDX-License-Identifier: MIT
#include <ctype.h>
#include <errno.h>
#include <iconv.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <csv.h>

#include "guest/names.h"
#include "guest/table_csv.h"
#include "util/parse.h"
#include "util/text.h"
#include "util/util.h"

#define CELL_BYTES 64
#define SEPARATORS ",;\t"

enum column {
	CR3,
	PID,
	NAME,
	USER_CR3,
	START,
	END,
	COLUMNS
};

static const char *const column_names[COLUMNS] = {
	"cr3", "pid", "name", "user_cr3", "start", "end"
};

struct reader {
	struct message_list *list;
	struct table_error *error;
	int err;
	unsigned long line;

	size_t width;	       /* of the header, once it is found */
	size_t place[COLUMNS]; /* each column's, counted from 1; 0 if it is absent */
	int repeated;	       /* a column that this row names twice, or COLUMNS */

	size_t fields;	    /* of this row, so far */
	size_t last_filled; /* its last field that is not empty */
	char cells[COLUMNS][CELL_BYTES];
};

int table_refuse(struct table_error *error, unsigned long line, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	error->line = line;
	vsnprintf(error->text, sizeof(error->text), format, arguments);
	va_end(arguments);
	return -EBADMSG;
}

#define refuse(reader, ...) table_refuse((reader)->error, (reader)->line, __VA_ARGS__)

/* "User CR3" is user_cr3. */
static void take_heading(struct reader *reader, char *text)
{
	for (char *c = text; *c; c++)
		*c = (char)(*c == ' ' || *c == '-' ? '_' : tolower((unsigned char)*c));
	for (int column = 0; column < COLUMNS; column++) {
		if (strcmp(text, column_names[column]) != 0)
			continue;
		if (reader->place[column])
			reader->repeated = column;
		reader->place[column] = reader->fields;
	}
}

static size_t leading_blank(const char *text, size_t size)
{
	if (size >= 2 && !memcmp(text, "\u00a0", 2))
		return 2;
	return size && isspace((unsigned char)*text);
}

/* Without the blanks around it, which libcsv keeps inside quotes. */
static void copy_cell(char cell[CELL_BYTES], const char *text, size_t size)
{
	for (size_t blank; (blank = leading_blank(text, size)); size -= blank)
		text += blank;
	while (size && (leading_blank(text + size - 1, 1) ||
			(size >= 2 && leading_blank(text + size - 2, 2) == 2)))
		size -= leading_blank(text + size - 1, 1) ?: 2;
	snprintf(cell, CELL_BYTES, "%.*s", (int)min_u64(size, CELL_BYTES), size ? text : "");
}

static void take_field(void *text, size_t size, void *state)
{
	struct reader *reader = state;
	char cell[CELL_BYTES];

	copy_cell(cell, text, size);
	reader->fields++;
	if (*cell)
		reader->last_filled = reader->fields;
	if (!reader->width)
		take_heading(reader, cell);
	for (int column = 0; reader->width && column < COLUMNS; column++) {
		if (reader->place[column] == reader->fields)
			memcpy(reader->cells[column], cell, sizeof(cell));
	}
}

/* Rows above the header are a title. */
static int end_heading(struct reader *reader)
{
	if (!reader->place[CR3] || !(reader->place[PID] || reader->place[NAME])) {
		memset(reader->place, 0, sizeof(reader->place));
		reader->repeated = COLUMNS;
		return 0;
	}
	reader->width = reader->last_filled;
	if (reader->repeated != COLUMNS)
		return refuse(reader, "the header has %s twice; keep one",
			      column_names[reader->repeated]);
	if (!reader->place[PID] || !reader->place[NAME])
		return refuse(reader, "the header has no column %s; add it",
			      column_names[reader->place[PID] ? NAME : PID]);
	return 0;
}

/*
 * Accepts "412.0", which is how a data frame writes an integer in a column with empty cells. More
 * than 15 digits are refused, since they have been rounded. So is "412.000", whose point may be a
 * thousands separator.
 */
static bool parse_with_point(const char *cell, uint64_t *value)
{
	size_t digits = strspn(cell, "0123456789");
	char whole[16];

	if (digits >= sizeof(whole) ||
	    (strcmp(cell + digits, ".0") != 0 && strcmp(cell + digits, ".00") != 0))
		return false;
	snprintf(whole, sizeof(whole), "%.*s", (int)digits, cell);
	return parse_number(whole, value);
}

/* An empty cell leaves @value alone. */
static int take_number(struct reader *reader, enum column column, uint64_t *value)
{
	const char *cell = reader->cells[column], *name = column_names[column];

	if (!*cell && column <= PID)
		return refuse(reader, "%s is empty; fill it in, or remove the row", name);
	if (!*cell || parse_number(cell, value) || parse_with_point(cell, value))
		return 0;
	if (isdigit((unsigned char)*cell) && strcasestr(cell, "e+"))
		return refuse(
			reader,
			"%s is '%s', which a spreadsheet may have rounded; write it in hexadecimal, after 0x",
			name, cell);
	return refuse(
		reader,
		"%s is '%s'; write a whole number without separators, with 0x before a hexadecimal one",
		name, cell);
}

static int take_cr3(struct reader *reader, enum column column, __u64 *cr3)
{
	const char *cell = reader->cells[column];
	uint64_t value = 0;
	int err = take_number(reader, column, &value);

	if (err)
		return err;
	/*
	 * A hexadecimal CR3 may still have its flags and PCID. In a decimal one, such bits are
	 * taken for a mistake, such as a missing 0x.
	 */
	if (value & ~GUEST_ROOT_BITS && !strpbrk(cell, "xX"))
		return refuse(reader,
			      "%s is '%s', which is no root; put 0x before a hexadecimal one",
			      column_names[column], cell);
	*cr3 = value & GUEST_ROOT_BITS;
	if (!*cr3 && column == CR3)
		return refuse(reader, "cr3 is '%s'; give the root's physical address", cell);
	return 0;
}

/* Truncates the name to a comm, as the kernel would, but at the end of a UTF-8 character. */
static int take_name(struct reader *reader, char comm[PTWHO_COMM_BYTES])
{
	const char *name = reader->cells[NAME];
	char clean[TEXT_CLEAN_BYTES(CELL_BYTES)];

	if (!*name)
		return refuse(reader, "name is empty; fill it in, or remove the row");
	if (strncmp(text_clean(clean, sizeof(clean), name, CELL_BYTES, false), name,
		    PTWHO_COMM_BYTES) != 0)
		return refuse(reader,
			      "name is '%s', which is not UTF-8; save the file as CSV UTF-8", name);
	text_clean(comm, PTWHO_COMM_BYTES, name, CELL_BYTES, false);
	return 0;
}

static int end_data_row(struct reader *reader)
{
	struct guest_message begin = { .type = WIRE_SPACE }, end;
	struct ptwho_guest_space *space = &begin.space;
	uint64_t pid = 0, end_tsc = UINT64_MAX;
	int err;

	if (reader->last_filled > reader->width)
		return refuse(reader,
			      "it has %zu fields and the header %zu; put the name in quotes",
			      reader->last_filled, reader->width);
	err = take_cr3(reader, CR3, &space->space.root);
	if (err)
		return err;
	err = take_cr3(reader, USER_CR3, &space->user_root);
	if (err)
		return err;
	err = take_number(reader, PID, &pid);
	if (err)
		return err;
	err = take_name(reader, space->comm);
	if (err)
		return err;
	err = take_number(reader, START, &begin.tsc);
	if (err)
		return err;
	err = take_number(reader, END, &end_tsc);
	if (err)
		return err;
	if (pid > INT32_MAX)
		return refuse(reader, "pid is '%s'; the largest is %d", reader->cells[PID],
			      INT32_MAX);
	if (end_tsc <= begin.tsc)
		return refuse(reader, "end is not after start; leave it empty for no end");

	space->space.id = reader->line;
	space->pid = (int32_t)pid;
	end = begin;
	end.type = WIRE_SPACE_END;
	end.tsc = end_tsc;
	err = message_list_add(reader->list, &begin);
	if (err || end_tsc == UINT64_MAX)
		return err;
	return message_list_add(reader->list, &end);
}

static void end_row(int terminator, void *state)
{
	struct reader *reader = state;

	if (!reader->err && reader->last_filled)
		reader->err = reader->width ? end_data_row(reader) : end_heading(reader);
	reader->fields = reader->last_filled = 0;
	memset(reader->cells, 0, sizeof(reader->cells));
}

static size_t line_length(const char *text, size_t size)
{
	size_t length = 0;

	while (length < size && text[length] != '\n' && text[length] != '\r')
		length++;
	if (length + 1 < size && text[length] == '\r' && text[length + 1] == '\n')
		length++;
	return min_u64(length + 1, size);
}

/* libcsv counts no lines, so it gets them one at a time. */
static int read_rows(struct reader *reader, const char *text, size_t size, char separator)
{
	struct csv_parser parser;
	unsigned long row_line = 1;
	bool sound = true;

	if (csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI))
		return -ENOMEM;
	csv_set_delim(&parser, separator);
	for (size_t length; size && sound && !reader->err; text += length, size -= length) {
		length = line_length(text, size);
		reader->line++;
		if (!parser.quoted)
			row_line = reader->line;
		sound = csv_parse(&parser, text, length, take_field, end_row, reader) == length;
	}
	if (!reader->err && (!sound || csv_fini(&parser, take_field, end_row, reader)))
		reader->err = table_refuse(
			reader->error, row_line,
			"a quotation mark is out of place; quote the whole field, and double the marks inside it");
	csv_free(&parser);
	return reader->err;
}

/* Tries each separator in turn, and keeps the first with which a header is found. */
static int read_text(const char *text, size_t size, struct message_list *list,
		     struct table_error *error)
{
	for (const char *separator = SEPARATORS; *separator; separator++) {
		struct reader reader = { list, error, .repeated = COLUMNS };
		int err = read_rows(&reader, text, size, *separator);

		if (reader.width && !err && !list->count)
			return table_refuse(error, 0, "it has a header but no rows; add some");
		if (reader.width)
			return err;
	}
	return table_refuse(
		error, 1,
		"it is neither an agent's file nor CSV with a header; begin it with the line cr3,pid,name");
}

static int check_owner(struct map *owners, const struct guest_message *message,
		       struct table_error *error)
{
	const struct ptwho_guest_space *space = &message->space;
	struct ptwho_guest_space *owner = map_get(owners, &space->space.root);

	if (!owner)
		return -ENOMEM;
	if (message->type == WIRE_SPACE_END) {
		map_remove(owners, owner);
		return 0;
	}
	if (owner->space.id)
		return table_refuse(
			error, max_u64(owner->space.id, space->space.id),
			"cr3 0x%llx has an owner at that time on line %llu; remove one, or part them with start and end",
			space->space.root, (__u64)min_u64(owner->space.id, space->space.id));
	if (map_count(owners) > GUEST_MAX_SPACES)
		return table_refuse(
			error, space->space.id,
			"more than %d address spaces are alive at once; give some an end",
			GUEST_MAX_SPACES);
	*owner = *space;
	return 0;
}

static int check_owners(const struct message_list *list, struct table_error *error)
{
	struct map owners = MAP_OF(uint64_t, struct ptwho_guest_space);
	int err = 0;

	for (size_t i = 0; i < list->count && !err; i++)
		err = check_owner(&owners, &list->messages[i], error);
	map_clear(&owners);
	return err;
}

/* Returns the bytes written, or SIZE_MAX if it is not sound UTF-16. */
static size_t from_utf16(const char *bytes, size_t size, char *to, size_t room)
{
	iconv_t converter = iconv_open("UTF-8", "UTF-16");
	size_t left = room, result;

	if ((intptr_t)converter == -1)
		return SIZE_MAX;
	result = iconv(converter, (char **)&bytes, &size, &to, &left);
	iconv_close(converter);
	return result == SIZE_MAX ? SIZE_MAX : room - left;
}

int table_parse_csv(const char *bytes, size_t size, struct message_list *list,
		    struct table_error *error)
{
	char *converted = NULL;
	int err = 0;

	if (size >= 2 && (!memcmp(bytes, "\xff\xfe", 2) || !memcmp(bytes, "\xfe\xff", 2))) {
		converted = malloc(2 * size);
		if (!converted)
			return -ENOMEM;
		size = from_utf16(bytes, size, converted, 2 * size);
		if (size == SIZE_MAX)
			err = table_refuse(error, 0, "it is not sound UTF-16; save it as UTF-8");
		bytes = converted;
	} else if (size >= 3 && !memcmp(bytes, "\xef\xbb\xbf", 3)) {
		bytes += 3;
		size -= 3;
	}
	if (!err)
		err = read_text(bytes, size, list, error);
	free(converted);
	message_list_sort(list);
	return err ?: check_owners(list, error);
}
