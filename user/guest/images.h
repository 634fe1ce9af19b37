/* SPDX-License-Identifier: MIT */
/*
 * The executable mappings of one guest's live address spaces. The guest is not trusted, so their
 * number is limited.
 */
#ifndef GUEST_IMAGES_H
#define GUEST_IMAGES_H

#include <stdint.h>

#include <ptwho/record.h>

#include "util/map.h"

#define GUEST_MAX_IMAGES       65536
#define GUEST_MAX_SPACE_IMAGES 1024
#define GUEST_PATH_BYTES       512

/* A record's payload. Only the path's own bytes need to be there. */
struct named_guest_image {
	struct ptwho_guest_image head;
	char path[GUEST_PATH_BYTES];
};

/*
 * One mapping. Forked address spaces share it, so the space in its payload is the one that first
 * mapped it.
 */
struct kept_image {
	uint64_t time;
	uint32_t users;
	uint32_t size;
	uint8_t payload[];
};

/* The oldest first. */
struct space_images {
	struct kept_image **images;
	size_t count, capacity;
};

struct guest_images {
	struct map spaces; /* id to struct space_images */
	size_t count;
};

void guest_images_init(struct guest_images *images);
/* It may be used again afterwards. */
void guest_images_clear(struct guest_images *images);

/* Copies an untrusted payload into @to, and terminates its path. Returns the copy's size. */
uint32_t guest_image_read(struct named_guest_image *to, const void *bytes, size_t size);

/* These return 0, -ENOSPC or -ENOMEM. */
int guest_images_put(struct guest_images *images, uint64_t time,
		     const struct named_guest_image *image, uint32_t size);
int guest_images_copy(struct guest_images *images, const struct ptwho_image_copy *copy);
void guest_images_end(struct guest_images *images, uint64_t space_id);

/* Calls @take for each mapping of each space, until it fails. */
int guest_images_each(const struct guest_images *images,
		      int (*take)(void *user, uint64_t time, const struct named_guest_image *image,
				  uint32_t size),
		      void *user);

#endif /* GUEST_IMAGES_H */
