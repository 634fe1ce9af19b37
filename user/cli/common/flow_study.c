// SPDX-License-Identifier: MIT
#include "cli/common/flow_study.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "event/flow_events.h"
#include "flow/elf_file.h"
#include "flow/names.h"
#include "util/pipeline.h"

#define EVERY_VM "*"

static char *keep(struct flow_study *flow, char *string)
{
	if (!string || list_append(&flow->strings, string)) {
		free(string);
		return cli_need(NULL);
	}
	return string;
}

static int explain(const char *option, const char *path, int err)
{
	if (err == -ENOEXEC || err == -EIO)
		return cli_error(
			"cannot use %s for --%s: it is no whole x86 ELF file, nor a folder with kcore and kallsyms; a compressed kernel has to be unpacked",
			path, option);
	if (err == -EPERM)
		return cli_error(
			"cannot use %s for --%s: its kallsyms hides the addresses; copy it as root",
			path, option);
	return cli_error("cannot use %s for --%s: %s%s", path, option, strerror(-err),
			 err == -ENOENT && !access(path, F_OK) ?
				 "; the folder needs kcore and kallsyms" :
				 "");
}

static int add_all(struct flow_study *flow, const char *option, const struct name_list *list,
		   bool for_guests, int (*add)(struct atlas *, const char *, const char *))
{
	for (unsigned int i = 0; i < list->count; i++) {
		const char *path = list->names[i], *vm = for_guests ? EVERY_VM : NULL;
		const char *sign = strchr(path, '=');
		int err;

		if (for_guests && sign && access(path, F_OK)) {
			vm = keep(flow, strndup(path, sign - path));
			path = sign + 1;
		}
		err = add(flow_atlas(flow->flow), vm, path);
		if (err)
			return explain(option, path, err);
	}
	return 0;
}

static int add_debug_dirs(struct flow_study *flow, const struct name_list *list)
{
	const char *dirs = SYSTEM_DEBUG_DIR;

	for (unsigned int i = 0; i < list->count; i++) {
		char *dir = realpath(list->names[i], NULL), *joined;

		if (!dir)
			return explain("debug-dir", list->names[i], -errno);
		dirs = keep(flow, asprintf(&joined, "%s:%s", dir, dirs) < 0 ? NULL : joined);
		free(dir);
	}
	atlas_set_debug_dirs(flow_atlas(flow->flow), dirs);
	return 0;
}

int flow_study_begin(struct flow_study *flow, struct study *study, bool optional)
{
	const struct flow_settings *code = &study->code;
	int status;

	*flow = (struct flow_study){ study, .names = FUNCTION_NAMES, .optional = optional };
	flow->flow = cli_need(flow_new(study->analysis, &study->reading.selection, optional));
	study->sink = flow_sink(flow->flow);

	status = add_debug_dirs(flow, &code->debug_dirs);
	status = status ?: add_all(flow, "kernel", &code->kernels, false, atlas_add_kernel);
	status = status ?: add_all(flow, "root", &code->roots, false, atlas_add_root);
	status =
		status ?:
			 add_all(flow, "guest-kernel", &code->guest_kernels, true, atlas_add_kernel);
	return status ?: add_all(flow, "guest-root", &code->guest_roots, true, atlas_add_root);
}

static void warn(struct flow_study *flow)
{
	const struct flow_totals *totals = flow_totals(flow->flow);
	const uint64_t *times = totals->time_by_kind;
	struct study *study = flow->study;
	const char *example;
	unsigned int stale = atlas_stale_files(flow_atlas(flow->flow), &example);

	if (stale)
		cli_warning(
			"%s%s not used, since the build id differs; give the right files with --root or --guest-root",
			example, stale > 1 ? " and others are" : " is");
	if (times[FUNCTION_NO_IMAGE])
		cli_warning(
			"%s ran in code of which there is no image; see --guest-kernel, --guest-root, --kernel and --root",
			study_format_time(study, times[FUNCTION_NO_IMAGE]).text);
	if (totals->mismatches) {
		cli_warning(
			"%" PRIu64
			" mismatch%s between the trace and the code, %s in all: the code changed after it ran, or the image is another",
			totals->mismatches, totals->mismatches == 1 ? "" : "es",
			study_format_time(study, times[FUNCTION_MISMATCH]).text);
		study->reading.lossy = true;
	}
}

int flow_study_decode(struct flow_study *flow, const struct walk_options *walk,
		      struct stay_observer *observer)
{
	const struct flow_options options = { flow->study->threads ?: available_cores(),
					      walk ? *walk : (struct walk_options){}, observer };
	const char *name = reading_name(&flow->study->reading);
	int err = flow_decode(flow->flow, &options);

	if (err == -ENODATA && flow->optional)
		return 0;
	if (err == -EOVERFLOW)
		return cli_error(
			"%s would give more than %u samples; choose a longer --sample-period or a shorter time",
			name, MOST_SAMPLES);
	if (err == -ENODATA)
		return cli_error(
			"%s has no branches to follow; record with --mode branches, and without --no-tnt",
			name);
	if (err == -E2BIG)
		return cli_error(
			"%s has more than %u different stacks; select a shorter time or fewer processes",
			name, MOST_NODES);
	if (err)
		return cli_error("cannot decode %s: %s", name, strerror(-err));
	warn(flow);
	return 0;
}

void flow_study_end(struct flow_study *flow)
{
	function_names_done(&flow->names);
	flow_free(flow->flow);
	for (size_t i = 0; i < flow->strings.count; i++)
		free(flow->strings.at[i]);
	free(flow->strings.at);
}

const char *flow_study_name(struct flow_study *flow, const struct function *function)
{
	return cli_need((char *)function_names_get(&flow->names, function));
}
