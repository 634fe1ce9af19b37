// SPDX-License-Identifier: MIT
#include <unistd.h>

#include "cli/common/prepass.h"

int prepass_run(struct input *input, struct excerpt *excerpt)
{
	int status = input_spool(input), err;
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
