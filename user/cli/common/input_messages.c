// SPDX-License-Identifier: MIT
/* What to tell the user of an input that cannot be read, or is damaged. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "capture/format.h"
#include "cli/common/input.h"
#include "util/text.h"
#include "util/util.h"

#define DAY_SECONDS 86400
/* About 32 years. The nanoseconds since 1970 are more. */
#define MAX_UPTIME_NS (NSEC_PER_SEC * NSEC_PER_SEC)

const char *input_name(const struct input *input)
{
	if (input->path_count > 1)
		return "the input";
	return strcmp(input->path, "-") ? input->path : "standard input";
}

int input_explain(const struct input *input, const char *name, int err)
{
	const struct input_state *state = &input->state;

	if (err == -EACCES) {
		cli_error(
			"%s: permission denied; captures are for root, so use sudo or change the file's owner",
			name);
		return EXIT_NO_PERMISSION;
	}
	if (err == -ENOENT || err == -ENOTDIR)
		return cli_error("%s: %s; check the path", name, strerror(-err));
	if (err == -EXDEV)
		return cli_error(
			"%s is from another host than the capture before it; read each host's by themselves, and combine the reports",
			name);
	if (ferror(stdout))
		return EXIT_FAILURE;
	if (input->selection.problem)
		return cli_error("--from and --to do not fit %s: %s", name,
				 input->selection.problem);
	if (state->perf.refusal)
		return cli_error("%s is a perf.data file, but %s", name, state->perf.refusal);
	if (err == -ENODATA && !state->bytes)
		return cli_error("%s is empty; make a capture with 'ptwho record'", name);
	if (err == -ENODATA)
		return cli_error(
			"%s is a capture, but so cut or damaged that no chunk is whole; copy or record it again",
			name);
	if (err == -EBADMSG && state->compressed)
		return cli_error("%s is %s; decompress it first, or pipe it into '-'", name,
				 state->foreign);
	if (err == -EBADMSG)
		return cli_error(
			"%s is not a capture or a PT trace (it %s%s); give a file from 'ptwho record', a perf.data or raw PT",
			name, state->foreign ? "is " : "holds no PSB packet", state->foreign ?: "");
	if (err == -EPROTONOSUPPORT)
		return cli_error(
			"%s has a format newer than version %u, the last that this ptwho reads; use a newer ptwho",
			name, CAPTURE_VERSION);
	return cli_error("%s: %s", name, strerror(-err));
}

void input_warn_of_damage(struct input *input, const char *name,
			  const struct capture_state *capture)
{
	if (input->quiet)
		return;
	if (capture->lost_chunks || (capture->damaged_bytes && capture->ended)) {
		cli_warning("%s is damaged: %s unreadable, %" PRIu64
			    " chunks lost. The rest was read; copy the file again to get all of it",
			    name, format_size(capture->damaged_bytes).text, capture->lost_chunks);
		input->lossy = true;
	}
	if (!capture->ended) {
		cli_warning(
			"%s is cut short: its recorder was killed or still runs, or the copy is incomplete. Its %" PRIu64
			" whole chunks were read; copy or record it again for the rest",
			name, capture->chunks);
		input->lossy = true;
	}
}

static void warn_of_repeated_date(const char *option, const struct moment *moment)
{
	if (moment->again)
		cli_warning(
			"the wall clock was set back, so the date in --%s occurs twice; the first is taken, and the second is %llu.%09llus",
			option, moment->again / NSEC_PER_SEC, moment->again % NSEC_PER_SEC);
}

/* A whole number that is far from the input's times was probably meant as seconds, or as a date. */
static void warn_of_whole_number(const struct input *input, const char *option,
				 const struct moment *moment)
{
	const struct wall_clock *clock = &input->wall_clock;
	uint64_t origin = input->selection.origin + clock->base, value = moment->value;
	int64_t date = clock->count ? (int64_t)(origin + clock->settings[0].offset) : 0;
	bool is_near_date = date && llabs((int64_t)(value - date / NSEC_PER_SEC)) < DAY_SECONDS;

	if (moment->kind != MOMENT_CLOCK || !value ||
	    (value >= origin / 2 && value < MAX_UPTIME_NS && !is_near_date))
		return;
	cli_warning(
		"--%s %" PRIu64
		" is a whole number, so it is on the input's own clock, which begins at %" PRIu64
		"; write seconds after the start as 30s, and seconds since 1970 as @1772370300",
		option, value, origin);
}

void input_warn_of_range(struct input *input)
{
	const struct selection *selection = &input->selection;

	if (!selection->resolved || input->range_checked)
		return;
	input->range_checked = true;
	warn_of_repeated_date("from", &selection->from);
	warn_of_repeated_date("to", &selection->to);
	warn_of_whole_number(input, "from", &selection->from);
	warn_of_whole_number(input, "to", &selection->to);
}
