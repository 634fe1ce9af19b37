// SPDX-License-Identifier: MIT
#include "guest/images.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "util/array.h"
#include "util/util.h"

void guest_images_init(struct guest_images *images)
{
	*images = (struct guest_images){ MAP_OF(uint64_t, struct space_images) };
}

static void release(struct guest_images *images, struct kept_image *image)
{
	images->count--;
	if (!--image->users)
		free(image);
}

static void remove_space(struct guest_images *images, struct space_images *space)
{
	if (!space)
		return;
	for (size_t i = 0; i < space->count; i++)
		release(images, space->images[i]);
	free(space->images);
	map_remove(&images->spaces, space);
}

void guest_images_clear(struct guest_images *images)
{
	struct space_images *space;

	map_for_each(&images->spaces, space)
		remove_space(images, space);
}

void guest_images_end(struct guest_images *images, uint64_t space_id)
{
	remove_space(images, map_find(&images->spaces, &space_id));
}

uint32_t guest_image_read(struct named_guest_image *to, const void *bytes, size_t size)
{
	memset(to, 0, sizeof(*to));
	memcpy(to, bytes, min_u64(size, sizeof(*to) - 1));
	return sizeof(to->head) + strlen(to->path) + 1;
}

static bool covers(const struct ptwho_image *image, const struct kept_image *kept)
{
	const struct ptwho_image *old = &((const struct ptwho_guest_image *)kept->payload)->image;

	return old->address >= image->address && old->length <= image->length &&
	       old->address - image->address <= image->length - old->length;
}

int guest_images_put(struct guest_images *images, uint64_t time,
		     const struct named_guest_image *image, uint32_t size)
{
	struct space_images *space;
	struct kept_image *kept;
	size_t left = 0;

	if (images->count >= GUEST_MAX_IMAGES)
		return -ENOSPC;
	space = map_get(&images->spaces, &image->head.image.space.id);
	if (!space)
		return -ENOMEM;
	for (size_t i = 0; i < space->count; i++) {
		if (covers(&image->head.image, space->images[i]))
			release(images, space->images[i]);
		else
			space->images[left++] = space->images[i];
	}
	space->count = left;
	if (left >= GUEST_MAX_SPACE_IMAGES)
		return -ENOSPC;

	kept = malloc(sizeof(*kept) + size);
	if (!kept || array_reserve(&space->images, &space->capacity, left + 1)) {
		free(kept);
		return -ENOMEM;
	}
	*kept = (struct kept_image){ time, 1, size };
	memcpy(kept->payload, image, size);
	space->images[space->count++] = kept;
	images->count++;
	return 0;
}

int guest_images_copy(struct guest_images *images, const struct ptwho_image_copy *copy)
{
	const struct space_images *from = map_find(&images->spaces, &copy->from.id);
	struct space_images *to;

	if (!from || map_find(&images->spaces, &copy->to.id))
		return 0;
	if (images->count + from->count > GUEST_MAX_IMAGES)
		return -ENOSPC;
	to = map_get(&images->spaces, &copy->to.id);
	if (!to || array_reserve(&to->images, &to->capacity, from->count))
		return -ENOMEM;
	for (; to->count < from->count; to->count++) {
		to->images[to->count] = from->images[to->count];
		to->images[to->count]->users++;
	}
	images->count += to->count;
	return 0;
}

int guest_images_each(const struct guest_images *images,
		      int (*take)(void *user, uint64_t time, const struct named_guest_image *image,
				  uint32_t size),
		      void *user)
{
	const struct space_images *space;
	struct named_guest_image image;
	int err = 0;

	map_for_each(&images->spaces, space) {
		for (size_t i = 0; i < space->count && !err; i++) {
			const struct kept_image *kept = space->images[i];

			memcpy(&image, kept->payload, kept->size);
			image.head.image.space = (struct ptwho_space){
				.id = *(const uint64_t *)map_key(&images->spaces, space)
			};
			err = take(user, kept->time, &image, kept->size);
		}
	}
	return err;
}
