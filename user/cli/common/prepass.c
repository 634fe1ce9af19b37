// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/common/prepass.h"
#include "util/io.h"

/* If the input is a pipe, copies it to a scratch file, which then becomes standard input. */
static int spool(struct input *input)
{
	bool is_stdin = !strcmp(input->path, "-");
	struct stat status;
	struct window from = {};
	int to, err;

	if (input->path_count > 1 ||
	    (is_stdin ? fstat(STDIN_FILENO, &status) : stat(input->path, &status)) ||
	    S_ISREG(status.st_mode) || S_ISDIR(status.st_mode))
		return 0;

	from.fd = is_stdin ? STDIN_FILENO : open(input->path, O_RDONLY | O_CLOEXEC);
	if (from.fd < 0)
		return input_explain(input, input->path, -errno);
	to = open_scratch_file();
	err = to < 0 ? to : window_copy(&from, to);
	window_done(&from);
	if (!err && (lseek(to, 0, SEEK_SET) || dup2(to, STDIN_FILENO) < 0))
		err = -errno;
	if (to >= 0)
		close(to);
	if (!is_stdin)
		close(from.fd);
	input->path = "-";
	if (err)
		return cli_error(
			"cannot keep the input for a second pass: %s; set TMPDIR, or name a file",
			strerror(-err));
	return 0;
}

int prepass_run(struct input *input, struct excerpt *excerpt)
{
	int status = spool(input), err;
	off_t start = lseek(STDIN_FILENO, 0, SEEK_CUR);
	struct analysis *analysis;

	if (status)
		return status;
	if (analysis_new(&analysis))
		cli_need(NULL);
	analysis_select(analysis, &input->selection);
	analysis_listen(analysis, &excerpt->listener);

	input->quiet = true;
	status = input_run(input, analysis_sink(analysis));
	input->quiet = false;
	if (!status && (err = analysis_finish(analysis)))
		status = input_explain(input, input_name(input), err);
	analysis_free(analysis);

	if (!status && !strcmp(input->path, "-") && lseek(STDIN_FILENO, start, SEEK_SET) < 0)
		status = input_explain(input, input_name(input), -errno);
	return status;
}
