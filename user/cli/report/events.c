// SPDX-License-Identifier: MIT
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "cli/common/commands.h"
#include "cli/common/flow_session.h"
#include "cli/common/trace_options.h"
#include "cli/common/control.h"
#include "cli/report/events_output.h"
#include "event/flow_events.h"
#include "event/format.h"
#include "util/host.h"
#include "util/util.h"

struct settings {
	struct event_filter filter;
	bool context, stacks, samples, command_lines, ptwrite;
	uint64_t duration, sample_period;
};

static const char *set_level(void *field, const char *value)
{
	for (unsigned int level = PTWHO_LEVEL_ERROR; level <= PTWHO_LEVEL_VERBOSE; level++) {
		if (!strcmp(value, level_name(level))) {
			*(unsigned int *)field = level;
			return NULL;
		}
	}
	return "error, warning, info or verbose";
}

#define AT(field) offsetof(struct settings, field)

static const struct option_spec options[] = {
	{ "providers", "LIST", "Only those of pt, process, image, task, kvm, guest, capture",
	  option_text, AT(filter.providers) },
	{ "level", "LEVEL", "Only warning, or up to info, or up to verbose (the default)",
	  set_level, AT(filter.level) },
	{ "context", NULL, "Add names, the VM, the vCPU and the guest's process", option_flag,
	  AT(context) },
	{ "stacks", NULL, "Add call stacks", option_flag, AT(stacks) },
	{ "samples", NULL, "Add the CPU's frequency, and the IP where it is known", option_flag,
	  AT(samples) },
	{ "sample-period", "TIME", "From a branch trace, add a sample of each CPU this often",
	  option_duration, AT(sample_period) },
	{ "duration", "TIME", "With --live, stop after this long", option_duration, AT(duration) },
	{ "command-lines", NULL, "With --live, add the arguments of each exec", option_flag,
	  AT(command_lines) },
	{ "ptwrite", NULL, "With --live, record PTWRITE, as markers need", option_flag,
	  AT(ptwrite) },
	{},
};

static int after_drain(void *unused)
{
	if (fflush(stdout))
		return -EIO;
	return control_wants_stop() ? FOLLOW_STOP : 0;
}

static int follow(struct session *session, struct live *live, uint64_t duration)
{
	struct record_sink *sink = analysis_sink(session->analysis);
	struct follower follower = { after_drain,
				     .deadline = duration ? host_now() + duration : 0 };
	int err = live_follow(live, sink, &follower);

	if (err >= 0)
		err = live_finish(live, sink);
	return err && err != SINK_HAS_ENOUGH ? err : analysis_finish(session->analysis);
}

static int run_live(struct session *session, const struct settings *settings)
{
	const struct cpu_list *cpus = &session->input.selection.cpus;
	struct live_config config;
	struct live *live;
	int status, err;

	trace_options_init(&config);
	config.topics |= event_filter_topics(&settings->filter);
	config.trace.flags |= settings->ptwrite ? PTWHO_PTWRITE : 0;
	memcpy(config.trace.cpus, cpus->bits, sizeof(cpus->bits));
	control_catch_signals();
	status = trace_start(&config, &live);
	if (status)
		return status;
	err = follow(session, live, settings->duration);
	live_close(live);
	return err ? input_explain(&session->input, "the live trace", err) : 0;
}

static int finish_with_flow(struct flow_session *flow, struct flow_events *events,
			    struct event_stream *stream, uint64_t period)
{
	struct stay_observer *observer =
		flow_events_observer(events, session_from_ns(flow->session, period));
	int err;

	if (observer && flow_session_decode(flow, &(struct walk_options){ true }, observer))
		return EXIT_FAILURE;
	err = flow_events_finish(events, stream);
	return err ? input_explain(&flow->session->input, "a temporary file", err) : 0;
}

/* A capture may define providers of its own, so a name is known to be wrong only at its end. */
static int check_providers(const struct event_stream *stream, const char *list)
{
	while (list) {
		size_t length = strcspn(list, ",");

		if (!event_stream_knows(stream, list, length)) {
			cli_error(
				"there is no provider '%.*s'; choose from pt, process, image, task, kvm, guest and capture",
				(int)length, list);
			return EXIT_USAGE;
		}
		list = list[length] ? list + length + 1 : NULL;
	}
	return 0;
}

static int finish(struct event_stream *stream, const struct settings *settings)
{
	int status = check_providers(stream, settings->filter.providers);

	if (status)
		return status;
	return event_stream_finish(stream) ? EXIT_FAILURE : 0;
}

/* Sets @settings->stacks to false if the branch trace has given them. */
static int run_with_flow(struct session *session, struct settings *settings,
			 struct event_stream *stream, struct event_output *output)
{
	struct flow_session flow;
	int status = flow_session_begin(&flow, session, true);
	struct flow_events *events =
		cli_need(flow_events_new(flow.flow, &settings->filter, event_output_put, output));

	event_stream_redirect(stream, flow_events_put, events);
	if (!status)
		status = session_run(session);
	if (!status)
		status = finish(stream, settings);
	if (!status && settings->sample_period && !flow_has_branches(flow.flow))
		status = cli_error("%s has no branches to sample; record with --mode branches",
				   input_name(&session->input));
	if (!status)
		status = finish_with_flow(&flow, events, stream, settings->sample_period);
	settings->stacks &= !flow_has_branches(flow.flow);
	flow_events_free(events);
	flow_session_end(&flow);
	return status;
}

static void warn_of_missing(struct session *session, const struct settings *settings,
			    const struct event_stream *stream)
{
	struct event_counts counts = event_stream_counts(stream);
	unsigned int asked = event_filter_topics(&settings->filter);

	if (counts.dropped) {
		cli_warning("%" PRIu64 " events were dropped; record with a larger --sideband-size",
			    counts.dropped);
		session->input.lossy = true;
	}
	if (session->live)
		return;
	if (settings->stacks && !counts.stacks)
		cli_note("the input holds no stacks; record with --stacks or --mode branches");
	if (asked & SIDEBAND_IMAGES && !counts.images)
		cli_note("the input holds no images; record with --providers image");
}

static void complete_settings(struct settings *settings, const struct session *session)
{
	if (!session->live && (settings->duration || settings->command_lines || settings->ptwrite))
		cli_usage_error(
			&events_command,
			"--duration, --command-lines and --ptwrite go with --live, or with 'ptwho record'");
	if (session->live && settings->sample_period)
		cli_usage_error(&events_command,
				"--sample-period needs a file from 'ptwho record --mode branches'");
	settings->filter.selection = &session->input.selection;
	settings->filter.additions = (settings->context ? PTWHO_READ_CONTEXT : 0) |
				     (settings->stacks ? PTWHO_READ_STACK : 0) |
				     (settings->samples ? PTWHO_READ_SAMPLE : 0) |
				     (settings->command_lines ? PTWHO_READ_COMMAND_LINES : 0);
}

static int run(int argc, char **argv)
{
	struct settings settings = {};
	struct event_output output;
	struct event_stream *stream;
	struct session session;
	int status;

	session_begin_or_live(&session, &events_command,
			      &(struct option_group){ options, &settings }, argc, argv);
	complete_settings(&settings, &session);
	event_output_init(&output, &session);
	if (event_stream_new(session.analysis, &settings.filter, event_output_put, &output,
			     &stream))
		cli_need(NULL);

	if (session.live) {
		status = check_providers(stream, settings.filter.providers);
		if (!status)
			status = run_live(&session, &settings);
		if (!status)
			status = finish(stream, &settings);
	} else if (settings.stacks || settings.samples || settings.sample_period) {
		status = run_with_flow(&session, &settings, stream, &output);
	} else {
		status = session_run(&session) ?: finish(stream, &settings);
	}
	event_output_finish(&output, !status);
	if (!status)
		warn_of_missing(&session, &settings, stream);
	event_stream_free(stream);
	return session_end(&session, status);
}

const struct command events_command = {
	.name = "events",
	.summary = "List what happened, event by event, from a file or live",
	.operands = "[FILE|DIRECTORY]...",
	.examples = "  ptwho events --level info trace.ptwho\n"
		    "  ptwho events --providers pt,kvm --context --json trace.ptwho\n"
		    "  ptwho events --live --duration 1s --providers process --command-lines\n",
	.details =
		"Events come in time order across CPUs. Images, stacks and the wakes of all\n"
		"threads are there only if they were asked for, of 'ptwho record' or with --live.\n",
	.follows_flow = true,
	.run = run,
};
