/* SPDX-License-Identifier: MIT */
/* Identities that have been worked out, by all that they depend on. It starts anew when full. */
#ifndef ATTRIB_KNOWN_H
#define ATTRIB_KNOWN_H

#include <string.h>

#include "attrib/span.h"
#include "util/util.h"

#define KNOWN_KEYS	2048
#define KNOWN_SLOT_BITS 13 /* sparse, since each collision is a mispredicted branch */

struct known_key {
	uint64_t root;
	uint64_t context; /* a guest's VMCS, or the serial of the host's thread */
};

/* Numbers keys from 1. Key 0 stands for none. */
struct known_index {
	uint16_t count;
	uint16_t slots[1 << KNOWN_SLOT_BITS];
	struct known_key keys[1 + KNOWN_KEYS];
};

struct known_identities {
	uint64_t generation;   /* of the owners that they were worked out from */
	uint64_t first_serial; /* that of .identities[0] */

	struct known_index roots;
	struct identity identities[1 + KNOWN_KEYS];

	/* A short cut from a step's value, before it is folded into a root. See run.h. */
	struct known_index values;
	uint16_t tenants[1 + KNOWN_KEYS];
};

/* The slot that holds @key's number, or the empty one where it belongs. */
static inline uint16_t *known_slot(struct known_index *index, struct known_key key)
{
	uint64_t hash = (key.root + key.context * 0x2545f491) * 0x9e3779b97f4a7c15;

	for (size_t at = hash >> (64 - KNOWN_SLOT_BITS);;
	     at = (at + 1) % ARRAY_SIZE(index->slots)) {
		const struct known_key *held = &index->keys[index->slots[at]];

		if (likely(held->root == key.root && held->context == key.context) ||
		    !index->slots[at])
			return &index->slots[at];
	}
}

static inline uint16_t known_number(struct known_index *index, struct known_key key)
{
	*known_slot(index, key) = ++index->count;
	index->keys[index->count] = key;
	return index->count;
}

static inline void known_clear(struct known_index *index)
{
	if (index->count)
		memset(index->slots, 0, sizeof(index->slots));
	index->count = 0;
}

static inline void known_forget(struct known_identities *known)
{
	known->first_serial += known->roots.count;
	known_clear(&known->roots);
	known_clear(&known->values);
}

static inline bool known_is_full(const struct known_identities *known)
{
	return known->roots.count == KNOWN_KEYS || known->values.count == KNOWN_KEYS;
}

/* Gives the copy a new serial, and returns its index. There must be room. */
static inline uint16_t known_add(struct known_identities *known, struct known_key key,
				 const struct identity *who)
{
	uint16_t number = known_number(&known->roots, key);

	known->identities[number] = *who;
	known->identities[number].serial = known->first_serial + number;
	return number;
}

#endif /* ATTRIB_KNOWN_H */
