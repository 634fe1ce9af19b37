/* SPDX-License-Identifier: MIT */
/* INI files as people write them, through inih, with the number of each line. */
#ifndef CLI_COMMON_INI_FILE_H
#define CLI_COMMON_INI_FILE_H

#include <stdbool.h>
#include <stdio.h>

struct ini_setting {
	const char *section, *name;
	const char *value; /* without a comment, and without the quotes around it */
	unsigned int line;
};

typedef void ini_taker(void *context, const struct ini_setting *setting);

/* Returns false after saying, by @path and line, what cannot be read. */
bool ini_file_read(FILE *file, const char *path, ini_taker *take, void *context);

#endif /* CLI_COMMON_INI_FILE_H */
