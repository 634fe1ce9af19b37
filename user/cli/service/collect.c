// SPDX-License-Identifier: MIT
/* The service's main thread: signals, reloads, new clients and systemd. */
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "cli/common/commands.h"
#include "cli/common/input.h"
#include "cli/common/series.h"
#include "cli/common/trace_failure.h"
#include "cli/common/guest_options.h"
#include "cli/common/trace_options.h"
#include "cli/service/service_advice.h"
#include "cli/service/service_log.h"
#include "history/file.h"
#include "record/names.h"
#include "service/feed.h"
#include "service/server.h"
#include "util/host.h"
#include "util/text.h"
#include "util/util.h"

#define PULSE_MS 1000

/* Shorter than the unit's TimeoutStopSec=, so that we can report what was not stored. */
#define STOP_PATIENCE_NS (20 * NSEC_PER_SEC)

struct settings {
	struct config_source source;
	bool check;
	const char *replay;
	uint64_t speed;
};

struct service {
	const struct settings *settings;
	struct service_config *config;
	struct service_config *tracing; /* the settings that the live source points into */
	struct collector *collector;
	struct server *server; /* or NULL */
	bool client_left;      /* a client of an earlier socket may still have a thread */
	struct feed feed;
	int signals;

	uint64_t pulsed;
	uint64_t drains, analyses; /* the rounds of each thread at the last pulse */
};

static const char *add_override(void *field, const char *value)
{
	struct config_source *source = field;

	if (source->override_count == MAX_OVERRIDES)
		return "no more than 64 of these; use a file";
	source->overrides[source->override_count++] = value;
	return NULL;
}

#define AT(field) .offset = offsetof(struct settings, field)

static const struct option_spec collect_options[] = {
	{ "config", "FILE", "The settings (default " SERVICE_CONFIG_FILE ")", option_text,
	  AT(source.path), 'c' },
	{ "set", "SECTION.NAME=VALUE", "Override one setting; may be repeated", add_override,
	  AT(source) },
	{ "check", NULL, "Only check the settings, and warn of doubtful ones", option_flag,
	  AT(check) },
	{ "replay", "PATH", "Play a capture, or a directory of them, instead of tracing",
	  option_text, AT(replay) },
	{ "speed", "N", "Play at N times the recorded pace, and drop what cannot keep up",
	  option_number, AT(speed) },
	{},
};

static int open_replay(struct service *service, const char *path)
{
	const struct archive_config *archive = &service->config->collector.archive;
	struct stat read, written;
	struct input *input;
	int status;

	if (archive->enabled && !stat(path, &read) && !stat(archive->directory, &written) &&
	    read.st_dev == written.st_dev && read.st_ino == written.st_ino) {
		cli_error(
			"the replay would store its captures among those that it reads; add --set capture.enabled=no");
		return EXIT_USAGE;
	}
	input = cli_need(calloc(1, sizeof(*input)));
	input->path = path;
	status = series_find(input, &service->feed.captures);
	free(input);
	return status;
}

/* live_open() fills in defaults, so give it a copy: the settings may start another trace later. */
static int start_tracing(struct service *service, struct service_config *config)
{
	struct live_config live = config->live;
	int status = trace_start(&live, &service->feed.live);

	if (!status)
		service->tracing = config;
	return status;
}

static int start_feed(struct service *service)
{
	int err = feed_start(&service->feed);

	return err ? cli_error("cannot start a thread: %s", strerror(-err)) : 0;
}

static int stop_feed(struct service *service)
{
	struct feed *feed = &service->feed;
	const char *replay = service->settings->replay;
	int err = feed->ended_fd < 0 ? 0 : feed_stop(feed);

	live_close(feed->live);
	feed->live = NULL;
	if (replay && err)
		return input_explain(&(struct input){ .state.capture = feed->replayed }, replay,
				     err);
	if (replay && feed->replayed.chunks)
		input_warn_of_damage(&(struct input){}, replay, &feed->replayed);
	return err ? cli_error("cannot go on tracing: %s; see dmesg", strerror(-err)) : 0;
}

static int open_socket(struct service *service, const char *path, struct server **ret)
{
	int err = *path ? server_open(path, service->collector, ret) : 0;

	return err ? log_socket_failure(path, err) : 0;
}

/* Only one trace can run, so the old one has to end before the new settings can be tried. */
static int change_trace(struct service *service, struct service_config *config)
{
	struct service_config *old = service->tracing;
	uint64_t stopped = host_now();
	int status = stop_feed(service);

	if (!status && start_tracing(service, config))
		status = start_tracing(service, old);
	if (!status)
		cli_warning("the reload restarted the trace, and left a gap of about %s (%s)",
			    format_duration(host_now() - stopped).text,
			    gap_cause_name(PTWHO_GAP_NOT_RECORDING));
	if (service->tracing != old && old != service->config)
		service_config_free(old);
	return status ?: start_feed(service);
}

/* The trace goes on. Its settings take the channels, since they may have to start it again. */
static bool change_channels(struct service *service, struct service_config *config)
{
	struct agent_server_config *from = &config->live.guests;
	struct agent_server_config *to = &service->tracing->live.guests;
	const struct channel_spec *failed = NULL;
	int err = live_set_channels(service->feed.live, from, &failed);

	if (failed)
		explain_channel_failure(failed, err);
	else if (err)
		cli_error("cannot change the agents' channels: %s", strerror(-err));
	if (err)
		return false;
	free(to->channels);
	to->channels = from->channels;
	to->channel_count = from->channel_count;
	to->warn = from->warn;
	from->channels = NULL;
	from->channel_count = 0;
	return true;
}

static void adopt(struct service *service, struct service_config *config, struct server *server)
{
	/* Wait only a second, since a client may be stuck writing a snapshot to a stalled disk. */
	if (server != service->server && server_close(service->server, host_now() + NSEC_PER_SEC)) {
		cli_warning("a snapshot is still being written for a client of the old socket");
		service->client_left = true;
	}
	service->server = server;
	collector_configure(service->collector, &config->collector);
	if (service->config != service->tracing)
		service_config_free(service->config);
	service->config = config;
}

/* All of the new settings take effect, or none. Returns an exit status only if tracing is over. */
static int reload(struct service *service)
{
	struct service_config *config = service_config_load(&service->settings->source);
	struct server *server = service->server;
	bool sound = config;
	int status = 0;

	if (sound && strcmp(config->socket, service->config->socket) != 0) {
		server = NULL;
		sound = !open_socket(service, config->socket, &server);
	}
	if (sound && service->tracing &&
	    strcmp(config->trace_text, service->tracing->trace_text) != 0) {
		status = change_trace(service, config);
		sound = service->tracing == config;
	} else if (sound && service->tracing) {
		sound = change_channels(service, config);
	}
	if (sound) {
		adopt(service, config, server);
		cli_note("the new settings are in force");
		return status;
	}
	if (server != service->server)
		(void)server_close(server, INT64_MAX);
	service_config_free(config);
	if (!status)
		cli_error("the old settings stay in force");
	return status;
}

/*
 * Updates systemd's status line, and feeds its watchdog if the draining and analysis threads
 * advance. The capture thread is not watched, since a restart would not cure a stalled disk.
 */
static void pulse(struct service *service)
{
	struct health health = collector_health(service->collector);
	uint64_t drains = service->feed.rounds, analyses = health.stages[STAGE_ANALYSIS].rounds;
	bool alive = drains != service->drains && analyses != service->analyses;
	char text[512];

	describe_health(&health, text, sizeof(text));
	sd_notifyf(0, "%sSTATUS=%s", alive ? "WATCHDOG=1\n" : "", text);
	service->pulsed = host_now();
	service->drains = drains;
	service->analyses = analyses;
}

static int serve(struct service *service)
{
	int status = 0;

	sd_notify(0, "READY=1");
	while (!status) {
		struct pollfd waits[] = {
			{ service->signals, POLLIN },
			{ service->feed.ended_fd, POLLIN },
			{ service->server ? server_fd(service->server) : -1, POLLIN },
		};
		struct signalfd_siginfo signal;

		poll(waits, ARRAY_SIZE(waits), PULSE_MS);
		if (waits[1].revents && service->feed.live && !service->feed.error)
			cli_warning("the module has stopped the trace, as it does before a reboot");
		if (waits[1].revents)
			break;
		if (waits[2].revents)
			server_accept(service->server);
		if (host_now() - service->pulsed >= PULSE_MS * NSEC_PER_MSEC)
			pulse(service);
		if (read(service->signals, &signal, sizeof(signal)) != sizeof(signal))
			continue;
		if (signal.ssi_signo != SIGHUP)
			break;
		sd_notify(0, "RELOADING=1");
		status = reload(service);
		sd_notify(0, "READY=1");
	}
	sd_notify(0, "STOPPING=1");
	return status;
}

/* Before any thread starts, so that each inherits the mask. */
static int catch_signals(struct service *service)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGHUP);
	sigaddset(&set, SIGINT);
	sigaddset(&set, SIGTERM);
	sigprocmask(SIG_BLOCK, &set, NULL);
	/* Neither a log that has closed nor a limit on files' sizes should end the service. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	service->signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
	return service->signals < 0 ? cli_error("cannot catch signals: %s", strerror(errno)) : 0;
}

static int start_collector(struct service *service)
{
	const struct settings *settings = service->settings;
	unsigned int flags = settings->speed ? 0 : COLLECTOR_PATIENT;
	int err = collector_new(&service->config->collector,
				settings->replay ? flags : COLLECTOR_CAN_CUT, log_notice,
				&service->collector);

	service->feed.collector = service->collector;
	return err ? cli_error("cannot start: %s", history_strerror(err)) : 0;
}

/* The trace starts first: a second collector then fails before it touches the first one's files. */
static int start(struct service *service)
{
	const struct archive_config *archive = &service->config->collector.archive;
	const char *replay = service->settings->replay;
	int status = catch_signals(service);

	if (!status)
		status = replay ? open_replay(service, replay) :
				  start_tracing(service, service->config);
	if (!status)
		status = start_collector(service);
	if (!status)
		status = open_socket(service, service->config->socket, &service->server);
	if (!status)
		status = start_feed(service);
	if (!status)
		cli_note("%s, with %s%s", replay ? "replaying" : "tracing",
			 archive->enabled ? "captures in " : "no continuous capture",
			 archive->enabled ? archive->directory : "");
	return status;
}

static int finish(struct service *service)
{
	uint64_t deadline = host_now() + STOP_PATIENCE_NS;
	struct health health;
	char text[512];
	int closed, err;

	triggers_end_requests(collector_triggers(service->collector));
	closed = server_close(service->server, deadline - STOP_PATIENCE_NS / 2);
	err = collector_finish(service->collector, deadline) ?: closed;
	health = collector_health(service->collector);

	/* Exit at once: threads stuck in disk I/O still use what would be freed. */
	if (err == -ETIMEDOUT)
		_exit(cli_error("the disk has not answered for %s; %s of trace is not stored",
				format_duration(STOP_PATIENCE_NS).text,
				format_size(health.stages[STAGE_CAPTURE].backlog).text));
	if (!service->client_left)
		collector_free(service->collector);
	if (err)
		return cli_error("cannot finish: %s", strerror(-err));
	describe_health(&health, text, sizeof(text));
	if (health.trace_bytes)
		cli_note("stopped after %s", text);
	if (health.history.repeated)
		cli_note("the history had %s of that time already, which is not counted again",
			 format_period(health.history.repeated).text);
	/* A replay is run for its files, so a failure to store them fails it. */
	if (service->settings->replay && (health.archive.error || health.history.error))
		return EXIT_FAILURE;
	return EXIT_SUCCESS;
}

static int collect(const struct settings *settings, struct service_config *config)
{
	struct service service = {
		.settings = settings,
		.config = config,
		.feed = { .refused = warn_of_untraced_cpu,
			  .speed = settings->speed,
			  .ended_fd = -1 },
	};
	int status = start(&service) ?: serve(&service);
	int stopped = stop_feed(&service);
	int finished = service.collector ? finish(&service) : 0;

	members_done(&service.feed.captures);
	if (service.tracing != service.config)
		service_config_free(service.tracing);
	service_config_free(service.config);
	if (status)
		return status;
	return stopped ?: finished;
}

static int run(int argc, char **argv)
{
	struct settings settings = {};
	const struct option_group groups[] = { { collect_options, &settings }, {} };
	int first = options_parse(&collect_command, groups, argc, argv);
	struct service_config *config;

	if (first < argc)
		cli_usage_error(&collect_command, "collect takes no operand, but got '%s'",
				argv[first]);
	if (settings.speed && !settings.replay)
		cli_usage_error(&collect_command, "--speed needs --replay");
	cli_detect_journal();
	settings.source.replay = settings.replay;
	config = service_config_load(&settings.source);
	if (!config)
		return EXIT_USAGE;
	if (!settings.check)
		return collect(&settings, config);
	if (warn_of_settings(config, !settings.replay))
		cli_note("the settings can be used, but see the warnings");
	else
		cli_note("the settings are sound");
	service_config_free(config);
	return EXIT_SUCCESS;
}

const struct command collect_command = {
	.name = "collect",
	.summary = "Run the service: captures, a flight recorder, a history and metrics",
	.examples =
		"  ptwho collect --check\n"
		"  ptwho collect --set capture.directory=/data/ptwho --set capture.budget=100G\n"
		"  ptwho collect --replay trace.ptwho --set metrics.file=trace.prom\n"
		"  ptwho collect --replay trace.ptwho --set history.directory=history\n",
	.details =
		"Usually systemd runs it: 'systemctl enable --now ptwho'. SIGHUP reloads the\n"
		"settings, and SIGTERM or SIGINT stops it in good order. A replay reads no file\n"
		"of settings without --config, and writes only to the paths that it is given.\n",
	.run = run,
};
