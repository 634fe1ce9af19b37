// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/common/commands.h"
#include "cli/common/control.h"
#include "cli/common/guest_options.h"
#include "cli/common/trace_failure.h"
#include "cli/common/trace_options.h"
#include "cli/common/trigger_options.h"
#include "cli/common/code_options.h"
#include "cli/record/record_flight.h"
#include "cli/record/record_output.h"
#include "cli/record/record_summary.h"
#include "live/device.h"
#include "record/dump_pace.h"
#include "util/host.h"
#include "util/parse.h"
#include "util/util.h"

/* If the recorder is killed, the file lacks at most this much time, plus one tick. */
#define FLUSH_PERIOD_NS (500 * NSEC_PER_MSEC)

struct settings {
	const char *path;
	uint64_t duration; /* 0 for no limit */
	bool strict;
	char **command; /* or NULL */
	struct live_config live;
	struct code_writer_config code;
	struct trigger_config triggers;
	bool has_triggers;
	uint64_t flight_bytes; /* --history, if there are triggers */
};

struct recording {
	const struct settings *settings;
	struct live *live;
	struct record_output output;
	struct code_writer *code_writer;
	struct flight *flight; /* takes the records in place of the file, if there are triggers */
	struct tally *tally;
	struct workload workload;
	uint64_t flushed;     /* the time of the writer's last flush */
	uint64_t part_offset; /* where in the file the newest part began */
	unsigned int snapshots;
	bool timed_out;
};

static const char *set_duration(void *field, const char *value)
{
	uint64_t ns;

	if (!parse_duration(value, &ns) || !ns)
		return "a duration above zero, such as 500ms, 10s or 5m";
	*(uint64_t *)field = ns;
	return NULL;
}

static const char *add_trigger(void *field, const char *value)
{
	struct settings *settings = field;

	settings->has_triggers = true;
	return option_trigger(&settings->triggers, value);
}

static const struct option_spec record_options[] = {
	{ "output", "FILE", "Where to write (default trace.ptwho); - is standard output",
	  option_text, offsetof(struct settings, path), 'o' },
	{ "duration", "TIME", "Stop after this long", set_duration,
	  offsetof(struct settings, duration), 'd' },
	{ "strict", NULL, "Fail if anything was lost", option_flag,
	  .offset = offsetof(struct settings, strict) },
	{ "trigger", "WHAT",
	  "With --overwrite, write a snapshot at stall=TIME, loss, marker or request; may be repeated",
	  .set = add_trigger },
	{},
};

static bool is_flight_recorder(const struct settings *settings)
{
	return settings->live.trace.flags & PTWHO_OVERWRITE;
}

static const char *output_name(const char *path)
{
	return output_is_stdout(path) ? "standard output" : path;
}

static int cannot_write(const char *path, int error)
{
	return cli_error("cannot write %s: %s; choose another place with -o", output_name(path),
			 strerror(-error));
}

/*
 * A writer that has failed returns its error again, which tells a write error from a trace error.
 */
static int cannot_go_on(const struct record_output *output, int error)
{
	if (!capture_writer_flush(output->writer))
		return cli_error("cannot read the trace: %s; see dmesg", strerror(-error));
	return cli_error("cannot write %s: %s; what was written before can be read",
			 output_name(output->path), strerror(-error));
}

static int write_snapshot(const struct recording *recording, struct record_output *output)
{
	struct code_writer *code_writer =
		record_code_writer(recording->settings->code, &recording->settings->live,
				   capture_writer_sink(output->writer));
	struct tally *tally = cli_need(malloc(sizeof(*tally)));
	int err;

	tally_init(tally, code_writer_sink(code_writer));
	code_writer_expect_end(code_writer);
	err = live_snapshot(recording->live, &tally->sink) ?: capture_writer_flush(output->writer);
	if (!err)
		err = record_output_commit(output);
	if (!err)
		record_summary(tally, output->path, capture_writer_bytes(output->writer));
	record_code_summary(code_writer_result(code_writer));
	code_writer_free(code_writer);
	free(tally);
	return err;
}

/* A snapshot that fails does not end the recording. */
static void take_snapshot(struct recording *recording)
{
	const struct settings *settings = recording->settings;
	struct record_output output;
	struct stat file;
	char *path = NULL;
	int err;

	if (recording->flight) {
		flight_snapshot(recording->flight);
		return;
	}
	if (!is_flight_recorder(settings) || output_is_stdout(settings->path)) {
		cli_warning("a snapshot needs --overwrite, and a file's name for -o");
		return;
	}
	do {
		free(path);
		if (asprintf(&path, "%s.%u", settings->path, ++recording->snapshots) < 0)
			path = NULL;
	} while (!lstat(cli_need(path), &file));

	err = record_output_open(&output, path);
	if (!err) {
		int written = write_snapshot(recording, &output);

		err = record_output_close(&output);
		err = written ?: err;
	}
	if (err)
		cli_warning("cannot write the snapshot %s: %s", path, strerror(-err));
	free(path);
}

static int tend_file(struct recording *recording)
{
	struct capture_writer *writer = recording->output.writer;
	uint64_t part_bytes = capture_writer_bytes(writer) - recording->part_offset;
	int err = 0;

	if (part_is_due(part_bytes, CAPTURE_PART_BYTES, live_dump_share(recording->live))) {
		recording->part_offset += part_bytes;
		err = live_cut(recording->live, &recording->tally->sink);
	}
	if (!err && !is_flight_recorder(recording->settings) &&
	    host_now() - recording->flushed >= FLUSH_PERIOD_NS) {
		recording->flushed = host_now();
		err = capture_writer_flush(writer);
	}
	return err;
}

static int after_drain(void *context)
{
	struct recording *recording = context;
	int err;

	if (recording->flight)
		err = flight_drained(recording->flight, recording->live, &recording->tally->sink);
	else
		err = tend_file(recording);
	if (err)
		return err;
	if (control_wants_snapshot())
		take_snapshot(recording);
	return control_wants_stop() || workload_has_ended(&recording->workload) ? FOLLOW_STOP : 0;
}

static int stream(struct recording *recording)
{
	struct record_sink *sink = &recording->tally->sink;
	uint64_t duration = recording->settings->duration;
	struct follower follower = { after_drain, recording, duration ? host_now() + duration : 0,
				     .refused = warn_of_untraced_cpu };
	int end = live_follow(recording->live, sink, &follower);

	if (end < 0)
		return end;
	if (end == FOLLOW_HUNG_UP)
		cli_warning("the module has stopped the trace, as it does before a reboot");
	recording->timed_out = end == FOLLOW_TIMED_OUT;
	code_writer_expect_end(recording->code_writer);
	return live_finish(recording->live, sink) ?: capture_writer_flush(recording->output.writer);
}

static int conclude(const struct recording *recording)
{
	const struct settings *settings = recording->settings;
	struct ptwho_counters counters;
	bool lost;

	if (recording->flight)
		lost = record_summary_losses(recording->tally);
	else
		lost = record_summary(recording->tally, output_name(settings->path),
				      capture_writer_bytes(recording->output.writer));
	record_code_summary(code_writer_result(recording->code_writer));
	if (!recording->tally->trace_bytes)
		return cli_error(
			"the capture holds no trace; 'ptwho check --selftest' may tell why");
	if (!device_counters(live_device(recording->live), &counters) && counters.late_ticks)
		cli_note("%llu of %llu ticks came late", counters.late_ticks, counters.ticks);
	if (lost && settings->strict)
		return cli_error("part of the recording was lost, and --strict is set");
	return EXIT_SUCCESS;
}

/* Called once tracing has started. An older file at the output's path is still intact. */
static int record_live(struct recording *recording)
{
	const struct settings *settings = recording->settings;
	int err;

	if (control_wants_stop())
		return cli_error("interrupted before the recording began");
	if (settings->command) {
		int status = workload_start(&recording->workload, settings->command,
					    !output_is_stdout(settings->path));

		if (status)
			return status;
	} else if (!settings->duration) {
		cli_note("recording; press Ctrl-C to stop");
	}
	err = record_output_commit(&recording->output);
	if (err)
		return cannot_write(settings->path, err);
	err = stream(recording);
	if (err)
		return cannot_go_on(&recording->output, err);
	if (recording->flight)
		err = flight_finish(recording->flight, recording->output.fd, settings->path);
	return err ? cannot_write(settings->path, err) : conclude(recording);
}

static int record(struct settings *settings)
{
	struct recording recording = { .settings = settings };
	int status, workload_status, err;

	err = record_output_open(&recording.output, settings->path);
	if (err) {
		/*
		 * A user who cannot write here usually cannot trace either, so report that first.
		 */
		status = trace_obstacle();
		return status ?: cannot_write(settings->path, err);
	}
	if (settings->has_triggers)
		err = flight_new(settings->path, settings->flight_bytes, &settings->triggers,
				 usable_code(settings->code, settings->live.trace.flags),
				 &recording.flight);
	if (err) {
		(void)record_output_close(&recording.output);
		return cli_error("cannot start the triggers: %s", strerror(-err));
	}
	control_catch_signals();
	recording.tally = cli_need(malloc(sizeof(*recording.tally)));
	settings->code.live = &recording.live;
	recording.code_writer = record_code_writer(settings->code, &settings->live,
						   capture_writer_sink(recording.output.writer));
	tally_init(recording.tally, recording.flight ? flight_sink(recording.flight) :
						       code_writer_sink(recording.code_writer));

	status = trace_start(&settings->live, &recording.live);
	if (!status) {
		status = record_live(&recording);
		live_close(recording.live);
		warn_of_unused_tables(&settings->live.guests.tables, NULL);
	}
	flight_free(recording.flight);
	code_writer_free(recording.code_writer);
	free(recording.tally);
	err = record_output_close(&recording.output);
	if (err && !status)
		status = cannot_write(settings->path, err);

	/* Wait for the workload even if the recording failed: that is no reason to kill it. */
	workload_status = workload_finish(&recording.workload, recording.timed_out);
	return status ?: workload_status;
}

/* The collector is then the flight recorder, and the live source only drains. */
static void prepare_triggers(struct settings *settings)
{
	const struct trigger_config *triggers = &settings->triggers;
	const char *obstacle = trigger_obstacle(triggers, &settings->live);

	if (!is_flight_recorder(settings) || output_is_stdout(settings->path))
		cli_usage_error(&record_command,
				"--trigger needs --overwrite, and a file's name for -o");
	if (!trigger_config_watches(triggers) && !triggers->request)
		cli_usage_error(
			&record_command,
			"no trigger is set; add --trigger with stall=TIME, loss, marker or request");
	if (obstacle)
		cli_usage_error(&record_command, "%s", obstacle);
	settings->flight_bytes = settings->live.history_bytes;
	settings->live.history_bytes = 0;
	settings->live.trace.flags &= ~PTWHO_OVERWRITE;
}

static int run(int argc, char **argv)
{
	struct settings settings = { .path = "trace.ptwho",
				     .code = DEFAULT_CODE,
				     .triggers = DEFAULT_TRIGGERS };
	const struct option_group groups[] = {
		{ record_options, &settings },
		{ trace_options, &settings.live },
		{ code_options, &settings.code },
		{},
	};
	int first;

	trace_options_init(&settings.live);
	first = options_parse_in_order(&record_command, groups, argc, argv);
	if (first < argc)
		settings.command = argv + first;
	if (output_is_stdout(settings.path) && isatty(STDOUT_FILENO))
		cli_usage_error(&record_command, "a capture is binary; redirect it or use -o FILE");
	if (settings.has_triggers)
		prepare_triggers(&settings);
	else
		record_code_topics(settings.code, &settings.live);
	return record(&settings);
}

const struct command record_command = {
	.name = "record",
	.summary = "Trace the whole host into a capture",
	.operands = "[-- COMMAND...]",
	.examples = "  ptwho record --duration 5s\n"
		    "  ptwho record -o build.ptwho -- make -j8\n"
		    "  ptwho record --mode branches --cpus 1 --duration 100ms\n"
		    "  ptwho record --overwrite --trigger stall=10ms --trigger 'vm=web*'\n"
		    "  ptwho record --duration 1s -o - | ptwho report -\n",
	.details =
		"It ends with COMMAND, whose exit status it takes; after --duration, which also\n"
		"terminates COMMAND; or on SIGINT or SIGTERM. With --overwrite the capture is\n"
		"written at the end, and SIGUSR1 writes FILE.1, FILE.2 and so on meanwhile.\n"
		"So does each --trigger. It also takes vm=NAME, before=TIME (default 30s),\n"
		"after=TIME (2s), cool-down=TIME (1m) and budget=SIZE (2G).\n",
	.run = run,
};
