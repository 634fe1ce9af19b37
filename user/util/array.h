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

#define LIST_OF(type)                   \
	struct {                        \
		type *at;               \
		size_t count, capacity; \
	}

#define list_append(list, ...)                                               \
	(array_reserve(&(list)->at, &(list)->capacity, (list)->count + 1) ?: \
		 ((list)->at[(list)->count++] = (__VA_ARGS__), 0))

#endif /* UTIL_ARRAY_H */
