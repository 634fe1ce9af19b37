// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/common/guest_options.h"
#include "cli/common/input.h"
#include "cli/common/lead_in.h"
#include "cli/common/perf_messages.h"
#include "cli/common/series.h"
#include "cli/common/vm_roster.h"
#include "guest/replay.h"
#include "record/rtit.h"
#include "record/signature.h"
#include "util/parse.h"
#include "util/text.h"

/*
 * Parses up to three numbers from 0 to @most, split at @separator. Returns how many, or 0 if the
 * text is invalid.
 */
static int parse_numbers(const char *text, const char *separator, uint64_t most, uint64_t ret[3])
{
	char *copy = cli_need(strdup(text)), *rest = copy;
	int count = 0;

	while (rest && count >= 0) {
		if (count < 3 && parse_number(strsep(&rest, separator), &ret[count]) &&
		    ret[count] <= most)
			count++;
		else
			count = -1;
	}
	free(copy);
	return count < 0 ? 0 : count;
}

static const char *set_pti(void *field, const char *value)
{
	((struct ptwho_host *)field)->flags |= PTWHO_HOST_PTI;
	return NULL;
}

static const char *set_tsc_khz(void *field, const char *value)
{
	uint64_t khz[3];

	if (parse_numbers(value, "", UINT32_MAX, khz) != 1 || !khz[0])
		return "a frequency in kHz, such as 2700000";
	((struct ptwho_host *)field)->tsc_khz = khz[0];
	return NULL;
}

static const char *set_model(void *field, const char *value)
{
	uint64_t part[3] = {};

	if (parse_numbers(value, "/", 255, part) < 2 || part[2] > 15)
		return "family/model or family/model/stepping, such as 6/85/4";
	((struct ptwho_cpu *)field)->signature =
		signature_of((struct cpu_model){ part[0], part[1], part[2] });
	return NULL;
}

static const char *set_mtc_freq(void *field, const char *value)
{
	uint64_t freq[3];

	if (parse_numbers(value, "", 15, freq) != 1)
		return "MTCFreq, from 0 to 15";
	((struct ptwho_cpu *)field)->rtit_ctl = RTIT_MTC_EN | freq[0] << RTIT_MTC_FREQ_SHIFT;
	return NULL;
}

static const char *set_tsc_art(void *field, const char *value)
{
	struct ptwho_cpu *cpu = field;
	uint64_t part[3];

	if (parse_numbers(value, ":/", UINT32_MAX, part) != 2 || !part[0] || !part[1])
		return "CPUID.15H's EBX:EAX, such as 308:2";
	cpu->leaf_15[1] = part[0];
	cpu->leaf_15[0] = part[1];
	return NULL;
}

static const char *set_nonturbo(void *field, const char *value)
{
	uint64_t ratio[3];

	if (parse_numbers(value, "", 255, ratio) != 1 || !ratio[0])
		return "a ratio from 1 to 255";
	((struct ptwho_cpu *)field)->nonturbo_ratio = ratio[0];
	return NULL;
}

#define FIELD(name) .offset = offsetof(struct input, name)

const struct option_spec input_options[] = {
	{ "strict", NULL, "Exit with 1 if part of the input was lost", option_flag, FIELD(strict) },
	{ "dates", NULL, "Print times as dates; JSON and CSV gain a field 'date'", option_flag,
	  FIELD(dates) },
	{ "guest-table", "VM=FILE", GUEST_TABLE_HELP, option_guest_table, FIELD(guest_tables) },
	{ "pti", NULL, "Raw PT: the host had page-table isolation on, so fold its pairs of CR3s",
	  set_pti, FIELD(raw.host) },
	{ "tsc-khz", "N", "Raw PT: the TSC's frequency, to show times in seconds", set_tsc_khz,
	  FIELD(raw.host) },
	{ "cpu-model", "F/M/S", "Raw PT: family, model and stepping, for errata", set_model,
	  FIELD(raw.cpu) },
	{ "mtc-freq", "N", "Raw PT: IA32_RTIT_CTL.MTCFreq", set_mtc_freq, FIELD(raw.cpu) },
	{ "tsc-art", "N:D", "Raw PT: TSC ticks per crystal tick", set_tsc_art, FIELD(raw.cpu) },
	{ "nonturbo", "N", "Raw PT: the highest non-turbo ratio", set_nonturbo, FIELD(raw.cpu) },
	{},
};

static bool is_stdin(const struct input *input)
{
	return !strcmp(input->path, "-");
}

void input_set_operands(struct input *input, const struct command *command, int count,
			char **operands)
{
	for (int i = 0; i < count && count > 1; i++) {
		if (!strcmp(operands[i], "-"))
			cli_usage_error(command,
					"standard input cannot be read beside other files");
	}
	if (!count && access(DEFAULT_CAPTURE, F_OK))
		cli_usage_error(command, "name a file to read; there is no %s here",
				DEFAULT_CAPTURE);
	input->paths = operands;
	input->path_count = count;
	input->path = count ? operands[0] : DEFAULT_CAPTURE;
}

static int read_one(struct input *input, struct record_sink *sink)
{
	int fd = is_stdin(input) ? STDIN_FILENO : open(input->path, O_RDONLY | O_CLOEXEC);
	int err;

	if (fd < 0)
		return input_explain(input, input->path, -errno);
	progress_follow(&input->progress, fd);
	err = input_read(fd, &input->raw, sink, &input->state);
	if (!is_stdin(input))
		close(fd);
	if (err == SINK_HAS_ENOUGH)
		input->state.capture.ended = true;
	else if (err)
		return input_explain(input, input_name(input), err);
	if (input->state.format == INPUT_CAPTURE)
		input_warn_of_damage(input, input_name(input), &input->state.capture);
	return 0;
}

int input_spool(struct input *input)
{
	bool piped = is_stdin(input);
	struct stat status;
	struct window from = {};
	int to, err;

	if (input->path_count > 1 ||
	    (piped ? fstat(STDIN_FILENO, &status) : stat(input->path, &status)) ||
	    S_ISREG(status.st_mode) || S_ISDIR(status.st_mode))
		return 0;

	from.fd = piped ? STDIN_FILENO : open(input->path, O_RDONLY | O_CLOEXEC);
	if (from.fd < 0)
		return input_explain(input, input->path, -errno);
	to = open_scratch_file();
	err = to < 0 ? to : window_copy(&from, to);
	window_done(&from);
	if (!err && (lseek(to, 0, SEEK_SET) || dup2(to, STDIN_FILENO) < 0))
		err = -errno;
	if (to >= 0)
		close(to);
	if (!piped)
		close(from.fd);
	input->path = "-";
	if (err)
		return cli_error(
			"cannot keep the input for a second pass: %s; set TMPDIR, or name a file",
			strerror(-err));
	return 0;
}

/* A date is found by a search for the wall clock's steps, and the end by reading it. */
static bool must_seek(const struct selection *selection)
{
	return selection_has_date(selection) || selection->from.kind == MOMENT_BEFORE_END ||
	       selection->to.kind == MOMENT_BEFORE_END;
}

static void warn_of_repeats(struct input *input)
{
	struct short_text size = format_size(input->state.repeated_bytes);

	if (input->state.out_of_order) {
		cli_warning(
			"the captures in %s are not in time order, so %s of trace was left out; name their files or their directory instead",
			input_name(input), size.text);
		input->lossy = true;
	} else {
		cli_note(
			"%s of trace was no later than what came before it, and was not counted again",
			size.text);
	}
}

static void warn_of_vms(const struct input *input, const struct vm_roster *roster)
{
	const struct name_list *vms = &input->selection.vms;
	char *known;

	for (unsigned int i = 0; i < vms->count && !input->quiet; i++)
		vm_roster_check(roster, "vm", vms->names[i]);
	for (unsigned int i = 0; i < input->named_vm_count && !input->quiet; i++)
		vm_roster_check(roster, input->named_vms[i].option, input->named_vms[i].name);
	known = vm_roster_describe(roster);
	warn_of_unused_tables(&input->guest_tables, known);
	free(known);
}

int input_run(struct input *input, struct record_sink *sink)
{
	struct guest_replay guests;
	struct vm_roster roster;
	struct lead_in lead_in;
	int status = must_seek(&input->selection) ? input_spool(input) : 0;

	if (status)
		return status;
	sink = wall_clock_begin(&input->wall_clock, sink);
	lead_in_init(&lead_in, progress_begin(&input->progress, &input->state, sink));
	vm_roster_init(&roster, &lead_in.sink);
	guest_replay_init(&guests, &input->guest_tables, &roster.sink);
	if (is_series(input))
		status = series_run(input, &guests.sink);
	else
		status = read_one(input, &guests.sink);
	progress_end(&input->progress);
	if (!status)
		warn_of_perf(input);
	input_warn_of_range(input);
	if (!status)
		warn_of_vms(input, &roster);
	if (!status && guests.last_vm.flags & PTWHO_VM_SHADOW_PAGING)
		warn_of_shadow_paging();
	guest_replay_done(&guests);
	vm_roster_done(&roster);
	lead_in_done(&lead_in);
	input->bytes_before_psb = lead_in.bytes;
	guest_tables_done(&input->guest_tables);

	if (!status && !input->quiet && input->state.repeated_bytes)
		warn_of_repeats(input);
	return status;
}
