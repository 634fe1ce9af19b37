// SPDX-License-Identifier: MIT
#include <assert.h>
#include <signal.h>
#include <unistd.h>

#include "cli/common/commands.h"
#include "cli/common/trace_options.h"
#include "cli/common/control.h"
#include "cli/top/top.h"
#include "service/client.h"
#include "util/util.h"

#define LEAST_INTERVAL (10 * NSEC_PER_MSEC)
#define MAX_INTERVAL   (3600 * NSEC_PER_SEC)
#define MAX_BORROWED   6

struct settings {
	struct top top;
	enum top_page page;
	enum top_sort sort;
	enum output_format format;
	bool batch, trace;
	const char *socket;
	struct live_config live;
	struct input input;
};

static const char *set_interval(void *field, const char *value)
{
	uint64_t *ns = field;

	if (!parse_duration(value, ns) || *ns < LEAST_INTERVAL || *ns > MAX_INTERVAL)
		return "a duration from 10ms to 1h";
	return NULL;
}

static const char *set_count(void *field, const char *value)
{
	uint64_t *count = field;

	return parse_number(value, count) && *count ? NULL : "a number from 1 up";
}

static const char *set_sort(void *field, const char *value)
{
	for (enum top_sort sort = 0; sort < TOP_SORTS; sort++) {
		if (!strcmp(value, top_sort_name(sort))) {
			*(enum top_sort *)field = sort;
			return NULL;
		}
	}
	return "share, cost, switches, exits, steal, throttled, stall or name";
}

static const char *set_page(void *field, const char *value)
{
	static const char *const names[TOP_PAGES] = { "tree", "stalls", "cgroups" };

	for (enum top_page page = 0; page < TOP_PAGES; page++) {
		if (!strcmp(value, names[page])) {
			*(enum top_page *)field = page;
			return NULL;
		}
	}
	return "tree, stalls or cgroups";
}

#define AT(field) offsetof(struct settings, field)

static const struct option_spec options[] = {
	{ "interval", "TIME", "Show each TIME by itself (default 1s)", set_interval,
	  AT(top.interval), 'd' },
	{ "count", "N", "Stop after N intervals", set_count, AT(top.count), 'n' },
	{ "sort", "KEY",
	  "Sort by share (the default), cost, switches, exits, steal, throttled, stall or name",
	  set_sort, AT(sort) },
	{ "view", "VIEW", "List the tree (the default), stalls or cgroups", set_page, AT(page) },
	{ "batch", NULL, "Print one interval after another, as when the output is no terminal",
	  option_flag, AT(batch), 'b' },
	{ "socket", "PATH", "Ask the collector at this socket (default " COLLECTOR_SOCKET ")",
	  option_text, AT(socket) },
	{ "trace", NULL, "Trace this host, and ask no collector", option_flag, AT(trace) },
	{},
};

/* A subset of another command's options, since only some of them apply to top. */
struct borrowed {
	const char *names[MAX_BORROWED];
	struct option_spec specs[MAX_BORROWED + 1];
};

static const struct option_spec *borrow(struct borrowed *borrowed, const struct option_spec *from)
{
	for (size_t i = 0; i < MAX_BORROWED && borrowed->names[i]; i++) {
		const struct option_spec *spec = from;

		while (spec->name && strcmp(spec->name, borrowed->names[i]) != 0)
			spec++;
		assert(spec->name);
		borrowed->specs[i] = *spec;
	}
	return borrowed->specs;
}

static bool has_tracing_options(const struct live_config *config)
{
	struct live_config plain;

	trace_options_init(&plain);
	return config->guests.channel_count || config->introspect.count ||
	       config->trace.ring_bytes != plain.trace.ring_bytes ||
	       config->trace.tick_ns != plain.trace.tick_ns ||
	       memcmp(config->trace.cpus, plain.trace.cpus, sizeof(plain.trace.cpus)) != 0;
}

static void parse(struct settings *settings, int argc, char **argv)
{
	struct borrowed tracing = { { "cpus", "ring-size", "tick", "agent", "introspect" } };
	struct borrowed choice = { { "vm", "pid", "comm", "cgroup", "from", "to" } };
	struct borrowed files = { { "strict", "dates", "guest-table", "pti", "tsc-khz" } };
	struct input *input = &settings->input;
	const struct option_group groups[] = {
		{ options, settings },
		{ output_options, &settings->format },
		{ borrow(&tracing, trace_options), &settings->live },
		{ borrow(&choice, select_options), &input->selection },
		{ borrow(&files, input_options), input },
		{},
	};
	int first = options_parse(&top_command, groups, argc, argv);

	settings->top.selection = &input->selection;
	settings->top.needs_cgroups =
		settings->page == TOP_CGROUPS || input->selection.cgroups.count;
	settings->trace |= has_tracing_options(&settings->live);
	if ((first < argc) + settings->trace + !!settings->socket > 1)
		cli_usage_error(&top_command,
				"give only one of a file, --socket, and the options for tracing");
	if (first < argc)
		input_set_operands(input, &top_command, argc - first, argv + first);
	else if (input->selection.from.kind || input->selection.to.kind || input->strict ||
		 input->guest_tables.first || input->raw.host.flags || input->raw.host.tsc_khz)
		cli_usage_error(
			&top_command,
			"--from, --to, --strict, --guest-table, --pti and --tsc-khz need a file");
}

static bool open_display(struct settings *settings, const char *origin)
{
	struct top *top = &settings->top;

	if (settings->batch || settings->format != OUTPUT_TABLE || !isatty(STDOUT_FILENO)) {
		top->display = top_batch_open(&settings->input, origin, settings->page,
					      settings->sort, settings->format);
	} else {
		control_catch_signals();
		top->display = top_screen_open(origin, settings->page, settings->sort);
	}
	return top->display;
}

static int close_display(struct top *top, int status)
{
	if (top->display)
		top->display->close(top->display);
	return status;
}

static int show_file(struct settings *settings)
{
	if (!open_display(settings, input_name(&settings->input)))
		return EXIT_FAILURE;
	return close_display(&settings->top, top_feed_file(&settings->top, &settings->input));
}

/* A signal is the normal way to end a live view, so it is no failure. */
static void end_on_signals(void)
{
	control_catch_signals();
	signal(SIGPIPE, SIG_DFL);
}

static int show_service(struct settings *settings, int socket, const char *path)
{
	int status = EXIT_FAILURE;

	end_on_signals();
	if (open_display(settings, "service"))
		status = top_feed_service(&settings->top, socket, path);
	close(socket);
	return close_display(&settings->top, status);
}

static int show_own_trace(struct settings *settings)
{
	struct live *live;
	int status;

	end_on_signals();
	status = trace_start(&settings->live, &live);
	if (status)
		return status;
	status = open_display(settings, "tracing") ? top_feed_live(&settings->top, live) :
						     EXIT_FAILURE;
	live_close(live);
	return close_display(&settings->top, status);
}

static int run(int argc, char **argv)
{
	struct settings settings = { .top.interval = NSEC_PER_SEC };
	const char *path;
	int socket;

	trace_options_init(&settings.live);
	parse(&settings, argc, argv);
	if (settings.input.path)
		return show_file(&settings);
	if (settings.trace)
		return show_own_trace(&settings);

	path = settings.socket ?: COLLECTOR_SOCKET;
	socket = client_connect(path);
	if (socket >= 0)
		return show_service(&settings, socket, path);
	if (!settings.socket && (socket == -ENOENT || socket == -ECONNREFUSED))
		return show_own_trace(&settings);
	return top_explain_service(path, socket);
}

const struct command top_command = {
	.name = "top",
	.summary = "Watch who runs, live or from a capture",
	.operands = "[FILE|DIRECTORY]...",
	.examples = "  ptwho top\n"
		    "  ptwho top --sort steal --interval 5s\n"
		    "  ptwho top --view stalls --vm web01\n"
		    "  ptwho top --batch --count 1 --json\n"
		    "  ptwho top --interval 100ms trace.ptwho   # play a capture\n",
	.details = "Without FILE it asks the service, and traces by itself if none runs. --cpus,\n"
		   "--ring-size, --tick, --agent and --introspect imply --trace. On the screen, v\n"
		   "changes the view, ? explains the columns and the other keys, and q quits.\n",
	.run = run,
};
