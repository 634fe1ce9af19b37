/* SPDX-License-Identifier: MIT */
/*
 * The collector's directory: its files' names, its budget and the disk's free space.
 *
 * Our own files are the regular ones of our user that are named as capture-00000012-DATE.ptwho. The
 * number orders them, since the date may step back.
 */
#ifndef SERVICE_SHELF_H
#define SERVICE_SHELF_H

#include <errno.h>
#include <stddef.h>

#include "service/config.h"

/* Reasons that no system call gives us. */
#define SHELF_VANISHED	  (-EIDRM)   /* the open file has left the directory */
#define SHELF_BELOW_FLOOR (-ENOBUFS) /* deleting all our files would not free enough */
#define SHELF_TAKEN	  (-EBUSY)   /* another collector writes here */

#define SHELF_NAME_BYTES 64

/* Start from SHELF_CLOSED. */
struct shelf {
	int directory; /* locked while a file is open */
	int file;
	char name[SHELF_NAME_BYTES];
	uint64_t old_bytes; /* of our other files */
};

#define SHELF_CLOSED ((struct shelf){ .directory = -1, .file = -1 })

/* Makes the directory if need be, room for a whole file, and the file. @date is in ns. */
int shelf_begin(struct shelf *shelf, const struct archive_config *config, int64_t date);

/* Whether the open file is still where a reader would look. Returns 0 or SHELF_VANISHED. */
int shelf_find(const struct shelf *shelf, const struct archive_config *config);

/* Deletes old files until one of @file_bytes fits the budget and the next chunk fits the disk. */
int shelf_make_room(struct shelf *shelf, const struct archive_config *config, uint64_t file_bytes);

/* Cuts the file to the @sound_bytes that were written whole, or removes it if there are none. */
int shelf_end(struct shelf *shelf, uint64_t sound_bytes);

/* As mkdir -p, for our user only. Returns its descriptor or a negative errno. */
int open_own_directory(const char *path);

/* "20260301T140530Z" */
struct file_date {
	char text[24];
};

struct file_date file_date(int64_t ns);

#endif /* SERVICE_SHELF_H */
