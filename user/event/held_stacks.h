/* SPDX-License-Identifier: MIT */
/*
 * A stack is recorded just before the record that it belongs to, and waits here for that. Others
 * may come between the two: an interrupt wakes someone, or the thread is preempted and moved.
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
/* Gives up the stack that belongs to @record, if there is one. */
bool held_stacks_take(struct held_stacks *held, const struct ptwho_record *record,
		      struct ptwho_stack *ret);

#endif /* EVENT_HELD_STACKS_H */
