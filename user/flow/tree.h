/* SPDX-License-Identifier: MIT */
/* Every stack that was seen, as a tree of calls for each owner. */
#ifndef FLOW_TREE_H
#define FLOW_TREE_H

#include "flow/function.h"
#include "flow/trace_index.h"
#include "util/util.h"

/* That many nodes take about 2 GiB. */
#define MAX_NODES (1u << 24)

struct function_counts {
	uint64_t self; /* time */
	uint64_t instructions;
	uint64_t calls;	     /* entries by a call or by a tail call */
	uint64_t tail_calls; /* the part of .calls that were tail calls */
};

/* A stack: its innermost function, and through .parent the others. */
struct node {
	const struct function *function; /* NULL in an owner's root */
	/*
	 * The children again, in an open hash table that is at most half full. One table for the
	 * whole tree would miss the cache at nearly every call of a large program.
	 */
	struct node **slots;
	uint32_t slot_mask, children;
	struct function_counts counts;

	struct node *parent, *child, *sibling;
	const struct owner *owner;
	uint32_t depth;
};

/* Zero-initialise it. */
struct tree {
	size_t node_count;
	LIST_OF(char *) chunks; /* of memory, for the nodes and their tables */
	char *room;		/* what is left of the last chunk */
	size_t room_bytes;
};

static inline struct node **node_slot(const struct node *parent, const struct function *function)
{
	for (size_t at = (uintptr_t)function * 0x9e3779b97f4a7c15 >> 32;; at++) {
		struct node **slot = &parent->slots[at & parent->slot_mask];

		if (!*slot || likely((*slot)->function == function))
			return slot;
	}
}

/* The child of @parent for @function, or NULL if it has none yet. */
static inline struct node *node_find(const struct node *parent, const struct function *function)
{
	return *node_slot(parent, function);
}

/* These find or add a node. They return NULL if memory ran out, or past MAX_NODES. */
struct node *tree_root(struct tree *tree, struct owner *owner);
struct node *tree_add_child(struct tree *tree, struct node *parent,
			    const struct function *function);

static inline struct node *tree_child(struct tree *tree, struct node *parent,
				      const struct function *function)
{
	return node_find(parent, function) ?: tree_add_child(tree, parent, function);
}

void tree_done(struct tree *tree);

/* The node after @node, parents first, among those under @root. NULL after the last. */
static inline const struct node *node_next(const struct node *node, const struct node *root)
{
	if (node->child)
		return node->child;
	while (node != root && !node->sibling)
		node = node->parent;
	return node == root ? NULL : node->sibling;
}

#endif /* FLOW_TREE_H */
