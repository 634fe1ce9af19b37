/* SPDX-License-Identifier: MIT */
/* A collector's settings, and how it tells of trouble. docs/service.md explains each setting. */
#ifndef SERVICE_CONFIG_H
#define SERVICE_CONFIG_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "flow/code_writer.h"

#include "history/retention.h"

/* Less than PATH_MAX, so that a file's name can be appended. */
#define CONFIG_PATH_BYTES (PATH_MAX / 4)

struct archive_config {
	bool enabled;
	char directory[CONFIG_PATH_BYTES];
	uint64_t file_bytes, file_ns;
	uint64_t budget_bytes, free_bytes;
};

struct snapshot_place {
	char directory[CONFIG_PATH_BYTES];
	char stem[NAME_MAX + 1]; /* files are named STEM.N, or without one, snapshot-DATE.ptwho */
};

struct recorder_config {
	uint64_t bytes; /* 0 turns it off */
	uint64_t ns;
	struct snapshot_place place;
	bool by_cpus; /* .bytes is only a ceiling on a size that follows the number of CPUs */
	struct code_writer_config code; /* that each snapshot carries */
};

/* A snapshot that was written. After an error, only .path is set, to the directory. */
struct snapshot_file {
	char path[PATH_MAX];
	uint64_t start, end; /* on the trace's clock */
	uint64_t bytes;
};

struct metrics_config {
	char file[CONFIG_PATH_BYTES]; /* empty turns them off */
	bool optional;		      /* a missing directory is not reported */
	uint64_t interval_ns;
	uint64_t most_vms, most_processes, most_cgroups, most_holders;
};

struct history_config {
	bool enabled;
	char directory[CONFIG_PATH_BYTES];
	struct retention retention;
	/* Where a stall's capture may be found later. Each may be empty. */
	char captures[CONFIG_PATH_BYTES], snapshots[CONFIG_PATH_BYTES], replayed[CONFIG_PATH_BYTES];
};

#define MAX_TRIGGER_VMS 32

struct trigger_config {
	uint64_t stall_ns; /* 0 turns that trigger off */
	bool loss, marker, request;
	char vms[MAX_TRIGGER_VMS][200]; /* as in struct selection */
	unsigned int vm_count;
	uint64_t before_ns, after_ns, cool_down_ns;
	uint64_t budget_bytes;
};

/* Whether any trigger is set that fires by itself. */
static inline bool trigger_config_watches(const struct trigger_config *config)
{
	return config->stall_ns || config->loss || config->marker;
}

#define DEFAULT_BACKLOG_BYTES (64ull << 20)

/* A plain value: each thread works on a copy. */
struct collector_config {
	struct archive_config archive;
	struct recorder_config recorder;
	struct metrics_config metrics;
	uint64_t backlog_bytes;
	struct trigger_config trigger;
	struct history_config history;
};

enum stage_id {
	STAGE_CAPTURE,
	STAGE_ANALYSIS,
	STAGES
};

enum trigger_kind {
	TRIGGER_STALL,
	TRIGGER_LOSS,
	TRIGGER_MARKER,
	TRIGGER_REQUEST,
	TRIGGER_KINDS
};

struct trigger_event {
	enum trigger_kind kind;
	uint64_t start, end; /* on the trace's clock */
	char text[1024];     /* what happened and who did it. Names in it may hold any bytes */
};

enum notice_kind {
	NOTICE_BEHIND,	     /* .stage's backlog is full, and it drops what comes */
	NOTICE_CAUGHT_UP,    /* .stage has dropped .lost */
	NOTICE_CANNOT_STORE, /* in .path, for .error or one of the archive's own reasons */
	NOTICE_STORING,	     /* in .path again, after dropping .lost */
	NOTICE_CANNOT_EXPORT,
	NOTICE_EXPORTING,
	NOTICE_TRIGGERED, /* the snapshot of .event is in .file, unless there is an .error */
	NOTICE_CODE,	  /* a snapshot has the .code, or none because of .error */
	NOTICE_CANNOT_KEEP_HISTORY, /* in .path, for .error */
	NOTICE_KEEPING_HISTORY,	    /* in .path again, after dropping .lost of the wall clock */
	NOTICE_HISTORY_SET_ASIDE,   /* a corrupt file is now .path */
	NOTICE_CLOCK_STEPPED,	    /* .from one date .to another */
};

/* An event for the log. It is sent once when a problem begins, changes or ends. */
struct notice {
	enum notice_kind kind;
	enum stage_id stage;
	const char *path;
	int error;     /* a negative errno */
	uint64_t lost; /* ns of traced time, over all CPUs */
	const struct trigger_event *event;
	const struct snapshot_file *file;
	const struct code_writer_result *code;
	uint64_t skipped; /* events of that kind since the one before */
	int64_t from, to; /* ns since 1970 */
};

/* Called from any of the collector's threads. */
typedef void notice_handler(const struct notice *notice);

#endif /* SERVICE_CONFIG_H */
