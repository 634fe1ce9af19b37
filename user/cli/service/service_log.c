// SPDX-License-Identifier: MIT
#include "cli/service/service_log.h"

#include "cli/common/cli.h"
#include "cli/common/trigger_options.h"
#include "service/capture_dir.h"
#include "util/text.h"

static const char *storage_cause(int error)
{
	switch (error) {
	case CAPTURE_DIR_VANISHED:
		return "the open file or its directory has vanished";
	case CAPTURE_DIR_BELOW_FLOOR:
		return "the disk is too full to leave keep-free, even without our older files";
	case CAPTURE_DIR_TAKEN:
		return "another collector writes there";
	default:
		return strerror(-error);
	}
}

static const char *write_remedy(int error)
{
	switch (error) {
	case CAPTURE_DIR_VANISHED:
		return "it will be made again";
	case CAPTURE_DIR_BELOW_FLOOR:
	case -ENOSPC:
	case -EDQUOT:
		return "free some space";
	case -EROFS:
		return "under systemd, restart ptwho if you removed /var/lib/ptwho, and list any other place in ReadWritePaths=";
	default:
		return "check the path and its disk";
	}
}

void log_notice(const struct notice *notice)
{
	bool capture = notice->stage == STAGE_CAPTURE;

	switch (notice->kind) {
	case NOTICE_BEHIND:
		cli_warning("%s, so %s trace until it catches up; %s",
			    capture ? "the disk is stalled or too slow" : "analysis is too slow",
			    capture ? "captures lack" : "metrics and top lack",
			    "raise backlog for short delays, or trace less");
		break;
	case NOTICE_CAUGHT_UP:
		cli_note("%s has caught up; %s of CPU time was dropped",
			 capture ? "the disk" : "analysis", format_duration(notice->lost).text);
		break;
	case NOTICE_CANNOT_STORE:
		cli_error("cannot store captures in %s: %s; %s", notice->path,
			  storage_cause(notice->error), write_remedy(notice->error));
		break;
	case NOTICE_STORING:
		cli_note("storing captures in %s again; %s of CPU time was dropped", notice->path,
			 format_duration(notice->lost).text);
		break;
	case NOTICE_CANNOT_EXPORT:
		cli_error("cannot write metrics to %s: %s; %s", notice->path,
			  strerror(-notice->error), write_remedy(notice->error));
		break;
	case NOTICE_EXPORTING:
		cli_note("writing metrics to %s again", notice->path);
		break;
	case NOTICE_TRIGGERED:
		log_trigger(notice);
		break;
	}
}

int log_socket_failure(const char *path, int error)
{
	if (error == -EADDRINUSE) {
		cli_error("another collector listens on %s; stop it first", path);
		return EXIT_BUSY;
	}
	cli_error("cannot listen on %s: %s; choose another socket under [control]", path,
		  error == -ENOTSOCK ? "something else has that name" : strerror(-error));
	return error == -EACCES ? EXIT_NO_PERMISSION : EXIT_USAGE;
}

void describe_health(const struct health *health, char *text, size_t size)
{
	uint64_t unstored = health->stages[STAGE_CAPTURE].dropped;
	uint64_t unanalysed = health->stages[STAGE_ANALYSIS].dropped;
	int error = health->archive.error;
	char dropped[128] = "nothing dropped";

	if (unstored || unanalysed)
		snprintf(dropped, sizeof(dropped), "%s dropped from captures and %s from analysis",
			 format_duration(unstored).text, format_duration(unanalysed).text);
	snprintf(text, size, "%s of trace, %s written, %s%s%s",
		 format_size(health->trace_bytes).text, format_size(health->archive.written).text,
		 dropped, error ? "; not storing: " : "", error ? storage_cause(error) : "");
}
