/* SPDX-License-Identifier: MIT */
/* Every stack that was seen, as a tree of calls for each owner. */
#ifndef FLOW_TREE_H
#define FLOW_TREE_H

#include "flow/function.h"
#include "flow/trace_index.h"

/* That many nodes take about 1.6 GiB. */
#define MAX_NODES (1u << 24)

struct function_counts {
	uint64_t self; /* time */
	uint64_t instructions;
	uint64_t calls;	     /* entries by a call or by a tail call */
	uint64_t tail_calls; /* the part of .calls that were tail calls */
};

/* A stack: its innermost function, and through .parent the others. */
struct node {
	struct node *parent;
	const struct function *function; /* NULL in an owner's root */
	const struct owner *owner;
	struct node *child, *sibling;
	struct node *recent; /* the child that was last looked for, or NULL */
	struct function_counts counts;
	uint32_t depth;
};

/* Zero-initialise it. */
struct tree {
	struct node **slots;
	size_t slot_count, node_count;
	LIST_OF(struct node *) blocks;
};

static inline struct node **tree_slot(const struct tree *tree, const struct node *parent,
				      const struct function *function)
{
	uint64_t hash = ((uintptr_t)parent * 31 + (uintptr_t)function) * 0x9e3779b97f4a7c15;

	for (size_t at = hash >> 32;; at++) {
		struct node **slot = &tree->slots[at & (tree->slot_count - 1)];

		if (!*slot || ((*slot)->parent == parent && (*slot)->function == function))
			return slot;
	}
}

/* Most functions call only one other in a loop, and trying that one is quicker than hashing. */
static inline struct node *tree_find(const struct tree *tree, struct node *parent,
				     const struct function *function)
{
	struct node *node = parent->recent;

	if (!node || node->function != function)
		node = parent->recent = *tree_slot(tree, parent, function);
	return node;
}

/* These find or add a node. They return NULL if memory ran out, or past MAX_NODES. */
struct node *tree_root(struct tree *tree, struct owner *owner);
struct node *tree_add_child(struct tree *tree, struct node *parent,
			    const struct function *function);

static inline struct node *tree_child(struct tree *tree, struct node *parent,
				      const struct function *function)
{
	return tree_find(tree, parent, function) ?: tree_add_child(tree, parent, function);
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
