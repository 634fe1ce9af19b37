// SPDX-License-Identifier: MIT
#include "flow/tree.h"

#include <stdlib.h>

#define CHUNK_BYTES (256u << 10)

/* The table of every node that has no children. It is never written. */
static struct node *no_slots[1];

/* Returns zeroed memory that lasts as long as the tree, or NULL. */
static void *allocate(struct tree *tree, size_t bytes)
{
	if (bytes > tree->room_bytes) {
		size_t chunk_bytes = max_u64(bytes, CHUNK_BYTES);
		char *chunk = calloc(1, chunk_bytes);

		if (!chunk || list_append(&tree->chunks, chunk)) {
			free(chunk);
			return NULL;
		}
		tree->room = chunk;
		tree->room_bytes = chunk_bytes;
	}
	tree->room += bytes;
	tree->room_bytes -= bytes;
	return tree->room - bytes;
}

static int grow_slots(struct tree *tree, struct node *parent)
{
	size_t count = 2 * ((size_t)parent->slot_mask + 1);
	struct node **slots = allocate(tree, count * sizeof(struct node *));

	if (!slots)
		return -ENOMEM;
	parent->slots = slots;
	parent->slot_mask = count - 1;
	for (struct node *node = parent->child; node; node = node->sibling)
		*node_slot(parent, node->function) = node;
	return 0;
}

static struct node *new_node(struct tree *tree, const struct owner *owner)
{
	struct node *node = tree->node_count < MAX_NODES ? allocate(tree, sizeof(*node)) : NULL;

	if (node) {
		node->slots = no_slots;
		node->owner = owner;
		tree->node_count++;
	}
	return node;
}

struct node *tree_root(struct tree *tree, struct owner *owner)
{
	if (!owner->root)
		owner->root = new_node(tree, owner);
	return owner->root;
}

struct node *tree_add_child(struct tree *tree, struct node *parent, const struct function *function)
{
	struct node *node;

	if (2 * parent->children >= parent->slot_mask && grow_slots(tree, parent))
		return NULL;
	node = new_node(tree, parent->owner);
	if (!node)
		return NULL;
	node->function = function;
	node->parent = parent;
	node->sibling = parent->child;
	node->depth = parent->depth + 1;
	parent->child = *node_slot(parent, function) = node;
	parent->children++;
	return node;
}

void tree_done(struct tree *tree)
{
	for (size_t i = 0; i < tree->chunks.count; i++)
		free(tree->chunks.at[i]);
	free(tree->chunks.at);
}
