// SPDX-License-Identifier: MIT
#include "export/fold.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "flow/names.h"
#include "stats/label.h"

struct frame_key {
	const struct fold_frame *parent;
	const struct table_string *name;
};

/* NULL if memory ran out, which a @text of NULL also says. */
static struct fold_frame *get_frame(struct fold *fold, struct fold_frame *parent, const char *text,
				    const struct function *function)
{
	struct frame_key key = { parent, text ? string_table_get(&fold->names, text) : NULL };
	struct fold_frame *frame = key.name ? map_get(&fold->frames, &key) : NULL;

	if (frame && !frame->name)
		*frame = (struct fold_frame){ parent, key.name, function,
					      .number = map_count(&fold->frames) - 1 };
	return frame;
}

/* An owner without a @name is known by an @address of some @kind. */
static struct fold_frame *get_owner_frame(struct fold *fold, struct fold_frame *parent,
					  const char *name, const char *kind, uint64_t address)
{
	char fallback[40] = "[unknown]", *clean;
	struct fold_frame *frame;

	if (address != NO_ADDRESS)
		snprintf(fallback, sizeof(fallback), "%s 0x%" PRIx64, kind, address);
	clean = frame_text(*name ? name : fallback);
	frame = get_frame(fold, parent, clean, NULL);
	free(clean);
	return frame;
}

static int fold_owner(struct fold *fold, struct map *names, const struct owner *owner)
{
	struct fold_frame *path[MAX_SHOWN_FRAMES + 1] = {};
	const struct identity *who = &owner->who;

	if (who->where == WHERE_GUEST) {
		path[0] = get_owner_frame(fold, NULL, label_vm_name(who).text, "vmcs", who->vmcs);
		if (!path[0])
			return -ENOMEM;
	}
	path[0] = get_owner_frame(fold, path[0], who->comm, "cr3", who->cr3);
	if (!path[0])
		return -ENOMEM;
	for (const struct node *node = owner->root; (node = node_next(node, owner->root));) {
		const char *name = function_names_get(names, node->function);

		path[node->depth] = get_frame(fold, path[node->depth - 1], name, node->function);
		if (!path[node->depth])
			return -ENOMEM;
		path[node->depth]->self += node->counts.self;
	}
	return 0;
}

int fold_stacks(struct fold *fold, const struct flow *flow)
{
	const struct owner *owner = NULL;
	struct map names = FUNCTION_NAMES;
	int err = 0;

	*fold = (struct fold){ MAP_OF(struct frame_key, struct fold_frame) };
	while (!err && (owner = flow_next_owner(flow, owner)))
		err = fold_owner(fold, &names, owner);
	function_names_done(&names);
	return err;
}

void fold_done(struct fold *fold)
{
	map_clear(&fold->frames);
	string_table_done(&fold->names);
}
