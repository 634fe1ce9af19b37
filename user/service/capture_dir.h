/* SPDX-License-Identifier: MIT */
/*
 * The collector's directory: its files' names, its budget and the disk's free space.
 *
 * Our own files are the regular ones of our user that are named as capture-00000012-DATE.ptwho. The
 * number orders them, since the date may step back.
 */
#ifndef SERVICE_CAPTURE_DIR_H
#define SERVICE_CAPTURE_DIR_H

#include <errno.h>
#include <stddef.h>
#include <sys/stat.h>

#include "service/config.h"

/* Errors of our own. They borrow errno values that the system calls here do not return. */
#define CAPTURE_DIR_VANISHED	(-EIDRM)   /* the open file has left the directory */
#define CAPTURE_DIR_BELOW_FLOOR (-ENOBUFS) /* deleting all our files would not free enough */
#define CAPTURE_DIR_TAKEN	(-EBUSY)   /* another collector writes here */

#define CAPTURE_DIR_NAME_BYTES 64

/* Start from CAPTURE_DIR_CLOSED. */
struct capture_dir {
	int directory; /* locked while a file is open */
	int file;
	char name[CAPTURE_DIR_NAME_BYTES];
	uint64_t old_bytes; /* of our other files */
};

#define CAPTURE_DIR_CLOSED ((struct capture_dir){ .directory = -1, .file = -1 })

/* Makes the directory if need be, room for a whole file, and the file. @date is in ns. */
int capture_dir_begin(struct capture_dir *capture_dir, const struct archive_config *config,
		      int64_t date);

/* Checks that the open file's path still leads to it. Returns 0 or CAPTURE_DIR_VANISHED. */
int capture_dir_find(const struct capture_dir *capture_dir, const struct archive_config *config);

/* Deletes old files until one of @file_bytes fits the budget and the next chunk fits the disk. */
int capture_dir_make_room(struct capture_dir *capture_dir, const struct archive_config *config,
			  uint64_t file_bytes);

/* Cuts the file to the @sound_bytes that were written whole, or removes it if there are none. */
int capture_dir_end(struct capture_dir *capture_dir, uint64_t sound_bytes);

/*
 * How much has to be deleted to leave @free_bytes of the disk, and room for a capture's next chunk.
 * A file system that gives no size has no limit.
 */
uint64_t disk_shortage(int directory, uint64_t free_bytes);

/* As mkdir -p, for our user only. Returns its descriptor or a negative errno. */
int open_own_directory(const char *path);

/* Calls @visit with each name in @directory until it fails. Returns 0 or a negative errno. */
int for_each_name(int directory, int (*visit)(void *context, const char *name), void *context);

/* Whether it is a regular file of our user, and so may be deleted for a budget. */
bool is_own_file(int directory, const char *name, struct stat *ret_status);

/* "20260301T140530Z" */
struct file_date {
	char text[24];
};

struct file_date file_date(int64_t ns);

#endif /* SERVICE_CAPTURE_DIR_H */
