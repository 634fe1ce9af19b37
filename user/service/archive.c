// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "capture/writer.h"
#include "record/progress.h"
#include "service/archive.h"
#include "service/capture_dir.h"
#include "service/packed.h"
#include "util/host.h"
#include "util/pipeline.h"
#include "util/util.h"

/* If the service is killed, the file lacks at most this much time, plus a drain and a tick. */
#define FLUSH_PERIOD_NS (400 * NSEC_PER_MSEC)

/* The stage's own thread and two workers. With more, filling the chunks would be the limit. */
#define MAX_COMPRESSING_THREADS 3

struct archive {
	struct record_sink sink;
	notice_handler *notify;
	struct archive_config config;

	struct capture_dir capture_dir;
	struct capture_writer *writer; /* NULL without an open file */
	uint64_t file_bytes;	       /* as of the last whole chunk */
	uint64_t file_began;	       /* on the trace's clock */
	uint64_t flushed;	       /* on the host's clock */

	struct progress seen, stored; /* as of the last record given, and the last one written */
	uint64_t settled;	 /* the part of .seen.traced that is either stored or dropped */
	uint64_t dropped_before; /* .figures.dropped when the present error began */
	bool gap_due;		 /* records after .stored were dropped, and no gap says so yet */
	struct archive_figures figures;

	struct recorder *recorder;
	const struct batch *batch;     /* the one being written */
	struct batch *packed;	       /* this part's chunks so far; NULL if any is missing */
	struct capture_writer *packer; /* makes them while there is no file */

	pthread_mutex_t lock; /* never held across I/O */
	struct archive_config wanted;
	struct archive_figures shown;
};

static int close_file(struct archive *archive)
{
	capture_writer_free(archive->writer);
	archive->writer = NULL;
	return capture_dir_end(&archive->capture_dir, archive->file_bytes);
}

static void count_as_dropped(struct archive *archive)
{
	archive->figures.dropped += archive->seen.traced - archive->settled;
	archive->settled = archive->seen.traced;
}

static void forget_packed(struct archive *archive)
{
	batch_release(archive->packed);
	archive->packed = NULL;
}

static void fail(struct archive *archive, int error)
{
	forget_packed(archive);
	(void)close_file(archive);
	if (!archive->figures.error)
		archive->dropped_before = archive->figures.dropped;
	if (error != archive->figures.error)
		archive->notify(&(struct notice){ NOTICE_CANNOT_STORE, STAGE_CAPTURE,
						  archive->config.directory, error });
	archive->figures.error = error;
	archive->gap_due = true;
	count_as_dropped(archive);
}

static int make_room(void *context)
{
	struct archive *archive = context;

	return capture_dir_make_room(&archive->capture_dir, &archive->config,
				     capture_writer_bytes(archive->writer));
}

/* The file has grown, so it now holds every record that the writer was given. */
static int note_stored(struct archive *archive)
{
	struct archive_figures *figures = &archive->figures;
	uint64_t bytes = capture_writer_bytes(archive->writer);
	int err;

	figures->written += bytes - archive->file_bytes;
	archive->file_bytes = bytes;
	err = capture_dir_find(&archive->capture_dir, &archive->config);
	if (err)
		return err;
	err = progress_copy(&archive->stored, &archive->seen);
	if (err)
		return err;
	archive->settled = archive->seen.traced;
	archive->flushed = host_now();

	err = make_room(archive);
	figures->stored = archive->capture_dir.old_bytes + bytes;
	if (!err && figures->error) {
		archive->notify(&(struct notice){ NOTICE_STORING, STAGE_CAPTURE,
						  archive->config.directory, 0,
						  figures->dropped - archive->dropped_before });
		figures->error = 0;
	}
	return err;
}

/* Call it with the result of each call to the writer, any of which may have written or failed. */
static void check(struct archive *archive, int err)
{
	if (!err && capture_writer_bytes(archive->writer) != archive->file_bytes)
		err = note_stored(archive);
	if (err)
		fail(archive, err);
}

static void flush(struct archive *archive)
{
	if (archive->writer)
		check(archive, capture_writer_flush(archive->writer));
	archive->flushed = host_now();
}

static void end_file(struct archive *archive)
{
	int err;

	flush(archive);
	err = close_file(archive);
	if (err)
		fail(archive, err);
}

static void copy_chunk(void *context, const void *chunk, size_t size)
{
	packed_add(&((struct archive *)context)->packed, chunk, size);
}

static int new_writer(struct archive *archive, int fd, struct capture_writer **ret)
{
	const struct capture_workers workers = {
		.threads = min_u64(available_cores(), MAX_COMPRESSING_THREADS),
		.between_chunks = fd == CAPTURE_NO_FILE ? NULL : make_room,
		.copy = copy_chunk,
		.context = archive,
	};

	return capture_writer_new_threaded(fd, &workers, ret);
}

static void stop_packer(struct archive *archive)
{
	capture_writer_free(archive->packer);
	archive->packer = NULL;
}

/* If memory runs out, the recorder just keeps the part as it has it. */
static void begin_packed(struct archive *archive)
{
	bool wanted = recorder_figures(archive->recorder).limit;

	if (archive->writer || !wanted)
		stop_packer(archive);
	else if (!archive->packer && new_writer(archive, CAPTURE_NO_FILE, &archive->packer))
		return;
	if (wanted)
		archive->packed = packed_new(archive->batch);
}

static void check_packer(struct archive *archive, int err)
{
	if (err) {
		forget_packed(archive);
		stop_packer(archive);
	}
}

/* Call it once the file is flushed. */
static void end_packed(struct archive *archive)
{
	if (archive->packer)
		check_packer(archive, capture_writer_flush(archive->packer));
	if (archive->packed)
		recorder_replace(archive->recorder, archive->packed);
	archive->packed = NULL;
}

static int begin_file(struct archive *archive, const struct ptwho_record *record,
		      const void *payload)
{
	struct ptwho_host host;
	int err;

	record_read(&host, sizeof(host), record, payload);
	archive->file_bytes = 0;
	archive->file_began = record->time;
	err = capture_dir_begin(&archive->capture_dir, &archive->config,
				(int64_t)(record->time + host.realtime_offset));
	if (err)
		return err;
	return new_writer(archive, archive->capture_dir.file, &archive->writer);
}

static void adopt_settings(struct archive *archive)
{
	struct archive_config wanted;

	pthread_mutex_lock(&archive->lock);
	wanted = archive->wanted;
	pthread_mutex_unlock(&archive->lock);

	if (!wanted.enabled || strcmp(wanted.directory, archive->config.directory) != 0)
		end_file(archive);
	archive->config = wanted;
	if (!wanted.enabled) {
		progress_done(&archive->stored);
		archive->figures.error = 0;
	}
}

/* The gap is flushed at once, which shows whether the disk works before more records are taken. */
static void state_gap(struct archive *archive, const struct ptwho_record *record,
		      const void *payload)
{
	struct capture_writer *writer = archive->writer;
	int err = progress_bridge(&archive->stored, record, payload, capture_writer_sink(writer));

	if (!err)
		err = capture_writer_flush(writer);
	archive->gap_due = false;
	/* Should the next write fail, its gap begins where this one ends. */
	progress_skip(&archive->seen, record->time - 1);
	check(archive, err);
}

static void begin_part(struct archive *archive, const struct ptwho_record *record,
		       const void *payload)
{
	const struct archive_config *config = &archive->config;
	int err = 0;

	flush(archive);
	end_packed(archive);
	adopt_settings(archive);
	if (archive->file_bytes >= config->file_bytes ||
	    record->time - archive->file_began >= config->file_ns)
		end_file(archive);
	if (config->enabled && !archive->writer)
		err = begin_file(archive, record, payload);
	if (err)
		fail(archive, err);
	if (archive->writer && archive->gap_due)
		state_gap(archive, record, payload);
	begin_packed(archive);
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct archive *archive = container_of(sink, struct archive, sink);
	int err;

	if (record->type == PTWHO_RECORD_HOST)
		begin_part(archive, record, payload);
	err = progress_note(&archive->seen, record, payload);
	if (archive->packer)
		check_packer(archive,
			     record_put(capture_writer_sink(archive->packer), record, payload));
	if (archive->writer)
		check(archive, record_put(capture_writer_sink(archive->writer), record, payload));
	else if (archive->config.enabled)
		count_as_dropped(archive);
	else
		archive->settled = archive->seen.traced;
	return err;
}

static void show_figures(struct archive *archive)
{
	pthread_mutex_lock(&archive->lock);
	archive->shown = archive->figures;
	pthread_mutex_unlock(&archive->lock);
}

int archive_work(void *context, const struct batch *batch, bool after_drop)
{
	struct archive *archive = context;
	int err = 0;

	archive->gap_due |= after_drop;
	if (after_drop)
		forget_packed(archive);
	archive->batch = batch;
	if (batch)
		err = batch_replay(batch, &archive->sink);
	if (host_now() - archive->flushed >= FLUSH_PERIOD_NS)
		flush(archive);
	show_figures(archive);
	return err;
}

void archive_finish(void *context)
{
	forget_packed(context);
	stop_packer(context);
	end_file(context);
	show_figures(context);
}

void archive_configure(struct archive *archive, const struct archive_config *config)
{
	pthread_mutex_lock(&archive->lock);
	archive->wanted = *config;
	pthread_mutex_unlock(&archive->lock);
}

struct archive_figures archive_figures(struct archive *archive)
{
	struct archive_figures figures;

	pthread_mutex_lock(&archive->lock);
	figures = archive->shown;
	pthread_mutex_unlock(&archive->lock);
	return figures;
}

int archive_new(const struct archive_config *config, struct recorder *recorder,
		notice_handler *notify, struct archive **ret)
{
	struct archive *archive = calloc(1, sizeof(*archive));

	if (!archive)
		return -ENOMEM;
	archive->sink.put = put;
	archive->recorder = recorder;
	archive->notify = notify;
	archive->config = archive->wanted = *config;
	archive->capture_dir = CAPTURE_DIR_CLOSED;
	pthread_mutex_init(&archive->lock, NULL);
	*ret = archive;
	return 0;
}

void archive_free(struct archive *archive)
{
	if (!archive)
		return;
	progress_done(&archive->seen);
	progress_done(&archive->stored);
	free(archive);
}
