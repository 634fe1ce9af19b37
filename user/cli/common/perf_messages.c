// SPDX-License-Identifier: MIT
#include "cli/common/perf_messages.h"
#include "record/names.h"

#define NAME_ALL_FILES "name all the files of its 'perf record --switch-output' together"

static void warn_of_part(struct input *input, bool is_missing, const char *what)
{
	if (!is_missing)
		return;
	cli_warning("%s lacks %s; " NAME_ALL_FILES, input_name(input), what);
	input->lossy = true;
}

void warn_of_perf(struct input *input)
{
	const struct perf_state *perf = &input->state.perf;

	if (input->quiet)
		return;
	if (perf->per_thread)
		cli_note(
			"%s was recorded with --per-thread, so each CPU number stands for a thread",
			input_name(input));
	if (perf->kernel_only)
		cli_warning(
			"%s has only kernel mode (intel_pt//k). The CPU then hides entries into a guest's user mode, so part of the time of VMs is not attributed; record without the k",
			input_name(input));
	if (perf->cut) {
		cli_warning(
			"%s is cut short or damaged, and was read up to there; copy or record it again for the rest",
			input_name(input));
		input->lossy = true;
	}
	warn_of_part(input, perf->lacks_start,
		     "the records of who ran in its first trace, which are in an earlier file");
	warn_of_part(input, perf->lacks_middle, "a file between two of those that were read");
	warn_of_part(input, perf->lacks_end, "its last trace, which is in a later file");
}

const char *input_gap_advice(const struct input *input, unsigned int cause)
{
	const struct perf_state *perf = &input->state.perf;

	if (input->state.format != INPUT_PERF)
		return gap_cause_advice(cause);
	if (cause == PTWHO_GAP_RING_FULL)
		return "perf's buffer for the trace filled before it was read; give it a larger one, as with -m,64M";
	if (cause == PTWHO_GAP_DAMAGED && (perf->lacks_middle || perf->lacks_end))
		return "the trace of that time is in a file that was not named";
	if (cause == PTWHO_GAP_SIDEBAND && (perf->lacks_middle || perf->lacks_start))
		return "the records of who ran then are in a file that was not named";
	if (cause == PTWHO_GAP_SIDEBAND)
		return "perf's records of who ran are missing; give it a larger buffer for them, as with -m 8M";
	return gap_cause_advice(cause);
}

const char *input_exits_advice(const struct input *input)
{
	if (input->state.format == INPUT_PERF)
		return "record all CPUs with 'perf record -a', and add -e kvm:kvm_entry,kvm:kvm_exit,sched:sched_wakeup,sched:sched_migrate_task";
	return "make a capture with 'ptwho record' and its default providers";
}
