// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fnmatch.h>
#include <libgen.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "cli/common/cli.h"
#include "cli/service/service_advice.h"
#include "util/text.h"
#include "util/util.h"

/* As data/ptwho.service has them. */
static const char *const writable[] = { "/var/lib/ptwho", "/run/ptwho", "/var/run/ptwho",
					"/var/lib/prometheus/node-exporter", NULL };
static const char *const hidden[] = { "/home", "/root", "/run/user", "/tmp", "/var/tmp", NULL };

struct advisor {
	bool under_unit;
	bool warned;
};

#define warn(advisor, ...) ((advisor)->warned = true, cli_warning(__VA_ARGS__))

static bool is_below(const char *path, const char *const *folders)
{
	while (*folders && fnmatch(*folders, path, FNM_LEADING_DIR))
		folders++;
	return *folders;
}

/* The part of an absolute @path that exists. It may cut @path. */
static const char *existing_part(char *path)
{
	while (access(path, F_OK) && (errno == ENOENT || errno == ENOTDIR) && path[1])
		path = dirname(path);
	return path;
}

/* The collector makes @directory if need be, and stores nothing there below @free_bytes. */
static void check_place(struct advisor *advisor, const char *section, const char *directory,
			uint64_t free_bytes)
{
	char copy[CONFIG_PATH_BYTES];
	const char *existing;
	struct statvfs disk = {};
	struct stat status;

	text_copy(copy, sizeof(copy), directory, sizeof(copy));
	existing = existing_part(copy);
	(void)statvfs(existing, &disk);
	if (!stat(existing, &status) && !S_ISDIR(status.st_mode))
		warn(advisor, "[%s]: %s is not a directory; move it away, or choose another place",
		     section, existing);
	else if (disk.f_blocks && free_bytes / disk.f_frsize >= disk.f_blocks)
		warn(advisor,
		     "[%s]: nothing will be stored, since the disk of %s has only %s in all; lower keep-free",
		     section, directory, format_size(disk.f_blocks * disk.f_frsize).text);

	if (!advisor->under_unit || is_below(directory, writable))
		return;
	/* A drop-in may have opened any other place, which shows only when the unit runs us. */
	if (is_below(directory, hidden))
		warn(advisor,
		     "[%s]: ptwho.service cannot see %s; choose a place such as /var/lib/ptwho",
		     section, directory);
	else if (disk.f_flag & ST_RDONLY)
		warn(advisor,
		     "[%s]: %s is read-only here; for ptwho.service, add it to ReadWritePaths= and restart",
		     section, directory);
	else
		cli_note(
			"[%s]: ptwho.service can write to %s only if a drop-in has it in ReadWritePaths=",
			section, directory);
}

static void check_metrics(struct advisor *advisor, const struct metrics_config *metrics)
{
	char copy[CONFIG_PATH_BYTES];
	const char *directory;

	text_copy(copy, sizeof(copy), metrics->file, sizeof(copy));
	directory = dirname(copy);
	if (fnmatch("*.prom", metrics->file, 0))
		warn(advisor,
		     "[metrics]: node-exporter will not read %s; name a file that ends in .prom",
		     metrics->file);
	if (!access(directory, F_OK) || errno != ENOENT)
		check_place(advisor, "metrics", directory, 0);
	else if (metrics->optional)
		cli_note("[metrics]: none are written while there is no %s", directory);
	else
		warn(advisor, "[metrics]: none are written, since there is no %s; make it",
		     directory);
}

static void check_triggers(struct advisor *advisor, const struct collector_config *config)
{
	const struct trigger_config *trigger = &config->trigger;

	if (trigger->vm_count && !trigger->stall_ns && !trigger->marker)
		warn(advisor, "[trigger]: vm has no effect; set stall or marker too");
	if (trigger_config_watches(trigger) &&
	    trigger->before_ns + trigger->after_ns > config->recorder.ns)
		warn(advisor,
		     "[trigger]: before and after add up to more than the %s that are kept; raise time under [recorder]",
		     format_duration(config->recorder.ns).text);
}

bool warn_of_settings(const struct service_config *config, bool under_unit)
{
	const struct collector_config *collector = &config->collector;
	const struct archive_config *archive = &collector->archive;
	struct advisor advisor = { under_unit };
	char socket[CONFIG_PATH_BYTES];

	if (archive->enabled)
		check_place(&advisor, "capture", archive->directory, archive->free_bytes);
	if (collector->recorder.bytes)
		check_place(&advisor, "recorder", collector->recorder.place.directory, 0);
	if (collector->history.enabled)
		check_place(&advisor, "history", collector->history.directory, 0);
	check_triggers(&advisor, collector);
	if (*collector->metrics.file)
		check_metrics(&advisor, &collector->metrics);
	text_copy(socket, sizeof(socket), config->socket, sizeof(socket));
	if (*socket)
		check_place(&advisor, "control", dirname(socket), 0);
	return advisor.warned;
}
