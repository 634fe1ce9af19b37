// SPDX-License-Identifier: MIT
#include "fleet/columns.h"

#include <string.h>

static const struct {
	const char *name;
	size_t size;
} types[] = {
	[COLUMN_TEXT] = { "String" },	    [COLUMN_NUMBER] = { "Int32", 4 },
	[COLUMN_FIGURE] = { "Int64", 8 },   [COLUMN_SUM] = { "UInt64", 8 },
	[COLUMN_MAXIMUM] = { "UInt64", 8 },
};

/* A set of the fields of struct subject, each known by its offset. */
#define FIELD_AT(offset) (1u << (offset) / sizeof(int32_t))
#define FIELD(name)	 FIELD_AT(offsetof(struct subject, name))

#define OF_VM	   (FIELD(what) | FIELD(vm) | FIELD(vm_id))
#define OF_PROCESS (FIELD(comm) | FIELD(cgroup) | FIELD(flags) | FIELD(named_by))

/* Those that each kind uses. */
static const unsigned int fields[SUBJECT_KINDS] = {
	[SUBJECT_HOST] = FIELD(what),
	[SUBJECT_VM] = OF_VM,
	[SUBJECT_VCPU] = OF_VM | FIELD(vcpu) | FIELD(cgroup),
	[SUBJECT_PROCESS] = OF_VM | OF_PROCESS | FIELD(pid),
	[SUBJECT_CGROUP] = FIELD(what) | FIELD(cgroup),
	[SUBJECT_HOLDER] = OF_VM | OF_PROCESS | FIELD(holder_vm) | FIELD(holder_vm_id),
	[SUBJECT_LOSS] = FIELD(what),
	[SUBJECT_STALL] = OF_VM | OF_PROCESS | FIELD(vcpu) | FIELD(pid),
};

static void add(struct columns *columns, const char *prefix, const char *name,
		enum column_type type, size_t offset)
{
	columns->of[columns->count++] = (struct column){ prefix, name, type, offset };
}

static void add_subject(struct columns *columns, const char *prefix, size_t base)
{
	for (size_t i = 0; i < SUBJECT_TEXTS; i++) {
		size_t offset = offsetof(struct subject, texts[i]);

		if (fields[columns->kind] & FIELD_AT(offset))
			add(columns, prefix, subject_text_names[i], COLUMN_TEXT, base + offset);
	}
	for (size_t i = 0; i < SUBJECT_NUMBERS; i++) {
		size_t offset = offsetof(struct subject, numbers[i]);

		if (fields[columns->kind] & FIELD_AT(offset))
			add(columns, prefix, subject_number_names[i], COLUMN_NUMBER, base + offset);
	}
}

struct columns name_columns_of(enum subject_kind kind)
{
	struct columns columns = { kind };

	add_subject(&columns, "", offsetof(union entry, subject));
	return columns;
}

struct columns columns_of(enum subject_kind kind)
{
	struct columns columns = name_columns_of(kind);

	for (size_t i = 0; i < MEASURES; i++) {
		if (kind_has_measure(kind, i))
			add(&columns, "", measure_names[i],
			    i == MEASURE_WORST_STALL ? COLUMN_MAXIMUM : COLUMN_SUM,
			    offsetof(union entry, measures.of[i]));
	}
	if (kind != SUBJECT_STALL)
		return columns;
	add_subject(&columns, "culprit_", offsetof(union entry, stall.culprit));
	for (size_t i = 0; i < STALL_FIGURES; i++) {
		const char *name = stall_figure_names[i];

		/* The one who stalled has flags too. */
		add(&columns, strcmp(name, "flags") ? "" : "stall_", name, COLUMN_FIGURE,
		    offsetof(union entry, stall.figures[i]));
	}
	return columns;
}

void print_column(FILE *sql, const struct columns *columns, const struct column *column)
{
	fprintf(sql, "`%s.%s%s`", subject_kinds[columns->kind].plural, column->prefix,
		column->name);
}

void print_columns(FILE *sql, const struct columns *columns)
{
	for_each_column(columns, column) {
		fputs(", ", sql);
		print_column(sql, columns, column);
	}
}

void print_definition(FILE *sql, const struct columns *columns)
{
	fprintf(sql, "%s Nested(", subject_kinds[columns->kind].plural);
	for_each_column(columns, column)
		fprintf(sql, "%s%s%s %s", column == columns->of ? "" : ", ", column->prefix,
			column->name, types[column->type].name);
	fputs(")", sql);
}

void put_entries(struct row_writer *to, const struct columns *columns, const union entry *entries,
		 size_t count)
{
	for_each_column(columns, column) {
		put_length(to, count);
		for (size_t i = 0; i < count; i++) {
			const void *value = (const char *)&entries[i] + column->offset;

			if (column->type == COLUMN_TEXT)
				put_text(to, *(const char *const *)value);
			else
				put_bytes(to, value, types[column->type].size);
		}
	}
}

void take_entry(struct row_reader *from, const struct columns *columns, const char *host,
		struct entry_texts *texts, union entry *ret)
{
	size_t text_count = 0;

	memset(ret, 0, sizeof(*ret));
	ret->subject = subject_of_kind(columns->kind);
	ret->subject.host = host;
	if (columns->kind == SUBJECT_STALL)
		ret->stall.culprit = ret->subject;
	for_each_column(columns, column) {
		void *value = (char *)ret + column->offset;

		if (column->type == COLUMN_TEXT) {
			take_text(from, texts->of[text_count], SUBJECT_TEXT_BYTES);
			*(const char **)value = texts->of[text_count++];
		} else {
			take_bytes(from, value, types[column->type].size);
		}
	}
}
