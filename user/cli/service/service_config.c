// SPDX-License-Identifier: MIT
#include <ctype.h>
#include <unistd.h>

#include "cli/common/code_options.h"
#include "cli/common/guest_options.h"
#include "cli/common/ini_file.h"
#include "cli/common/introspect_option.h"
#include "cli/common/trace_options.h"
#include "cli/common/trigger_options.h"
#include "cli/service/service_config.h"
#include "service/client.h"
#include "service/protocol.h"
#include "service/recorder.h"
#include "util/map.h"
#include "util/parse.h"
#include "util/text.h"
#include "util/util.h"

#define KIB (1ull << 10)
#define MIB (1ull << 20)
#define GIB (1ull << 30)

#define MAX_SERIES 100000

static const struct service_config defaults = {
	.collector = {
		.archive = { true, "/var/lib/ptwho/captures", 256 * MIB, 3600 * NSEC_PER_SEC, 10 * GIB, GIB },
		.recorder = { .ns = 60 * NSEC_PER_SEC, .place = { "/var/lib/ptwho/snapshots" }, .code.limit = DEFAULT_CODE_LIMIT },
		.metrics = { "/var/lib/prometheus/node-exporter/ptwho.prom", true, 15 * NSEC_PER_SEC, 1000, 200, 200, 1000 },
		.backlog_bytes = DEFAULT_BACKLOG_BYTES,
		.history = { true, HISTORY_DIRECTORY, DEFAULT_RETENTION },
	},
	.socket = COLLECTOR_SOCKET,
};

/*
 * Makes the path absolute, since a snapshot's path goes to a client with another working directory.
 */
static const char *set_file(void *field, const char *value)
{
	char here[CONFIG_PATH_BYTES] = "";
	bool relative = *value && *value != '/';

	if ((relative && !getcwd(here, sizeof(here))) ||
	    snprintf(field, CONFIG_PATH_BYTES, "%s%s%s", here, relative ? "/" : "", value) >=
		    CONFIG_PATH_BYTES)
		return "a shorter path";
	return NULL;
}

static const char *set_directory(void *field, const char *value)
{
	return *value ? set_file(field, value) : "a directory's path";
}

static const char *set_socket(void *field, const char *value)
{
	struct sockaddr_un address;

	if (set_file(field, value) || protocol_address(field, &address))
		return "a path of at most 107 bytes";
	return NULL;
}

static const char *set_metrics_file(void *field, const char *value)
{
	struct metrics_config *metrics = field;

	metrics->optional = false;
	return set_file(metrics->file, value);
}

/*
 * Refuses a size that probably lacks its unit: "budget = 10" may mean 10G, "file-size = 256" 256M.
 */
static const char *set_bytes(void *field, const char *value)
{
	if (!parse_size(value, field) || *(uint64_t *)field < 64 * KIB)
		return "a size of 64K or more, such as 512M or 2GiB";
	return NULL;
}

static const char *set_bytes_or_none(void *field, const char *value)
{
	if (!parse_size(value, field) || *(uint64_t *)field > INT64_MAX ||
	    (*(uint64_t *)field && set_bytes(field, value)))
		return "0, or a size of 64K or more, such as 512M or 2GiB";
	return NULL;
}

static const char *set_recorder_size(void *field, const char *value)
{
	struct recorder_config *recorder = field;

	if (!strcasecmp(value, "auto")) {
		recorder_size_by_host(recorder);
		return NULL;
	}
	recorder->by_cpus = false;
	if (set_bytes_or_none(&recorder->bytes, value))
		return "auto, 0, or a size of 64K or more, such as 512M or 2GiB";
	return NULL;
}

static const char *set_period(void *field, const char *value)
{
	if (!parse_duration(value, field) || *(uint64_t *)field < NSEC_PER_SEC ||
	    *(uint64_t *)field > INT64_MAX)
		return "a duration of 1s or more, such as 30s, 10m or 1h";
	return NULL;
}

static const char *set_series(void *field, const char *value)
{
	if (!parse_number(value, field) || *(uint64_t *)field > MAX_SERIES)
		return "a number from 0 to 100000";
	return NULL;
}

#define SETTING(name, setter, field)                                                    \
	{                                                                               \
		name, .set = (setter), .offset = offsetof(struct service_config, field) \
	}

static const struct option_spec capture_settings[] = {
	SETTING("enabled", option_flag, collector.archive.enabled),
	SETTING("directory", set_directory, collector.archive.directory),
	SETTING("file-size", set_bytes, collector.archive.file_bytes),
	SETTING("file-age", set_period, collector.archive.file_ns),
	SETTING("budget", set_bytes, collector.archive.budget_bytes),
	SETTING("keep-free", set_bytes_or_none, collector.archive.free_bytes),
	SETTING("backlog", set_bytes, collector.backlog_bytes),
	{},
};

static const struct option_spec recorder_settings[] = {
	SETTING("size", set_recorder_size, collector.recorder),
	SETTING("time", set_period, collector.recorder.ns),
	SETTING("directory", set_directory, collector.recorder.place.directory),
	SETTING("code", option_code, collector.recorder.code),
	SETTING("code-limit", set_bytes, collector.recorder.code.limit),
	{},
};

static const struct option_spec metrics_settings[] = {
	SETTING("file", set_metrics_file, collector.metrics),
	SETTING("interval", set_period, collector.metrics.interval_ns),
	SETTING("max-vms", set_series, collector.metrics.most_vms),
	SETTING("max-processes", set_series, collector.metrics.most_processes),
	SETTING("max-cgroups", set_series, collector.metrics.most_cgroups),
	SETTING("max-holders", set_series, collector.metrics.most_holders),
	{},
};

static const struct option_spec history_settings[] = {
	SETTING("enabled", option_flag, collector.history.enabled),
	SETTING("directory", set_directory, collector.history.directory),
	SETTING("budget", set_bytes, collector.history.retention.budget_bytes),
	SETTING("keep-seconds", set_period, collector.history.retention.ns[TIER_SECONDS]),
	SETTING("keep-minutes", set_period, collector.history.retention.ns[TIER_MINUTES]),
	SETTING("keep-hours", set_period, collector.history.retention.ns[TIER_HOURS]),
	{},
};

static const struct option_spec control_settings[] = {
	SETTING("socket", set_socket, socket),
	{},
};

static const struct section {
	const char *name;
	const struct option_spec *specs;
	size_t offset;
} sections[] = {
	{ "trace", trace_options, offsetof(struct service_config, live) },
	{ "capture", capture_settings },
	{ "recorder", recorder_settings },
	{ "trigger", trigger_settings, offsetof(struct service_config, collector.trigger) },
	{ "metrics", metrics_settings },
	{ "history", history_settings },
	{ "control", control_settings },
};

struct loader {
	struct service_config *config;
	const char *path;
	struct map lines; /* from each struct option_spec to where the file sets it */
	FILE *trace_text;
	bool failed;
};

/* Line 0 is the command line. */
__attribute__((format(printf, 3, 4))) static void complain(struct loader *loader, unsigned int line,
							   const char *format, ...)
{
	char text[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (line)
		cli_error("%s:%u: %s", loader->path, line, text);
	else
		cli_error("--set: %s", text);
	loader->failed = true;
}

/* Ignores case and surrounding blanks, and takes _ for -: " File_Size " matches "file-size". */
static bool is_named(const char *text, const char *name)
{
	text += strspn(text, " ");
	while (*name && (*text == '_' ? '-' : tolower((unsigned char)*text)) == *name)
		text++, name++;
	return !text[strspn(text, " ")] && !*name;
}

static const struct option_spec *find_spec(const struct section *section, const char *name)
{
	for (const struct option_spec *spec = section->specs; spec->name; spec++) {
		if (is_named(name, spec->name))
			return spec;
	}
	return NULL;
}

static const struct section *find_section(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(sections); i++) {
		if (is_named(name, sections[i].name))
			return &sections[i];
	}
	return NULL;
}

static void refuse_name(struct loader *loader, const struct ini_setting *setting)
{
	const struct section *home = NULL;

	for (size_t i = ARRAY_SIZE(sections); i--;)
		home = find_spec(&sections[i], setting->name) ? &sections[i] : home;
	if (*setting->section && !find_section(setting->section))
		complain(
			loader, setting->line,
			"there is no section [%s]; there are trace, capture, recorder, trigger, metrics, history and control",
			setting->section);
	else if (home)
		complain(loader, setting->line, "%s is not known here; put it under [%s]",
			 setting->name, home->name);
	else
		complain(loader, setting->line, "there is no setting '%s'; check its spelling",
			 setting->name);
}

static bool is_among(const struct option_spec *spec, const char *const *names)
{
	while (*names && strcmp(*names, spec->name) != 0)
		names++;
	return *names;
}

#define IS_AMONG(spec, ...) is_among(spec, (const char *const[]){ __VA_ARGS__, NULL })

/* Checks the rules that hold in a file but not for --set. Returns false after a complaint. */
static bool suits_a_file(struct loader *loader, const struct option_spec *spec,
			 const struct ini_setting *setting)
{
	unsigned int *line = cli_need(map_get(&loader->lines, &spec)), earlier = *line;

	*line = setting->line;
	if (earlier && !IS_AMONG(spec, "range", "agent", "vm", "guest-table", "introspect"))
		complain(loader, setting->line, "%s is set on line %u too; keep one of them",
			 spec->name, earlier);
	else if (IS_AMONG(spec, "directory", "file", "socket") && !strchr("/", *setting->value))
		complain(loader, setting->line, "%s = %s: expected a path that begins with /",
			 spec->name, setting->value);
	else
		return true;
	return false;
}

static void take_setting(void *context, const struct ini_setting *setting)
{
	const struct section *section = find_section(setting->section);
	const struct option_spec *spec = section ? find_spec(section, setting->name) : NULL;
	struct loader *loader = context;
	const char *expected;
	void *field;

	if (!spec) {
		refuse_name(loader, setting);
		return;
	}
	if (IS_AMONG(spec, "overwrite", "history")) {
		complain(
			loader, setting->line,
			"%s is for 'ptwho record'; the service's flight recorder is under [recorder]",
			spec->name);
		return;
	}
	if (setting->line && !suits_a_file(loader, spec, setting))
		return;

	field = (char *)loader->config + section->offset + spec->offset;
	expected = (spec->set == option_guest_table ? try_guest_table : spec->set)(field,
										   setting->value);
	if (expected)
		complain(loader, setting->line, "%s = %s: expected %s", spec->name, setting->value,
			 expected);
	if (section->specs == trace_options && spec->set != option_agent)
		fprintf(loader->trace_text, "%s=%s\n", spec->name, setting->value);
}

static void take_override(struct loader *loader, const char *text)
{
	char *copy = cli_need(strdup(text)), *value = copy;
	char *name = strsep(&value, "="), *section = strsep(&name, ".");

	if (name && value)
		take_setting(loader, &(struct ini_setting){ section, name, value });
	else
		complain(loader, 0, "%s: expected SECTION.NAME=VALUE", text);
	free(copy);
}

static void take_file(struct loader *loader, bool may_be_missing)
{
	FILE *file = fopen(loader->path, "re");

	if (file) {
		loader->failed |= !ini_file_read(file, loader->path, take_setting, loader);
		fclose(file);
	} else if (errno != ENOENT || !may_be_missing) {
		loader->failed = true;
		cli_error("cannot read %s: %s", loader->path, strerror(errno));
	}
}

static unsigned int line_of(const struct loader *loader, const char *section, const char *name)
{
	const struct option_spec *spec = find_spec(find_section(section), name);
	const unsigned int *line = map_find(&loader->lines, &spec);

	return line ? *line : 0;
}

static void check_triggers(struct loader *loader, bool replay)
{
	const struct service_config *config = loader->config;
	const struct trigger_config *trigger = &config->collector.trigger;
	const char *problem = replay ? NULL : trigger_obstacle(trigger, &config->live);

	if (trigger_config_watches(trigger) && !config->collector.recorder.bytes)
		problem =
			"triggers need the flight recorder; set size and directory under [recorder]";
	if (problem) {
		cli_error("[trigger]: %s", problem);
		loader->failed = true;
	}
}

static void check_code(struct loader *loader, bool replay)
{
	struct code_writer_config *code = &loader->config->collector.recorder.code;
	uint32_t flags = loader->config->live.trace.flags;

	if (!code->kernel && !code->user)
		return;
	/* A file is checked by its build id. Nothing tells whether this kernel is the replayed one.
	 */
	*code = usable_code(*code, replay ? PTWHO_BRANCHES | PTWHO_USER_ONLY : flags);
	if (!replay && !code->kernel && !code->user)
		complain(
			loader, line_of(loader, "recorder", "code"),
			"this trace has no branches in that code; set mode = branches under [trace], or code = none");
}

static void check_whole(struct loader *loader)
{
	struct collector_config *config = &loader->config->collector;
	struct archive_config *archive = &config->archive;

	if (!archive->file_bytes)
		archive->file_bytes = min_u64(defaults.collector.archive.file_bytes,
					      max_u64(archive->budget_bytes / 8, 32 * KIB));
	if (archive->budget_bytes / 2 < archive->file_bytes)
		complain(
			loader, line_of(loader, "capture", "file-size"),
			"a budget of %s does not hold two files of %s; lower file-size or raise budget",
			format_size(archive->budget_bytes).text,
			format_size(archive->file_bytes).text);

	/* A replay has only the directories that it was given. */
	archive->enabled &= *archive->directory != '\0';
	if (!*config->recorder.place.directory ||
	    (!*loader->config->socket && !trigger_config_watches(&config->trigger)))
		config->recorder.bytes = 0;
}

static void check_history(struct loader *loader, const char *replay)
{
	struct collector_config *config = &loader->config->collector;
	struct history_config *history = &config->history;
	const uint64_t *kept = history->retention.ns;

	/* What a coarser tier lacks is summed again from the finer one at each start. */
	for (int tier = TIER_MINUTES; tier < TIERS; tier++) {
		if (kept[tier] >= kept[tier - 1])
			continue;
		cli_error(
			"[history]: keep-%s is shorter than keep-%s; raise it, or lower the other",
			tiers[tier].name, tiers[tier - 1].name);
		loader->failed = true;
	}
	history->enabled &= *history->directory != '\0';
	memcpy(history->captures, config->archive.directory, sizeof(history->captures));
	memcpy(history->snapshots, config->recorder.place.directory, sizeof(history->snapshots));
	if (replay && set_file(history->replayed, replay))
		*history->replayed = '\0';
}

static void set_defaults(struct service_config *config, bool replay)
{
	struct collector_config *collector = &config->collector;

	*config = defaults;
	trace_options_init(&config->live);
	recorder_size_by_host(&collector->recorder);
	collector->trigger = DEFAULT_TRIGGERS;
	collector->trigger.request = true;
	collector->archive.file_bytes = 0; /* it depends on the budget */
	if (replay) {
		*collector->archive.directory = *collector->recorder.place.directory = '\0';
		*collector->metrics.file = *collector->history.directory = *config->socket = '\0';
	}
}

struct service_config *service_config_load(const struct config_source *source)
{
	struct loader loader = {
		.config = cli_need(malloc(sizeof(*loader.config))),
		.path = source->path ?: SERVICE_CONFIG_FILE,
		.lines = MAP_OF(const struct option_spec *, unsigned int),
	};
	size_t size;

	set_defaults(loader.config, source->replay);
	loader.trace_text = cli_need(open_memstream(&loader.config->trace_text, &size));
	if (source->path || !source->replay)
		take_file(&loader, !source->path);
	for (unsigned int i = 0; i < source->override_count; i++)
		take_override(&loader, source->overrides[i]);
	if (!loader.failed)
		check_whole(&loader);
	if (!loader.failed)
		check_triggers(&loader, source->replay);
	if (!loader.failed)
		check_code(&loader, source->replay);
	if (!loader.failed)
		check_history(&loader, source->replay);

	map_clear(&loader.lines);
	if (fclose(loader.trace_text))
		cli_need(NULL);
	if (!loader.failed)
		return loader.config;
	service_config_free(loader.config);
	return NULL;
}

void service_config_free(struct service_config *config)
{
	if (!config)
		return;
	free(config->live.guests.channels);
	introspect_option_done(&config->live.introspect);
	guest_tables_done(&config->live.guests.tables);
	free(config->trace_text);
	free(config);
}
