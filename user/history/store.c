// SPDX-License-Identifier: MIT
#include "history/store.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "util/array.h"
#include "util/util.h"

#define MAX_CORRUPT_FILES 200

struct open_tier {
	struct history_file *file; /* or NULL */
	struct file_name name;

	/* Intervals of .file that follow each other, and will become one of the next tier. */
	struct interval run;
	int64_t *ids;
	size_t id_count, id_capacity;
	bool is_behind; /* the next tier's file was locked, so the rest waits for a new opening */
};

struct history_store {
	struct store_config config;
	int directory; /* locked */
	struct kept_file *files;
	size_t file_count, file_capacity;
	struct coverage coverage; /* of all tiers */
	struct open_tier tiers[TIERS];
};

struct unsummed {
	enum tier tier;
	struct interval interval;
};

struct loader {
	struct history_store *store;
	struct kept_file *file;
	struct unsummed *unsummed;
	size_t count, capacity;
};

static bool same_name(const struct file_name *a, const struct file_name *b)
{
	return a->tier == b->tier && a->date == b->date && a->is_corrupt == b->is_corrupt;
}

static struct file_path path_of(const struct history_store *store, const struct file_name *name,
				const char *suffix)
{
	struct file_path path = history_path(store->config.directory, name);

	strncat(path.text, suffix, sizeof(path.text) - strlen(path.text) - 1);
	return path;
}

static struct kept_file *get_kept(struct history_store *store, const struct file_name *name)
{
	for (size_t i = store->file_count; i--;) {
		if (same_name(&store->files[i].name, name))
			return &store->files[i];
	}
	if (array_reserve(&store->files, &store->file_capacity, store->file_count + 1))
		return NULL;
	store->files[store->file_count] = (struct kept_file){ *name };
	return &store->files[store->file_count++];
}

/* Fails if the file has vanished, which SQLite does not notice while it has it open. */
static int measure(const struct history_store *store, struct kept_file *file)
{
	struct stat status;

	if (stat(path_of(store, &file->name, "").text, &status))
		return -errno;
	file->bytes = status.st_size;
	if (!stat(path_of(store, &file->name, "-wal").text, &status))
		file->bytes += status.st_size;
	return 0;
}

static void close_file(struct history_store *store, enum tier tier)
{
	struct open_tier *open = &store->tiers[tier];
	struct kept_file *kept = open->file ? get_kept(store, &open->name) : NULL;

	history_file_close(open->file);
	open->file = NULL;
	open->id_count = 0;
	if (kept)
		(void)measure(store, kept);
}

/* Takes the file out of the history, to @new_path or for good. */
static int remove_file(struct history_store *store, const struct file_name *name,
		       const char *new_path)
{
	struct file_path path = path_of(store, name, "");

	if (same_name(name, &store->tiers[name->tier].name))
		close_file(store, name->tier);
	if ((new_path ? rename(path.text, new_path) : unlink(path.text)) && errno != ENOENT)
		return -errno;
	(void)unlink(path_of(store, name, "-wal").text);
	(void)unlink(path_of(store, name, "-shm").text);
	return 0;
}

/* Every result of history/file.h passes through here, so that a corrupt file is set aside. */
static int check(struct history_store *store, const struct file_name *name, int result)
{
	struct file_path aside;
	int err;

	if (result != HISTORY_CORRUPT)
		return result;
	aside = path_of(store, name, CORRUPT_SUFFIX);
	err = remove_file(store, name, aside.text);
	if (err)
		return err;
	store->config.set_aside(store->config.context, aside.text);
	return result;
}

static int open_file(struct history_store *store, enum tier tier, int64_t date)
{
	struct file_name name = history_file_for(tier, date);
	struct open_tier *open = &store->tiers[tier];
	int err;

	if (open->file && same_name(&name, &open->name))
		return 0;
	close_file(store, tier);
	open->name = name;
	err = history_file_open(path_of(store, &name, "").text, true, &open->file);
	for (int i = 0; i < MAX_PLACES && !err; i++) {
		const char *place = store->config.places[i];

		if (place && *place)
			err = history_file_add_place(open->file, place);
	}
	return check(store, &name, err);
}

static int remove_victims(struct history_store *store)
{
	int64_t now = time(NULL) * (int64_t)NSEC_PER_SEC;
	struct kept_file *file;

	while ((file = retention_victim(&store->config.retention, store->files, store->file_count,
					now))) {
		int err = remove_file(store, &file->name, NULL);

		if (err)
			return err;
		*file = store->files[--store->file_count];
	}
	return 0;
}

static int expire(struct history_store *store)
{
	for (size_t i = 0; i < store->file_count; i++) {
		struct kept_file *file = &store->files[i];
		const struct open_tier *open = &store->tiers[file->name.tier];

		file->is_needed = open->id_count && same_name(&file->name, &open->name);
	}
	return remove_victims(store);
}

static int put(struct history_store *store, enum tier tier, struct interval *interval,
	       const struct rowset *rows);

static int add_row(void *rows, const struct subject *subject, const struct measures *measures)
{
	return rowset_add(rows, subject, measures);
}

static int add_stall(void *rows, const struct stall_row *stall)
{
	return rowset_add_stall(rows, stall);
}

/* Ends the run of @tier, and stores its sum in the next. */
static int sum_run(struct history_store *store, enum tier tier)
{
	struct open_tier *open = &store->tiers[tier];
	struct rowset rows = EMPTY_ROWSET;
	int err = 0;

	if (open->is_behind)
		open->id_count = 0;
	if (!open->id_count)
		return 0;
	for (int kind = 0; kind < SUBJECT_STALL && !err; kind++)
		err = history_file_rows(open->file, open->ids, open->id_count, kind, add_row,
					&rows);
	for (size_t i = 0; i < open->id_count && !err; i++)
		err = history_file_stalls(open->file, open->ids[i], add_stall, &rows);
	open->id_count = 0;
	err = check(store, &open->name, err);
	if (!err)
		err = rowset_trim(&rows);
	if (!err)
		err = put(store, tier + 1, &open->run, &rows);
	rowset_done(&rows);
	if (err != -EBUSY)
		return err;
	/* A closed file has no write-ahead log, so any reader of it keeps us out. */
	close_file(store, tier + 1);
	open->is_behind = true;
	return 0;
}

/* Opens the file of @interval. A run that it does not continue is summed first. */
static int make_way(struct history_store *store, enum tier tier, const struct interval *interval)
{
	int err = interval_continues(&store->tiers[tier].run, interval) ? 0 : sum_run(store, tier);

	return err ?: open_file(store, tier, interval->date);
}

static int extend_run(struct history_store *store, enum tier tier, const struct interval *interval)
{
	struct open_tier *open = &store->tiers[tier];

	if (tier == TIER_HOURS)
		return 0;
	if (array_reserve(&open->ids, &open->id_capacity, open->id_count + 1))
		return -ENOMEM;
	if (!open->id_count)
		open->run = *interval;
	open->run.end = interval->end;
	open->ids[open->id_count++] = interval->id;
	return interval_end_date(interval) % tiers[tier + 1].ns ? 0 : sum_run(store, tier);
}

static int put(struct history_store *store, enum tier tier, struct interval *interval,
	       const struct rowset *rows)
{
	struct open_tier *open = &store->tiers[tier];
	int err = make_way(store, tier, interval);
	struct kept_file *kept;

	if (!err)
		err = check(store, &open->name, history_file_add(open->file, interval, rows));
	if (err)
		return err;
	kept = get_kept(store, &open->name);
	if (!kept)
		return -ENOMEM;
	kept->ns += interval->end - interval->start;
	err = measure(store, kept);
	return err ?: extend_run(store, tier, interval);
}

int history_store_add(struct history_store *store, const struct interval *interval,
		      const struct rowset *rows)
{
	struct interval stored = *interval;
	int err;

	if (coverage_has_any(&store->coverage, interval))
		return -EEXIST;
	err = put(store, TIER_SECONDS, &stored, rows);
	if (!err)
		err = coverage_add_interval(&store->coverage, interval);
	return err ?: expire(store);
}

int history_store_flush(struct history_store *store)
{
	int err = 0;

	for (int tier = 0; tier < TIER_HOURS && !err; tier++)
		err = sum_run(store, tier);
	return err ?: expire(store);
}

/* The coarser tiers are loaded first. Intervals of one tier never overlap. */
static int load_interval(void *context, const struct interval *interval)
{
	struct loader *loader = context;
	struct coverage *coverage = &loader->store->coverage;
	enum tier tier = loader->file->name.tier;

	if (history_file_for(tier, interval->date).date != loader->file->name.date)
		return HISTORY_CORRUPT;
	loader->file->ns += interval->end - interval->start;
	if (tier != TIER_HOURS && !coverage_has_any(coverage, interval)) {
		if (array_reserve(&loader->unsummed, &loader->capacity, loader->count + 1))
			return -ENOMEM;
		loader->unsummed[loader->count++] = (struct unsummed){ tier, *interval };
		loader->file->is_needed = true;
	}
	return coverage_add_interval(coverage, interval);
}

static int load_file(struct loader *loader, const struct file_name *name)
{
	struct history_store *store = loader->store;
	/* A writer that was killed has left its log. Closing the file as a writer takes that in. */
	bool has_log = !access(path_of(store, name, "-wal").text, F_OK);
	struct history_file *file = NULL;
	int err = 0;

	loader->file = get_kept(store, name);
	if (!loader->file)
		return -ENOMEM;
	if (!name->is_corrupt)
		err = history_file_open(path_of(store, name, "").text, has_log, &file);
	/* On a full disk it can still be read, and expiry may then make room. */
	if (err && has_log)
		err = history_file_open(path_of(store, name, "").text, false, &file);
	if (file)
		err = history_file_intervals(file, load_interval, loader);
	history_file_close(file);
	return err ? check(store, name, err) : measure(store, loader->file);
}

static int load(struct history_store *store)
{
	struct loader loader = { store };
	struct file_name *names = NULL;
	size_t count = 0;
	int err = history_list(store->config.directory, &names, &count);

	for (int tier = TIERS; tier--;) {
		for (size_t i = 0; i < count && !err; i++)
			err = names[i].tier == (enum tier)tier ? load_file(&loader, &names[i]) : 0;
	}
	if (!err && store->file_count)
		err = remove_victims(store);
	for (size_t i = 0; i < loader.count && !err; i++) {
		const struct unsummed *next = &loader.unsummed[i];

		err = make_way(store, next->tier, &next->interval);
		if (!err)
			err = extend_run(store, next->tier, &next->interval);
	}
	free(loader.unsummed);
	free(names);
	return err;
}

static int try_to_open(const struct store_config *config, struct history_store **ret)
{
	struct history_store *store = malloc(sizeof(*store));
	int err;

	if (!store)
		return -ENOMEM;
	*store = (struct history_store){ *config };
	store->directory = open(config->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (store->directory < 0 || flock(store->directory, LOCK_EX | LOCK_NB))
		err = errno == EWOULDBLOCK ? HISTORY_TAKEN : -errno;
	else
		err = load(store);
	if (err) {
		history_store_close(store);
		return err;
	}
	*ret = store;
	return 0;
}

int history_store_open(const struct store_config *config, struct history_store **ret)
{
	int err;

	/* Each such round has set a file aside. The bound is for a disk that spoils all. */
	for (int round = 0; round < MAX_CORRUPT_FILES; round++) {
		err = try_to_open(config, ret);
		if (err != HISTORY_CORRUPT)
			break;
	}
	return err;
}

void history_store_close(struct history_store *store)
{
	if (!store)
		return;
	for (int tier = 0; tier < TIERS; tier++) {
		close_file(store, tier);
		free(store->tiers[tier].ids);
	}
	if (store->directory >= 0)
		close(store->directory);
	coverage_done(&store->coverage);
	free(store->files);
	free(store);
}

bool history_store_is_behind(const struct history_store *store)
{
	return store->tiers[TIER_SECONDS].is_behind || store->tiers[TIER_MINUTES].is_behind;
}

const struct coverage *history_store_coverage(const struct history_store *store)
{
	return &store->coverage;
}

uint64_t history_store_bytes(const struct history_store *store)
{
	uint64_t bytes = 0;

	for (size_t i = 0; i < store->file_count; i++)
		bytes += store->files[i].bytes;
	return bytes;
}
