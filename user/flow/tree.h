/* SPDX-License-Identifier: MIT */
/* Every stack that was seen, as a tree of calls for each owner. */
#ifndef FLOW_TREE_H
#define FLOW_TREE_H

#include "flow/function.h"
#include "flow/itinerary.h"

/* About 2 GiB of them. */
#define MOST_NODES (1u << 24)

struct function_counts {
	uint64_t self; /* time */
	uint64_t instructions;
	uint64_t calls;	     /* entries by a call or by a tail call */
	uint64_t tail_calls; /* the latter */
};

/* A stack: its innermost function, and through .parent the others. */
struct node {
	struct node *parent;
	const struct function *function; /* NULL in an owner's root */
	const struct owner *owner;
	struct node *child, *sibling;
	struct node *recent[2]; /* the children that were sought last */
	struct function_counts counts;
	uint32_t depth;
};

/* Start from all zeros. */
struct tree {
	struct node **slots;
	size_t slot_count, node_count;
	LIST_OF(struct node *) blocks;
};

/* These find or add a node. They return NULL if memory ran out, or past MOST_NODES. */
struct node *tree_root(struct tree *tree, struct owner *owner);
struct node *tree_seek_child(struct tree *tree, struct node *parent,
			     const struct function *function);

static inline struct node *tree_child(struct tree *tree, struct node *parent,
				      const struct function *function)
{
	for (size_t i = 0; i < 2; i++) {
		if (parent->recent[i] && parent->recent[i]->function == function)
			return parent->recent[i];
	}
	parent->recent[1] = parent->recent[0];
	return parent->recent[0] = tree_seek_child(tree, parent, function);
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
