// SPDX-License-Identifier: MIT
#include "cli/common/flow_session.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "event/flow_events.h"
#include "flow/elf_file.h"
#include "util/pipeline.h"

#define EVERY_VM "*"

static char *keep(struct flow_session *flow, char *string)
{
	if (!string || list_append(&flow->strings, string)) {
		free(string);
		return cli_need(NULL);
	}
	return string;
}

static struct code_search *search_of(const struct flow_session *flow)
{
	return code_map_search(flow_code_map(flow->flow));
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

static int add_all(struct flow_session *flow, const char *option, const struct name_list *list,
		   bool for_guests, int (*add)(struct code_search *, const char *, const char *))
{
	struct input *input = &flow->session->input;

	for (unsigned int i = 0; i < list->count; i++) {
		const char *path = list->names[i], *vm = for_guests ? EVERY_VM : NULL;
		const char *sign = strchr(path, '=');
		int err;

		if (for_guests && sign && access(path, F_OK)) {
			vm = keep(flow, strndup(path, sign - path));
			path = sign + 1;
			input->named_vms[input->named_vm_count++] = (struct named_vm){ option, vm };
		}
		err = add(search_of(flow), vm, path);
		if (err)
			return explain(option, path, err);
	}
	return 0;
}

static int add_debug_dirs(struct flow_session *flow, const struct name_list *list)
{
	const char *dirs = SYSTEM_DEBUG_DIR;

	for (unsigned int i = 0; i < list->count; i++) {
		char *dir = realpath(list->names[i], NULL), *joined;

		if (!dir)
			return explain("debug-dir", list->names[i], -errno);
		dirs = keep(flow, asprintf(&joined, "%s:%s", dir, dirs) < 0 ? NULL : joined);
		free(dir);
	}
	search_of(flow)->debug_dirs = dirs;
	return 0;
}

/* 'perf record --kcore' puts a copy of the kernel beside the trace. */
static void add_kernel_of_perf(struct flow_session *flow, const struct input *input)
{
	char folder[PATH_MAX];

	for (int i = 0; i < input->path_count; i++) {
		int err;

		if (!perf_find_kernel(input->paths[i], folder))
			continue;
		err = code_search_add_kernel(search_of(flow), NULL, folder);
		if (err)
			cli_warning("cannot use the kernel in %s: %s; name another with --kernel",
				    folder,
				    err == -EPERM ? "its kallsyms hides the addresses" :
						    strerror(-err));
		return;
	}
}

int flow_session_begin(struct flow_session *flow, struct session *session, bool optional)
{
	const struct flow_settings *code = &session->code;
	int status;

	*flow = (struct flow_session){ session, .optional = optional };
	flow->flow = cli_need(flow_new(session->analysis, &session->input.selection, optional));
	session->sink = flow_sink(flow->flow);
	if (code->inlined || code->lines)
		flow->places = cli_need(places_new(search_of(flow), code->lines));

	status = add_debug_dirs(flow, &code->debug_dirs);
	if (status)
		return status;
	status = add_all(flow, "kernel", &code->kernels, false, code_search_add_kernel);
	if (status)
		return status;
	if (!code->kernels.count)
		add_kernel_of_perf(flow, &session->input);
	status = add_all(flow, "root", &code->roots, false, code_search_add_root);
	if (status)
		return status;
	status = add_all(flow, "guest-kernel", &code->guest_kernels, true, code_search_add_kernel);
	if (status)
		return status;
	return add_all(flow, "guest-root", &code->guest_roots, true, code_search_add_root);
}

static void warn(struct flow_session *flow)
{
	const struct flow_totals *totals = flow_totals(flow->flow);
	struct session *session = flow->session;
	const char *example;
	unsigned int stale = code_map_stale_files(flow_code_map(flow->flow), &example);
	unsigned int bare;

	if (stale)
		cli_warning(
			"%s%s not used, since the build id differs; give the right files with --root or --guest-root",
			example, stale > 1 ? " and others are" : " is");
	if (flow->places && (bare = places_bare_files(flow->places, &example)))
		cli_warning(
			"no debug information for %s%s, so no inlined functions or lines there; build with -g, and give the same build with --root, --guest-root or --debug-dir",
			example, bare > 1 ? " and others" : "");
	if (totals->no_image_time)
		cli_warning(
			"%s ran in code of which there is no image; see --guest-kernel, --guest-root, --kernel and --root",
			session_format_time(session, totals->no_image_time).text);
	if (totals->has_holes) {
		cli_warning(
			"known code that ran next to code without an image may be counted as [no image], and its calls may be missing");
		session->input.lossy = true;
	}
	if (totals->mismatches) {
		cli_warning(
			"%" PRIu64
			" mismatch%s between the trace and the code, %s in all: the code changed after it ran, or the image is another",
			totals->mismatches, totals->mismatches == 1 ? "" : "es",
			session_format_time(session, totals->mismatch_time).text);
		session->input.lossy = true;
	}
}

int flow_session_decode(struct flow_session *flow, const struct walk_options *walk,
			struct stay_observer *observer)
{
	struct flow_options options = { flow->session->threads ?: default_threads(),
					walk ? *walk : (struct walk_options){}, observer };
	const char *name = input_name(&flow->session->input);
	int err;

	options.walk.places = flow->places;
	err = flow_decode(flow->flow, &options);
	if (err == -ENODATA && flow->optional)
		return 0;
	if (err == -EOVERFLOW)
		return cli_error(
			"%s would give more than %u samples; choose a longer --sample-period or a shorter time",
			name, MAX_SAMPLES);
	if (err == -ENODATA)
		return cli_error(
			"%s has no branches to follow; record with --mode branches, and without --no-tnt",
			name);
	if (err == -E2BIG)
		return cli_error(
			"%s has more than %u different stacks; select a shorter time or fewer processes",
			name, MAX_NODES);
	if (err)
		return cli_error("cannot decode %s: %s", name, strerror(-err));
	warn(flow);
	return 0;
}

void flow_session_end(struct flow_session *flow)
{
	places_free(flow->places);
	flow_free(flow->flow);
	for (size_t i = 0; i < flow->strings.count; i++)
		free(flow->strings.at[i]);
	free(flow->strings.at);
}
