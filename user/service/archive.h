/* SPDX-License-Identifier: MIT */
/*
 * The capture stage, which writes batches to rotated files. Files change only where a part begins.
 * After any failure it drops the rest of the part and tries again with the next, in a new file that
 * begins with a gap for all that was lost.
 *
 * It also gives each part's chunks to the flight recorder, so that no record is compressed twice.
 * While no file is open, it compresses for the recorder alone.
 */
#ifndef SERVICE_ARCHIVE_H
#define SERVICE_ARCHIVE_H

#include "service/recorder.h"
#include "service/stage.h"

struct archive_figures {
	uint64_t written; /* bytes since the start */
	uint64_t stored;  /* bytes in the directory */
	uint64_t dropped; /* ns of traced time, over all CPUs */
	int error;	  /* why it cannot store now */
};

struct archive;

int archive_new(const struct archive_config *config, struct recorder *recorder,
		notice_handler *notify, struct archive **ret);
/* Accepts NULL. */
void archive_free(struct archive *archive);

/* The callbacks of the capture stage. They run on its thread. */
stage_worker archive_work;
void archive_finish(void *archive);

/* From any thread. New settings hold from the next part on. */
void archive_configure(struct archive *archive, const struct archive_config *config);
struct archive_figures archive_figures(struct archive *archive);

#endif /* SERVICE_ARCHIVE_H */
