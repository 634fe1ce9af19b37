// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "util/array.h"
#include "util/util.h"

int array_grow(void *array_pointer, size_t *capacity, size_t wanted, size_t item_size)
{
	size_t count = max_u64(max_u64(wanted, *capacity + *capacity / 2), 8);
	void *items;

	/*
	 * Use memcpy(): the caller's pointer is not a void *, so a cast would break strict
	 * aliasing.
	 */
	memcpy(&items, array_pointer, sizeof(items));
	items = reallocarray(items, count, item_size);
	if (!items)
		return -ENOMEM;
	memcpy(array_pointer, &items, sizeof(items));
	*capacity = count;
	return 0;
}
