/* SPDX-License-Identifier: MIT */
/* Identities that have been worked out, by all that they depend on. It starts anew when full. */
#ifndef ATTRIB_KNOWN_H
#define ATTRIB_KNOWN_H

#include <string.h>

#include "attrib/span.h"
#include "util/util.h"

#define KNOWN_IDENTITIES 2048
#define KNOWN_SLOT_BITS	 13 /* sparse, since each collision is a mispredicted branch */

struct known_key {
	uint64_t root;
	uint64_t context; /* a guest's VMCS, or the serial of the host's thread */
};

struct known_identities {
	uint64_t generation; /* of the owners that they were worked out from */
	uint64_t serial;
	uint16_t count;
	uint16_t slots[1 << KNOWN_SLOT_BITS];	     /* an index from 1, or 0 */
	struct known_key keys[1 + KNOWN_IDENTITIES]; /* apart, to stay in the L1 cache */
	struct identity identities[1 + KNOWN_IDENTITIES];
};

static inline void known_forget(struct known_identities *known)
{
	if (known->count)
		memset(known->slots, 0, sizeof(known->slots));
	known->count = 0;
}

/* The slot that holds @key, or the empty one where it belongs. */
static inline uint16_t *known_slot(struct known_identities *known, struct known_key key)
{
	uint64_t hash = (key.root + key.context * 0x2545f4914f6cdd1d) * 0x9e3779b97f4a7c15;

	for (size_t at = hash >> (64 - KNOWN_SLOT_BITS);;
	     at = (at + 1) % ARRAY_SIZE(known->slots)) {
		const struct known_key *held = &known->keys[known->slots[at]];

		if (likely(!((held->root ^ key.root) | (held->context ^ key.context))) ||
		    !known->slots[at])
			return &known->slots[at];
	}
}

static inline const struct identity *known_find(struct known_identities *known,
						struct known_key key)
{
	uint16_t index = *known_slot(known, key);

	return index ? &known->identities[index] : NULL;
}

/* Gives the copy a new serial. Earlier identities may become invalid. */
static inline const struct identity *known_add(struct known_identities *known, struct known_key key,
					       const struct identity *who)
{
	if (known->count == KNOWN_IDENTITIES)
		known_forget(known);
	*known_slot(known, key) = ++known->count;
	known->keys[known->count] = key;
	known->identities[known->count] = *who;
	known->identities[known->count].serial = ++known->serial;
	return &known->identities[known->count];
}

#endif /* ATTRIB_KNOWN_H */
