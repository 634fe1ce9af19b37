// SPDX-License-Identifier: MIT
#include "introspect/btf_layout.h"

#include <string.h>

#include <bpf/btf.h>

#include "util/util.h"

/* Types may refer to each other in a circle. */
#define MAX_DEPTH   8
#define MAX_MEMBERS 8192 /* that one search looks at */

#define NOT_FOUND UINT64_MAX

enum {
	TASK,
	MM,
	CSS_SET,
	CGROUP,
	KERNFS_NODE,
	PCPU_HOT,
	STRUCTS
};

struct types {
	struct btf *btf;
	uint32_t structs[STRUCTS];
	unsigned int members_left;
};

bool layout_is_bounded(const struct guest_layout *layout)
{
	uint16_t offsets[(sizeof(layout->task) + sizeof(layout->mm) + sizeof(layout->cgroup)) / 2];

	memcpy(offsets, (const char *)layout + offsetof(struct guest_layout, task),
	       sizeof(offsets));
	for (size_t i = 0; i < ARRAY_SIZE(offsets); i++) {
		if (offsets[i] >= MAX_FIELD_OFFSET)
			return false;
	}
	return true;
}

static bool is_named(const struct btf *btf, uint32_t offset, const char *name)
{
	const char *text = btf__name_by_offset(btf, offset);

	return text && !strcmp(text, name);
}

static void find_structs(struct types *types)
{
	static const char *const names[STRUCTS] = { "task_struct", "mm_struct",	  "css_set",
						    "cgroup",	   "kernfs_node", "pcpu_hot" };

	for (uint32_t id = btf__type_cnt(types->btf); --id;) {
		const struct btf_type *type = btf__type_by_id(types->btf, id);

		for (size_t i = 0; i < STRUCTS && btf_is_struct(type); i++) {
			if (is_named(types->btf, type->name_off, names[i]))
				types->structs[i] = id;
		}
	}
}

/* Looks inside members without a name too. On success, *@id becomes the member's type. */
/* NOLINTNEXTLINE(misc-no-recursion): MAX_DEPTH bounds it */
static uint64_t find_member(struct types *types, uint32_t *id, const char *name, unsigned int depth)
{
	const struct btf_type *type = btf__type_by_id(types->btf, *id);

	if (!type || depth > MAX_DEPTH)
		return NOT_FOUND;
	if (btf_is_typedef(type) || btf_is_mod(type)) {
		*id = type->type;
		return find_member(types, id, name, depth + 1);
	}
	for (int i = 0; btf_is_composite(type) && i < btf_vlen(type) && types->members_left; i++) {
		const struct btf_member *member = btf_members(type) + i;
		uint64_t inner = NOT_FOUND;

		types->members_left--;
		*id = member->type;
		if (is_named(types->btf, member->name_off, name))
			inner = 0;
		else if (!member->name_off)
			inner = find_member(types, id, name, depth + 1);
		if (inner != NOT_FOUND)
			return btf_member_bit_offset(type, i) / 8 + inner;
	}
	return NOT_FOUND;
}

/* The offset of the member @name, or of @inner within that. */
static bool find_field(struct types *types, int which, const char *name, const char *inner,
		       uint16_t *ret)
{
	uint32_t id = types->structs[which];
	uint64_t offset, more = 0;

	types->members_left = MAX_MEMBERS;
	offset = find_member(types, &id, name, 0);
	if (inner)
		more = find_member(types, &id, inner, 0);
	if (offset >= MAX_FIELD_OFFSET || more >= MAX_FIELD_OFFSET - offset)
		return false;
	*ret = offset + more;
	return true;
}

#define TASK_FIELD(name) find_field(types, TASK, #name, NULL, &layout->task.name)

static bool find_fields(struct types *types, struct guest_layout *layout)
{
	/* A kernel may be built without cgroups. */
	if (find_field(types, CSS_SET, "dfl_cgrp", NULL, &layout->cgroup.dfl_cgrp) &&
	    find_field(types, CGROUP, "kn", NULL, &layout->cgroup.kn) &&
	    find_field(types, KERNFS_NODE, "name", NULL, &layout->cgroup.name) &&
	    (find_field(types, KERNFS_NODE, "parent", NULL, &layout->cgroup.parent) ||
	     find_field(types, KERNFS_NODE, "__parent", NULL, &layout->cgroup.parent)))
		TASK_FIELD(cgroups);
	return TASK_FIELD(tasks) && TASK_FIELD(mm) && TASK_FIELD(active_mm) && TASK_FIELD(pid) &&
	       TASK_FIELD(tgid) && TASK_FIELD(real_parent) && TASK_FIELD(group_leader) &&
	       TASK_FIELD(comm) && TASK_FIELD(start_time) && TASK_FIELD(nvcsw) &&
	       TASK_FIELD(nivcsw) && find_field(types, MM, "pgd", NULL, &layout->mm.pgd) &&
	       find_field(types, MM, "context", "ctx_id", &layout->mm.ctx_id);
}

/* libbpf 1.1 adds these in 32 bits, and takes the types to be aligned. */
static bool has_sound_header(const void *bytes, size_t size)
{
	struct btf_header header;

	if (size < sizeof(header) || size > INT32_MAX)
		return false;
	memcpy(&header, bytes, sizeof(header));
	return header.magic == BTF_MAGIC && header.hdr_len % 4 == 0 &&
	       (uint64_t)header.hdr_len + header.type_off + header.type_len <= size &&
	       (uint64_t)header.hdr_len + header.str_off + header.str_len <= size;
}

bool layout_from_btf(const void *bytes, size_t size, struct guest_layout *layout,
		     uint16_t *ret_in_hot)
{
	struct types types = { has_sound_header(bytes, size) ? btf__new(bytes, size) : NULL };
	struct guest_layout found = *layout;
	bool complete;

	if (!types.btf)
		return false;
	find_structs(&types);
	complete = find_fields(&types, &found);
	if (complete) {
		*layout = found;
		find_field(&types, PCPU_HOT, "current_task", NULL, ret_in_hot);
	}
	btf__free(types.btf);
	return complete;
}
