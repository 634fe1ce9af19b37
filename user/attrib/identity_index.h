/* SPDX-License-Identifier: MIT */
/*
 * The identities that one group of CPUs has met. Each is interned: it is stored once, and spans
 * point to it. Just before it in memory lie the listeners' memos, in which they sum.
 */
#ifndef ATTRIB_IDENTITY_INDEX_H
#define ATTRIB_IDENTITY_INDEX_H

#include "attrib/selection.h"
#include "util/map.h"
#include "util/util.h"

/* Lies between the memos and the identity. */
struct identity_notes {
	_Alignas(8) bool selected;
	bool is_named; /* it is selected, and not just because everyone is */
};

/* What a PIP's payload has been found to mean. It spares a guest's span all other look-ups. */
struct shortcut {
	uint64_t payload;	    /* the key */
	uint64_t version;	    /* of the owners' answers, for which it holds */
	const struct identity *who; /* NULL if the slot is free */
	uint64_t cr3;		    /* as struct cpu_context has it, with SHORTCUT_USER_HALF */
};

#define SHORTCUT_USER_HALF 2ull

/* An open hash table. Each VMCS has its own, so that a time slice stays within a few cache lines.
 */
struct shortcuts {
	struct shortcut *slots;
	uint32_t count, mask;
	unsigned int shift; /* leaves as many of a product's top bits as .mask has */
};

struct identity_index {
	struct map identities; /* the keys are the identities, and the values what lies before */
	size_t host_count;     /* of those that belong to no VM */
	const struct selection *selection; /* or NULL */
	struct map shortcuts;  /* by VMCS; the host's and those of a guest with none are under 0 */
	size_t shortcut_count; /* in all tables */
};

void identity_index_init(struct identity_index *index, size_t memo_bytes,
			 const struct selection *selection);

/* Frees all, which voids every pointer that it has given. It may be used again. */
void identity_index_clear(struct identity_index *index);

/* Valid until the index is cleared. NULL if memory ran out. */
const struct identity *identity_intern(struct identity_index *index, const struct identity *who);

static inline struct identity_notes *identity_notes(const struct identity *interned)
{
	return (struct identity_notes *)interned - 1;
}

/* Valid until the index is cleared. NULL if memory ran out. */
struct shortcuts *shortcuts_of(struct identity_index *index, uint64_t vmcs);

/* The slot that holds the key, or the free one where it belongs. */
static inline struct shortcut *shortcut_find(const struct shortcuts *table, uint64_t payload)
{
	for (size_t at = payload * 0x9e3779b97f4a7c15 >> table->shift;; at++) {
		struct shortcut *slot = &table->slots[at & table->mask];

		if (likely(slot->payload == payload) || !slot->who)
			return slot;
	}
}

/* Replaces any with the same key. Returns its slot, or NULL if memory ran out. */
struct shortcut *shortcut_add(struct identity_index *index, struct shortcuts *table,
			      const struct shortcut *shortcut);

#endif /* ATTRIB_IDENTITY_INDEX_H */
