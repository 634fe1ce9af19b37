// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "capture/format.h"
#include "cli/common/output_path.h"
#include "cli/common/export_file.h"
#include "perf/format.h"
#include "util/util.h"

static const char *volatile open_draft_path;

static void remove_draft_and_die(int signal)
{
	if (open_draft_path)
		unlink(open_draft_path);
	raise(signal);
}

static void watch_signals(void)
{
	static const int signals[] = { SIGHUP, SIGINT, SIGTERM, SIGPIPE };
	const struct sigaction action = { .sa_handler = remove_draft_and_die,
					  .sa_flags = SA_RESETHAND };
	struct sigaction old;

	signal(SIGXFSZ, SIG_IGN);
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++) {
		if (!sigaction(signals[i], NULL, &old) && old.sa_handler != SIG_IGN)
			sigaction(signals[i], &action, NULL);
	}
}

static int open_output(struct export_file *file, unsigned int flags)
{
	int fd = output_open(file->path, &file->draft);

	if (fd < 0)
		return fd;
	file->fd = fd;
	if (file->draft) {
		open_draft_path = file->draft;
		watch_signals();
		return 0;
	}
	if (flags & EXPORT_BINARY && isatty(fd))
		return -ENOTTY;
	if (flags & EXPORT_SEEKS || output_is_linked_file(file->path, fd)) {
		file->target = fd;
		file->fd = open_scratch_file();
	}
	return file->fd < 0 ? file->fd : 0;
}

/*
 * Whether @path is an input or any other recording. It would be overwritten if the user swapped the
 * two file names, or left one out.
 */
static bool is_recording(const char *path, unsigned int flags, const struct input *input)
{
	char magic[sizeof(CAPTURE_MAGIC) - 1] = "";
	struct stat output, other;
	int fd;

	if (stat(path, &output) || !S_ISREG(output.st_mode))
		return false;
	for (int i = 0; input && i < (input->path_count ?: 1); i++) {
		const char *name = i ? input->paths[i] : input->path;

		if (strcmp(name, "-") != 0 && perf_path_includes(name, output))
			return true;
		if (!strcmp(name, "-") && !fstat(STDIN_FILENO, &other) &&
		    other.st_dev == output.st_dev && other.st_ino == output.st_ino)
			return true;
	}
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	if (read(fd, magic, sizeof(magic)) < 0)
		*magic = 0;
	close(fd);
	return !memcmp(magic, CAPTURE_MAGIC, sizeof(magic)) ||
	       (!(flags & EXPORT_PERF) && !memcmp(magic, PERF_MAGIC, sizeof(magic)));
}

static ssize_t write_bytes(void *cookie, const char *bytes, size_t size)
{
	struct export_file *file = cookie;

	file->error = file->error ?: write_all(file->fd, bytes, size);
	file->size += size;
	return file->error ? 0 : (ssize_t)size;
}

static int seek_to(void *cookie, off64_t *offset, int whence)
{
	struct export_file *file = cookie;

	*offset = lseek(file->fd, *offset, whence);
	if (*offset < 0)
		file->error = file->error ?: -errno;
	return *offset < 0 ? -1 : 0;
}

static int explain(const struct export_file *file, int err)
{
	if (err == -ENOTTY)
		return cli_error(
			"this format is not for a terminal; name a file with -o, or use a pipe");
	cli_error("cannot write %s: %s; %s", file->name, strerror(-err),
		  file->target >= 0 ? "check it, and that TMPDIR has room for a copy" :
				      "free some room or choose another path");
	return err == -EACCES ? EXIT_NO_PERMISSION : EXIT_FAILURE;
}

static void release(struct export_file *file)
{
	if (open_draft_path)
		unlink(open_draft_path);
	open_draft_path = NULL;
	free(file->draft);
	if (file->fd >= 0)
		close(file->fd);
	if (file->target >= 0)
		close(file->target);
}

int export_file_open(struct export_file *file, const char *path, unsigned int flags,
		     const struct input *input)
{
	const cookie_io_functions_t calls = { .write = write_bytes, .seek = seek_to };
	bool is_stdout = output_is_stdout(path);
	int err;

	*file = (struct export_file){
		.name = is_stdout ? "standard output" : path,
		.is_stdout = is_stdout,
		.path = path,
		.fd = -1,
		.target = -1,
	};
	if (!is_stdout && is_recording(path, flags, input))
		return cli_error(
			"%s is a recording, and would be lost; name another file for the output",
			path);

	err = open_output(file, flags);
	if (err) {
		release(file);
		return explain(file, err);
	}
	file->stream = cli_need(fopencookie(file, "w", calls));
	return 0;
}

static int copy_to_target(struct export_file *file)
{
	struct window scratch = { .fd = file->fd };
	int err = lseek(file->fd, 0, SEEK_SET) ? -errno : output_clear(file->path, file->target);

	if (!err)
		err = window_copy(&scratch, file->target);
	window_done(&scratch);
	return err;
}

static int commit(struct export_file *file)
{
	if (file->target >= 0)
		return copy_to_target(file);
	if (file->draft && (fsync(file->fd) || rename(file->draft, file->path)))
		return -errno;
	open_draft_path = NULL;
	return 0;
}

int export_file_close(struct export_file *file, int status)
{
	int err = 0;

	fclose(file->stream);
	if (!status)
		err = file->error ?: commit(file);
	release(file);
	return err ? explain(file, err) : status;
}
