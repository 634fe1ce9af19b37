// SPDX-License-Identifier: MIT
#include "flow/tree.h"

#include <stdlib.h>

#include "util/util.h"

#define BLOCK_NODES 4096

static int grow_slots(struct tree *tree)
{
	struct tree grown = { .slot_count = 2 * tree->slot_count ?: BLOCK_NODES };

	grown.slots = calloc(grown.slot_count, sizeof(struct node *));
	if (!grown.slots)
		return -ENOMEM;
	for (size_t i = 0; i < tree->slot_count; i++) {
		struct node *node = tree->slots[i];

		if (node)
			*tree_slot(&grown, node->parent, node->function) = node;
	}
	free(tree->slots);
	tree->slots = grown.slots;
	tree->slot_count = grown.slot_count;
	return 0;
}

static struct node *new_node(struct tree *tree)
{
	if (tree->node_count == MAX_NODES ||
	    (tree->node_count >= tree->slot_count / 2 && grow_slots(tree)))
		return NULL;
	if (tree->node_count == tree->blocks.count * BLOCK_NODES) {
		struct node *block = calloc(BLOCK_NODES, sizeof(*block));

		if (!block || list_append(&tree->blocks, block)) {
			free(block);
			return NULL;
		}
	}
	return &tree->blocks.at[tree->blocks.count - 1][tree->node_count++ % BLOCK_NODES];
}

struct node *tree_root(struct tree *tree, struct owner *owner)
{
	if (!owner->root && (owner->root = new_node(tree)))
		owner->root->owner = owner;
	return owner->root;
}

struct node *tree_add_child(struct tree *tree, struct node *parent, const struct function *function)
{
	struct node *node = new_node(tree);

	if (!node)
		return NULL;
	*node = (struct node){ parent, function, parent->owner, .sibling = parent->child,
			       .depth = parent->depth + 1 };
	parent->child = node;
	return *tree_slot(tree, parent, function) = node;
}

void tree_done(struct tree *tree)
{
	for (size_t i = 0; i < tree->blocks.count; i++)
		free(tree->blocks.at[i]);
	free(tree->blocks.at);
	free(tree->slots);
}
