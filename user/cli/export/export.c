// SPDX-License-Identifier: MIT
#include "cli/common/commands.h"
#include "cli/export/export.h"
#include "util/util.h"

struct export_format {
	const char *name;
	int (*write)(struct export *export);
	unsigned int file_flags;
	bool attributes; /* if not, it copies packets, which can be selected only by CPU */
};

static const struct export_format formats[] = {
	{ "perfetto", export_perfetto, EXPORT_BINARY, true },
	{ "perf", export_perf, EXPORT_BINARY | EXPORT_SEEKS | EXPORT_PERF, false },
	{ "raw", export_raw, EXPORT_BINARY, false },
	{ "folded", export_folded, 0, true },
	{ "pprof", export_pprof, EXPORT_BINARY, true },
};

#define DEFAULT_MIN_CALL_NS 1000

#define FORMAT_NAMES "perfetto, perf, raw, folded or pprof"

static const char *set_format(void *field, const char *value)
{
	for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
		if (!strcmp(value, formats[i].name)) {
			*(const struct export_format **)field = &formats[i];
			return NULL;
		}
	}
	return FORMAT_NAMES;
}

#define FIELD(name) .offset = offsetof(struct export, name)

static const struct option_spec options[] = {
	{ "format", "NAME", FORMAT_NAMES, set_format, FIELD(format) },
	{ "output", "FILE", "Where to write; - is standard output", option_text, FIELD(path), 'o' },
	{ "cpu", "N", "The same as --cpus", option_cpus, FIELD(session.input.selection.cpus) },
	{ "min-call", "TIME", "perfetto: leave out shorter calls (default 1us)", option_duration,
	  FIELD(min_call) },
	{ "no-calls", NULL, "perfetto: draw no calls from a branch capture", option_flag,
	  FIELD(no_calls) },
	{ "inline", NULL, "Show inlined functions, from debug information", option_flag,
	  FIELD(session.code.inlined) },
	{ "lines", NULL, "As --inline, with a frame for each line of source", option_flag,
	  FIELD(session.code.lines) },
	{},
};

static void check_usage(const struct export *export)
{
	const struct selection *selection = &export->session.input.selection;
	const struct flow_settings *code = &export->session.code;

	if (!export->format)
		cli_usage_error(&export_command, "choose a --format: " FORMAT_NAMES);
	if (!export->path)
		cli_usage_error(&export_command, "name the file to write with -o");
	if ((code->inlined || code->lines) && (!export->format->attributes || export->no_calls))
		cli_usage_error(
			&export_command,
			"--inline and --lines are for the calls in perfetto, folded and pprof");
	if (!export->format->attributes &&
	    (selection_names_someone(selection) || selection->from.kind || selection->to.kind))
		cli_usage_error(
			&export_command,
			"--format %s copies whole streams of packets, so only --cpus selects; filter in the other tool, or use --format perfetto",
			export->format->name);
}

static int write_file(struct export *export)
{
	struct export_file *file = &export->file;
	int status = export_file_open(file, export->path, export->format->file_flags,
				      &export->session.input);

	if (!status)
		status = export_file_close(file, export->format->write(export));
	if (status)
		return status;
	cli_note("wrote %s to %s", format_size(file->size).text, file->name);
	if (*export->advice)
		fprintf(file->is_stdout ? stderr : stdout, "%s\n", export->advice);
	return 0;
}

static int run(int argc, char **argv)
{
	struct export export = { .min_call = DEFAULT_MIN_CALL_NS };
	int status;

	session_begin(&export.session, &export_command, &(struct option_group){ options, &export },
		      argc, argv);
	check_usage(&export);
	status = write_file(&export);
	if (export.format->attributes)
		return session_end(&export.session, status);
	analysis_free(export.session.analysis);
	return status ?: input_status(&export.session.input);
}

const struct command export_command = {
	.name = "export",
	.summary = "Write a recording for Perfetto, perf, libipt, pprof or flame graphs",
	.operands = "[FILE|DIRECTORY]...",
	.examples = "  ptwho export --format perfetto -o trace.pftrace trace.ptwho\n"
		    "  ptwho export --format perf -o perf.data trace.ptwho\n"
		    "  ptwho export --format raw --cpus 0 -o cpu0.pt trace.ptwho\n"
		    "  ptwho export --format folded -o stacks.folded branches.ptwho\n"
		    "  ptwho export --format pprof -o profile.pb.gz branches.ptwho\n",
	.details =
		"raw writes one CPU's packets, and prints the options that ptdump and ptxed need.\n"
		"perf and raw copy whole streams, so of the selections they take only --cpus.\n"
		"The output is private (0600), and replaces an older file only once it is whole.\n",
	.follows_flow = true,
	.has_own_formats = true,
	.run = run,
};
