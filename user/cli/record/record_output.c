// SPDX-License-Identifier: MIT
#include "cli/record/record_output.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int record_output_open(struct record_output *output, const char *path)
{
	int err;

	*output = (struct record_output){ .path = path };
	output->fd = output_open(path, &output->draft);
	if (output->fd < 0)
		return output->fd;
	err = capture_writer_new(output->fd, &output->writer);
	if (err)
		(void)record_output_close(output);
	return err;
}

int record_output_commit(struct record_output *output)
{
	if (!output->draft)
		return output_clear(output->path, output->fd);
	if (rename(output->draft, output->path))
		return -errno;
	free(output->draft);
	output->draft = NULL;
	return 0;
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
