// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdint.h>

#include "event/held_stacks.h"
#include "record/sink.h"

/* If this many stacks are waiting, their records were lost, and all are discarded. */
#define MAX_HELD (4 * PTWHO_MAX_CPUS)

struct stack_key {
	int32_t tid;
	uint32_t idle_cpu; /* tells the idle tasks apart, which all have tid 0 */
	uint32_t type;
};

static struct stack_key key_of(const struct ptwho_record *record, uint32_t type)
{
	return (struct stack_key){ record->tid, record->tid ? 0 : record->cpu, type };
}

void held_stacks_init(struct held_stacks *held)
{
	held->stacks = MAP_OF(struct stack_key, struct ptwho_stack);
}

void held_stacks_clear(struct held_stacks *held)
{
	map_clear(&held->stacks);
}

int held_stacks_put(struct held_stacks *held, const struct ptwho_record *record,
		    const void *payload)
{
	struct ptwho_stack stack, *place;
	struct stack_key key;

	record_read(&stack, sizeof(stack), record, payload);
	key = key_of(record, stack.type);
	if (map_count(&held->stacks) >= MAX_HELD)
		held_stacks_clear(held);
	place = map_get(&held->stacks, &key);
	if (!place)
		return -ENOMEM;
	*place = stack;
	return 0;
}

bool held_stacks_take(struct held_stacks *held, const struct ptwho_record *record,
		      struct ptwho_stack *ret)
{
	struct stack_key key = key_of(record, record->type);
	struct ptwho_stack *stack = map_find(&held->stacks, &key);

	if (!stack)
		return false;
	*ret = *stack;
	map_remove(&held->stacks, stack);
	return true;
}
