// SPDX-License-Identifier: MIT
#include "cli/service/service_log.h"

#include "cli/common/cli.h"
#include "cli/common/code_options.h"
#include "cli/common/trigger_options.h"
#include "history/file.h"
#include "service/capture_dir.h"
#include "service/history_process.h"
#include "util/date.h"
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

static void log_history_failure(const struct notice *notice)
{
	const char *cause = history_strerror(notice->error), *remedy = write_remedy(notice->error);

	if (notice->error == HISTORY_STALLED) {
		cause = "the disk is stalled or too slow";
		remedy = "'ptwho collect --replay' can fill the gap from the captures";
	} else if (notice->error == HISTORY_PROCESS_DIED) {
		cause = "its process has died";
		remedy = "another is started, and the kernel's log may tell why";
	} else if (notice->error == HISTORY_TAKEN) {
		remedy = "stop it first, or choose another directory under [history]";
	} else if (notice->error == HISTORY_NEWER) {
		remedy = "upgrade ptwho, or choose another directory under [history]";
	} else if (notice->error == -EBUSY) {
		remedy = "end the transaction that it has open";
	}
	cli_error("cannot keep the history in %s: %s; %s", notice->path, cause, remedy);
}

static void log_clock_step(const struct notice *notice)
{
	bool is_back = notice->to < notice->from;
	uint64_t step =
		is_back ? (uint64_t)notice->from - notice->to : (uint64_t)notice->to - notice->from;

	cli_warning("the wall clock stepped %s by %s, from %s to %s; %s",
		    is_back ? "back" : "forward", format_period(step).text,
		    format_date(notice->from).text, format_date(notice->to).text,
		    is_back ? "the history adds the second pass of those dates to the first" :
			      "the history has no data for the dates between");
}

void log_notice(const struct notice *notice)
{
	bool capture = notice->stage == STAGE_CAPTURE;

	switch (notice->kind) {
	case NOTICE_BEHIND:
		cli_warning("%s, so %s trace until it catches up; %s",
			    capture ? "the disk is stalled or too slow" : "analysis is too slow",
			    capture ? "captures lack" : "metrics, history and top lack",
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
	case NOTICE_CODE:
		log_snapshot_code(notice);
		if (notice->code && (notice->code->kernel_error || notice->code->unreadable))
			cli_note("under systemd, saving code needs the drop-in code.conf");
		break;
	case NOTICE_TRIGGERED:
		log_trigger(notice);
		break;
	case NOTICE_CANNOT_KEEP_HISTORY:
		log_history_failure(notice);
		break;
	case NOTICE_KEEPING_HISTORY:
		cli_note("keeping the history in %s again; it lacks %s", notice->path,
			 format_duration(notice->lost).text);
		break;
	case NOTICE_HISTORY_SET_ASIDE:
		cli_error(
			"a file of the history is corrupt, and is set aside as %s; the other tiers answer for its time; check the disk",
			notice->path);
		break;
	case NOTICE_CLOCK_STEPPED:
		log_clock_step(notice);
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
	snprintf(text, size, "%s of trace, %s of captures written, %s%s%s",
		 format_size(health->trace_bytes).text, format_size(health->archive.written).text,
		 dropped, error ? "; not storing: " : "", error ? storage_cause(error) : "");
}
