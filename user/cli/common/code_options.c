// SPDX-License-Identifier: MIT
#include "cli/common/code_options.h"

#include "util/text.h"

const char *option_code(void *settings, const char *value)
{
	struct code_writer_config *config = settings;
	bool all = !strcmp(value, "all");

	config->kernel = all || !strcmp(value, "kernel");
	config->user = all || !strcmp(value, "user");
	if (!config->kernel && !config->user && strcmp(value, "none") != 0)
		return "all, user, kernel or none";
	return NULL;
}

const struct option_spec code_options[] = {
	{ "code", "WHICH", "The code that a branch capture carries: all, user, kernel or none",
	  .set = option_code },
	{ "code-limit", "SIZE", "The most of it, before compression (default 256M)", option_size,
	  offsetof(struct code_writer_config, limit) },
	{},
};

struct code_writer_config usable_code(struct code_writer_config asked, uint32_t flags)
{
	bool has_flow = flags & PTWHO_BRANCHES && !(flags & PTWHO_NO_TNT);

	asked.kernel &= has_flow && !(flags & PTWHO_USER_ONLY);
	asked.user &= has_flow && !(flags & PTWHO_KERNEL_ONLY);
	return asked;
}

void record_code_topics(struct code_writer_config asked, struct live_config *live)
{
	if (usable_code(asked, live->trace.flags).user && live->topics & SIDEBAND_IMAGES)
		live->topics |= SIDEBAND_CODE_PAGES;
}

struct code_writer *record_code_writer(struct code_writer_config asked,
				       const struct live_config *live, struct record_sink *next)
{
	asked = usable_code(asked, live->trace.flags);
	return cli_need(code_writer_new(&asked, next));
}

void record_code_summary(const struct code_writer_result *result)
{
	if (result->bytes)
		cli_note("saved %s of code and symbols", format_size(result->bytes).text);
	if (result->kernel_error)
		cli_warning(
			"cannot save the kernel's code from /proc/kcore and /proc/kallsyms: %s; that needs root, no lockdown and kernel.kptr_restrict below 2",
			result->kernel_error == -ENOEXEC ? "they are hidden, or hold no kernel" :
							   strerror(-result->kernel_error));
	if (result->unread_guests)
		cli_warning(
			"the kernels of %u guests could not be read from their memory; give them to 'ptwho report' with --guest-kernel",
			result->unread_guests);
	if (result->over_limit)
		cli_warning("the code of %u files or modules did not fit; raise --code-limit",
			    result->over_limit);
	if (result->has_lost_pages)
		cli_warning(
			"some anonymous code was not saved; raise --sideband-size or --code-limit");
	if (result->unread_lists)
		cli_warning(
			"%u perf maps or jitdump files were not read, since they are over 256 MiB or did not fit in --code-limit",
			result->unread_lists);
	if (result->foreign_maps)
		cli_warning(
			"%u files /tmp/perf-PID.map were not read, since another user owns them or they are from another time than their process",
			result->foreign_maps);
	if (result->unreadable)
		cli_warning(
			"%u files were gone or replaced before their code could be saved; give copies to 'ptwho report' with --root",
			result->unreadable);
}

void log_snapshot_code(const struct notice *notice)
{
	if (notice->code)
		record_code_summary(notice->code);
	else if (notice->error == -E2BIG)
		cli_warning(
			"the snapshot has no code, since that does not fit in the triggers' budget; raise the budget");
	else
		cli_warning("the snapshot has no code: %s", strerror(-notice->error));
}
