/* SPDX-License-Identifier: MIT */
/*
 * A stack record comes just before the record that it belongs to, and is held here until that
 * arrives. Other records may come between the two, as when an interrupt wakes a thread, or the
 * thread is preempted and moved to another CPU.
 */
#ifndef EVENT_HELD_STACKS_H
#define EVENT_HELD_STACKS_H

#include <stdbool.h>

#include <ptwho/record.h>

#include "util/map.h"

struct held_stacks {
	struct map stacks;
};

void held_stacks_init(struct held_stacks *held);
void held_stacks_clear(struct held_stacks *held);

/* Takes a PTWHO_RECORD_STACK. Returns 0 or -ENOMEM. */
int held_stacks_put(struct held_stacks *held, const struct ptwho_record *record,
		    const void *payload);
/* Removes the stack that belongs to @record and copies it to @ret. False if there is none. */
bool held_stacks_take(struct held_stacks *held, const struct ptwho_record *record,
		      struct ptwho_stack *ret);

#endif /* EVENT_HELD_STACKS_H */
