/* SPDX-License-Identifier: MIT */
/*
 * All owners' stacks in one tree, as a flame graph shows them. Its frames are told apart only by
 * name, so threads or functions with the same name are summed.
 */
#ifndef EXPORT_FOLD_H
#define EXPORT_FOLD_H

#include "flow/flow.h"
#include "util/string_table.h"

/* The names of a VM and a process come before the functions. */
#define MAX_FOLD_DEPTH (MAX_SHOWN_FRAMES + 2)

struct fold_frame {
	struct fold_frame *parent; /* or NULL */
	const struct table_string *name;
	const struct function *function; /* one that has this name; NULL for a VM or a thread */
	uint64_t self;			 /* time */
	size_t number;			 /* in the order of .frames, where parents come first */
};

struct fold {
	struct map frames; /* of struct fold_frame */
	struct string_table names;
};

/* Call it after flow_decode(). Returns 0 or -ENOMEM. Call fold_done() in either case. */
int fold_stacks(struct fold *fold, const struct flow *flow);
void fold_done(struct fold *fold);

#endif /* EXPORT_FOLD_H */
