/* SPDX-License-Identifier: MIT */
/* Arrays that grow. */
#ifndef UTIL_ARRAY_H
#define UTIL_ARRAY_H

#include <stddef.h>

int array_grow(void *array_pointer, size_t *capacity, size_t wanted, size_t item_size);

/* Makes room for @wanted items in *@array. New room is not cleared. Returns 0 or -ENOMEM. */
#define array_reserve(array, capacity, wanted) \
	((wanted) <= *(capacity) ?             \
		 0 :                           \
		 array_grow(array, capacity, wanted, sizeof(__typeof__(**(array)))))

#endif /* UTIL_ARRAY_H */
