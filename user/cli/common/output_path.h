/* SPDX-License-Identifier: MIT */
/*
 * Opens the path after -o with mode 0600, and leaves an existing file intact until the caller
 * commits.
 */
#ifndef CLI_COMMON_OUTPUT_PATH_H
#define CLI_COMMON_OUTPUT_PATH_H

#include <stdbool.h>
#include <string.h>

static inline bool output_is_stdout(const char *path)
{
	return !strcmp(path, "-");
}

/*
 * Returns a descriptor or a negative errno. For a regular file, old or new, that is a draft beside
 * it, whose name the caller has to rename or unlink, and free. Otherwise *@ret_draft is untouched:
 * pipes, devices and links such as /dev/stdout are written to, not replaced.
 */
int output_open(const char *path, char **ret_draft);

/* Whether @fd, which is no draft, is a regular file that @path links to. */
bool output_is_linked_file(const char *path, int fd);

/* Makes such a file private and empty, and leaves all else alone. Returns 0 or a negative errno. */
int output_clear(const char *path, int fd);

#endif /* CLI_COMMON_OUTPUT_PATH_H */
