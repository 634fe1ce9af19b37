/* SPDX-License-Identifier: MIT */
/* One guest's live address spaces, by root. The guest writes it, so its size is bounded. */
#ifndef GUEST_NAMES_H
#define GUEST_NAMES_H

#include <stdint.h>

#include <ptwho/record.h>

#include "util/map.h"

#define GUEST_MAX_SPACES 32768

/* All of a CR3 that a PIP packet can hold. */
#define GUEST_ROOT_BITS 0x000fffffffffffe0ull

struct guest_names {
	struct map spaces;     /* root to struct ptwho_guest_space */
	struct map user_roots; /* the user half of a PTI pair to its root */
};

void guest_names_init(struct guest_names *names);
/* It may be used again afterwards. */
void guest_names_clear(struct guest_names *names);

/* Replaces the root's last owner. Returns 0, -ENOSPC or -ENOMEM. */
int guest_names_put(struct guest_names *names, const struct ptwho_guest_space *space);
/* Does nothing if the root has a newer owner. */
void guest_names_end(struct guest_names *names, const struct ptwho_space *space);

/* By either half of a pair. NULL if the guest has not named it. */
const struct ptwho_guest_space *guest_names_find(const struct guest_names *names, uint64_t root);

#endif /* GUEST_NAMES_H */
