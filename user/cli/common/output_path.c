// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/common/output_path.h"

#define OUTPUT_MODE 0600

/* Always a new file: another user may still have an old one open, even after a chmod. */
static int open_draft(const char *path, char **ret_draft)
{
	const char *slash = strrchr(path, '/');
	int folder_length = slash ? (int)(slash + 1 - path) : 0;
	char *draft;
	int fd;

	if (asprintf(&draft, "%.*s.ptwho-XXXXXX", folder_length, path) < 0)
		return -ENOMEM;
	fd = mkostemp(draft, O_CLOEXEC);
	if (fd < 0) {
		fd = -errno;
		free(draft);
		return fd;
	}
	*ret_draft = draft;
	return fd;
}

int output_open(const char *path, char **ret_draft)
{
	struct stat old;
	int fd;

	if (output_is_stdout(path))
		fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	else if (lstat(path, &old))
		return errno == ENOENT && *path ? open_draft(path, ret_draft) : -errno;
	else if (S_ISREG(old.st_mode))
		return open_draft(path, ret_draft);
	else
		fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY, OUTPUT_MODE);
	return fd < 0 ? -errno : fd;
}

bool output_is_linked_file(const char *path, int fd)
{
	struct stat target;

	return !output_is_stdout(path) && !fstat(fd, &target) && S_ISREG(target.st_mode);
}

int output_clear(const char *path, int fd)
{
	if (!output_is_linked_file(path, fd))
		return 0;
	return fchmod(fd, OUTPUT_MODE) || ftruncate(fd, 0) ? -errno : 0;
}
