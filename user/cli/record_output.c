// SPDX-License-Identifier: MIT
#include "cli/record_output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define CAPTURE_MODE 0600

/* A new file, unlike an old one made private, is not open in anyone else's hands. */
static int open_draft(struct record_output *output)
{
	const char *slash = strrchr(output->path, '/');
	int folder_length = slash ? (int)(slash + 1 - output->path) : 0;
	char *draft;
	int fd;

	if (asprintf(&draft, "%.*s.ptwho-XXXXXX", folder_length, output->path) < 0)
		return -ENOMEM;
	fd = mkostemp(draft, O_CLOEXEC);
	if (fd < 0) {
		fd = -errno;
		free(draft);
		return fd;
	}
	output->draft = draft;
	return fd;
}

static int open_target(struct record_output *output)
{
	struct stat old;
	int fd;

	if (record_output_is_stdout(output->path))
		fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	else if (lstat(output->path, &old))
		return errno == ENOENT && *output->path ? open_draft(output) : -errno;
	else if (S_ISREG(old.st_mode))
		return open_draft(output);
	else /* Pipes, devices and links such as /dev/stdout are written to, not replaced. */
		fd = open(output->path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY, CAPTURE_MODE);
	return fd < 0 ? -errno : fd;
}

int record_output_open(struct record_output *output, const char *path)
{
	int err;

	*output = (struct record_output){ .path = path };
	output->fd = open_target(output);
	if (output->fd < 0)
		return output->fd;
	err = capture_writer_new(output->fd, &output->writer);
	if (err)
		(void)record_output_close(output);
	return err;
}

int record_output_commit(struct record_output *output)
{
	struct stat target;

	if (output->draft) {
		if (rename(output->draft, output->path))
			return -errno;
		free(output->draft);
		output->draft = NULL;
		return 0;
	}
	if (record_output_is_stdout(output->path) || fstat(output->fd, &target) ||
	    !S_ISREG(target.st_mode))
		return 0;
	return fchmod(output->fd, CAPTURE_MODE) || ftruncate(output->fd, 0) ? -errno : 0;
}

int record_output_close(struct record_output *output)
{
	if (output->writer)
		capture_writer_free(output->writer);
	if (output->draft)
		unlink(output->draft);
	free(output->draft);
	return close(output->fd) ? -errno : 0;
}
