/* SPDX-License-Identifier: MIT */
/* Public structs that start with their own size_t size, so that either side may be the newer. */
#ifndef UTIL_SIZED_H
#define UTIL_SIZED_H

#include <errno.h>
#include <stddef.h>
#include <string.h>

/* A larger .size is taken to be uninitialised. */
#define SIZED_MAX_BYTES 4096

/*
 * Copies the caller's struct into ours, of @size bytes. Fields that it lacks read as zero, and one
 * that we lack must be zero, or else the result is -E2BIG.
 */
static inline int sized_read(void *ours, size_t size, const void *theirs, size_t min_size)
{
	size_t have = theirs ? *(const size_t *)theirs : 0;

	if (!theirs || have < min_size || have > SIZED_MAX_BYTES)
		return -EINVAL;
	for (size_t i = size; i < have; i++)
		if (((const char *)theirs)[i])
			return -E2BIG;

	memset(ours, 0, size);
	memcpy(ours, theirs, have < size ? have : size);
	*(size_t *)ours = size;
	return 0;
}

/* Fills as much of the caller's struct as its size says, with zeros past the end of ours. */
static inline int sized_write(void *theirs, const void *ours, size_t size, size_t min_size)
{
	size_t room = theirs ? *(size_t *)theirs : 0;

	if (!theirs || room < min_size || room > SIZED_MAX_BYTES)
		return -EINVAL;

	memset(theirs, 0, room);
	memcpy(theirs, ours, room < size ? room : size);
	*(size_t *)theirs = room;
	return 0;
}

#endif /* UTIL_SIZED_H */
