// SPDX-License-Identifier: MIT
/*
 * libdw's own searches by address do not serve here. dwarf_addrdie() needs .debug_aranges, which
 * clang leaves out, and dwarf_getscopes() reads the unit anew for each address. So the ranges of
 * the units are indexed at the start, and those of a unit's functions when it is first needed.
 */
#include "flow/debug_info.h"

#include <dwarf.h>
#include <errno.h>
#include <stdlib.h>

#include "flow/trace_index.h"
#include "util/util.h"

/* Bounds the recursion in a file whose entries nest without end. */
#define MAX_NESTING 1000

#define NO_SCOPE SIZE_MAX

struct range {
	uint64_t start, end;
	uint64_t reach; /* the highest .end of this range and of those before it */
	size_t item;	/* the index of its unit or scope */
};

struct range_index {
	LIST_OF(struct range) ranges;
	/* A linker leaves the code that it has dropped at address 0. This is where that ends. */
	uint64_t dropped_end;
};

/* A function, or one inlined call of a function. */
struct scope {
	Dwarf_Die die;
	size_t outer; /* the scope into which it is inlined, or NO_SCOPE */
	int depth;
};

struct unit {
	Dwarf_Die die;
	Dwarf_Die content; /* the same, or under -gsplit-dwarf the unit in the .dwo file */
	bool indexed;
	LIST_OF(struct scope) scopes;
	struct range_index index;
};

struct debug_info {
	LIST_OF(struct unit) units;
	struct range_index index;
};

/* Returns whether @die has any code, or -ENOMEM. */
static int add_ranges(struct range_index *index, Dwarf_Die *die, size_t item)
{
	size_t before = index->ranges.count;
	Dwarf_Addr base, start, end;

	for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;) {
		if (!start)
			index->dropped_end = max_u64(index->dropped_end, end);
		else if (start < end &&
			 list_append(&index->ranges, (struct range){ start, end, .item = item }))
			return -ENOMEM;
	}
	return index->ranges.count > before;
}

static int compare_ranges(const void *left, const void *right)
{
	const struct range *a = left, *b = right;

	return (a->start > b->start) - (a->start < b->start);
}

static void sort_ranges(struct range_index *index)
{
	struct range *ranges = index->ranges.at;
	uint64_t reach = 0;

	if (index->ranges.count)
		qsort(ranges, index->ranges.count, sizeof(*ranges), compare_ranges);
	for (size_t i = 0; i < index->ranges.count; i++)
		ranges[i].reach = reach = max_u64(reach, ranges[i].end);
}

/* Finds the lowest and the highest item that have @address. Returns whether there is any. */
static bool find_items(const struct range_index *index, uint64_t address, size_t *ret_lowest,
		       size_t *ret_highest)
{
	const struct range *ranges = index->ranges.at;
	size_t low = 0, high = index->ranges.count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (ranges[middle].start <= address)
			low = middle + 1;
		else
			high = middle;
	}
	*ret_lowest = SIZE_MAX;
	*ret_highest = 0;
	while (low-- && ranges[low].reach > address) {
		if (ranges[low].end > address) {
			*ret_lowest = min_u64(*ret_lowest, ranges[low].item);
			*ret_highest = max_u64(*ret_highest, ranges[low].item);
		}
	}
	return *ret_lowest != SIZE_MAX;
}

/* If @die is a function or an inlined call, adds it, and sets *@scope for the entries in it. */
static int add_scope(struct unit *unit, Dwarf_Die *die, size_t *scope)
{
	struct scope added = { *die, NO_SCOPE };
	int tag = dwarf_tag(die), has_code;

	if (tag == DW_TAG_inlined_subroutine && *scope != NO_SCOPE)
		added = (struct scope){ *die, *scope, unit->scopes.at[*scope].depth + 1 };
	else if (tag == DW_TAG_subprogram)
		*scope = NO_SCOPE;
	else
		return 0;

	has_code = add_ranges(&unit->index, die, unit->scopes.count);
	if (has_code <= 0)
		return has_code;
	*scope = unit->scopes.count;
	return list_append(&unit->scopes, added);
}

/* Any entry may hold a function: a namespace, a class, or a function that has a lambda. */
static int add_scopes(struct unit *unit, Dwarf_Die *parent, size_t outer, unsigned int nesting)
{
	Dwarf_Die die;
	int err;

	if (nesting > MAX_NESTING || dwarf_child(parent, &die))
		return 0;
	do {
		size_t scope = outer;

		err = add_scope(unit, &die, &scope);
		if (!err)
			err = add_scopes(unit, &die, scope, nesting + 1);
	} while (!err && !dwarf_siblingof(&die, &die));
	return err;
}

static int index_unit(struct unit *unit)
{
	uint8_t type;
	int err;

	if (dwarf_cu_info(unit->die.cu, NULL, &type, NULL, &unit->content, NULL, NULL, NULL) ||
	    type != DW_UT_skeleton || !unit->content.addr)
		unit->content = unit->die;
	err = add_scopes(unit, &unit->content, NO_SCOPE, 0);
	if (err)
		unit->index.ranges.count = 0;
	sort_ranges(&unit->index);
	unit->indexed = true;
	return err;
}

static const char *text_of(Dwarf_Die *die, unsigned int name)
{
	Dwarf_Attribute attribute;

	return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

static struct source_line make_line(struct unit *unit, const char *file, uint32_t number)
{
	const char *folder = text_of(&unit->die, DW_AT_comp_dir);

	if (!file)
		return (struct source_line){};
	if (*file == '/' || (folder && *folder != '/'))
		folder = NULL;
	return (struct source_line){ folder, file, number };
}

/*
 * dwarf_decl_file() takes file 0 for none, though since DWARF 5 it is the unit's main file. The
 * number counts in the unit that has the attribute, which after link-time optimization is another.
 */
static struct source_line read_line(struct unit *unit, Dwarf_Die *die, unsigned int file_name,
				    unsigned int line_name)
{
	Dwarf_Attribute file, line;
	Dwarf_Word index, number;
	Dwarf_Half version;
	Dwarf_Files *files;
	Dwarf_Die home;

	if (dwarf_formudata(dwarf_attr_integrate(die, file_name, &file), &index) ||
	    !dwarf_cu_die(file.cu, &home, &version, NULL, NULL, NULL, NULL, NULL) ||
	    (!index && version < 5))
		return (struct source_line){};
	if (home.cu == unit->content.cu)
		home = unit->die;
	if (dwarf_getsrcfiles(&home, &files, NULL))
		return (struct source_line){};
	if (dwarf_formudata(dwarf_attr_integrate(die, line_name, &line), &number))
		number = 0;
	return make_line(unit, dwarf_filesrc(files, index, NULL, NULL), number);
}

static struct source_line line_at(struct unit *unit, uint64_t address)
{
	Dwarf_Line *line = dwarf_getsrc_die(&unit->die, address);
	int number;

	/* libdw sorts all of a unit's lines by address, so those of dropped code get mixed in. */
	if (!line || address < unit->index.dropped_end || dwarf_lineno(line, &number))
		return (struct source_line){};
	return make_line(unit, dwarf_linesrc(line, NULL, NULL), number);
}

static const char *name_of(Dwarf_Die *die)
{
	static const unsigned int attributes[] = { DW_AT_linkage_name, DW_AT_MIPS_linkage_name,
						   DW_AT_name };

	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++) {
		const char *name = text_of(die, attributes[i]);

		if (name && *name)
			return name;
	}
	return "[unnamed]";
}

int debug_info_find(struct debug_info *info, uint64_t address, struct debug_frame *frames)
{
	size_t first, last;
	struct source_line at;
	struct unit *unit;
	int count;

	frames[0] = (struct debug_frame){};
	/* Of a function that several units have, the linker keeps the first copy. */
	if (!find_items(&info->index, address, &first, &last))
		return 1;
	unit = &info->units.at[first];
	if (!unit->indexed && index_unit(unit))
		return -ENOMEM;
	frames[0].at = at = line_at(unit, address);

	/* A scope is added after those around it, so the last is the innermost. */
	if (!find_items(&unit->index, address, &first, &last))
		return 1;
	count = (int)min_u64(unit->scopes.at[last].depth + 1, MAX_INLINE_DEPTH);
	for (size_t i = last; i != NO_SCOPE; i = unit->scopes.at[i].outer) {
		struct scope *scope = &unit->scopes.at[i];

		if (scope->depth < count)
			frames[scope->depth] = (struct debug_frame){
				name_of(&scope->die),
				read_line(unit, &scope->die, DW_AT_decl_file, DW_AT_decl_line), at
			};
		at = read_line(unit, &scope->die, DW_AT_call_file, DW_AT_call_line);
	}
	return count;
}

struct debug_info *debug_info_new(Dwarf *dwarf)
{
	struct debug_info *info = calloc(1, sizeof(*info));
	Dwarf_CU *cu = NULL;
	Dwarf_Die die;

	if (!info)
		return NULL;
	while (!dwarf_get_units(dwarf, cu, &cu, NULL, NULL, &die, NULL)) {
		int has_code = die.addr ? add_ranges(&info->index, &die, info->units.count) : 0;

		if (has_code < 0 || (has_code && list_append(&info->units, (struct unit){ die }))) {
			debug_info_free(info);
			return NULL;
		}
	}
	sort_ranges(&info->index);
	return info;
}

void debug_info_free(struct debug_info *info)
{
	if (!info)
		return;
	for (size_t i = 0; i < info->units.count; i++) {
		free(info->units.at[i].scopes.at);
		free(info->units.at[i].index.ranges.at);
	}
	free(info->units.at);
	free(info->index.ranges.at);
	free(info);
}
