// SPDX-License-Identifier: MIT
/* A history's directory as a source of answers. It takes no lock, and never holds up the writer. */
#include <stdlib.h>
#include <string.h>

#include "history/directory.h"
#include "history/file.h"
#include "history/plan.h"
#include "util/util.h"

struct listed_file {
	struct file_name name;
	bool is_skipped;
};

struct local {
	struct history_source source;
	const char *directory;
	void (*skipped)(const char *path, int error);
	struct listed_file *files;
	size_t file_count;

	/* The intervals of the hours that the range touches: by tier, finest first, and by file. */
	struct plan plan;
	struct history_range range;
};

/* What the visitors of one file need. */
struct visit {
	struct local *local;
	struct listed_file *file;
	int64_t from, to;
	struct history_reader *reader;
	enum subject_kind kind;
	const struct candidate *first, *after; /* those of the file */
	const struct interval *interval;       /* the latest of those that are being read */
	int result;			       /* an error that is not the file's */
};

static int note(struct visit *visit, int result)
{
	visit->result = result;
	return result;
}

static int visit_file(struct visit *visit,
		      int (*work)(struct history_file *file, struct visit *visit))
{
	struct file_path path = history_path(visit->local->directory, &visit->file->name);
	struct history_file *file = NULL;
	int err = history_file_open(path.text, false, &file);

	if (!err)
		err = work(file, visit);
	history_file_close(file);
	if (!err || visit->result || err == -ENOMEM)
		return err;
	visit->file->is_skipped = true;
	/* A file that has expired since it was listed is no fault. */
	if (err != -ENOENT)
		visit->local->skipped(path.text, err);
	return -EAGAIN;
}

static int widen_extent(void *context, const struct interval *interval)
{
	struct visit *visit = context;

	if (interval->date < visit->from)
		visit->from = interval->date;
	if (interval_end_date(interval) > visit->to)
		visit->to = interval_end_date(interval);
	return 0;
}

static int find_extent(struct history_file *file, struct visit *visit)
{
	return history_file_intervals(file, widen_extent, visit);
}

static int64_t end_of_period(const struct file_name *name)
{
	return name->date + tiers[name->tier].file_ns;
}

static int extent(struct history_source *source, int64_t *ret_from, int64_t *ret_to)
{
	struct local *local = container_of(source, struct local, source);
	struct visit visit = { local, .from = INT64_MAX };
	int err = 0;

	/* The hours come first, and then most files are known to lie within what has been found. */
	for (size_t i = local->file_count; i-- && !err;) {
		visit.file = &local->files[i];
		if (!visit.file->is_skipped && (visit.file->name.date < visit.from ||
						end_of_period(&visit.file->name) > visit.to))
			err = visit_file(&visit, find_extent);
	}
	*ret_from = visit.from;
	*ret_to = visit.to;
	return !err && !visit.to ? -ENODATA : err;
}

static int add_candidate(void *context, const struct interval *interval)
{
	struct visit *visit = context;

	if (!interval_overlaps(interval, visit->from, visit->to))
		return 0;
	return plan_add(&visit->local->plan, visit->file->name.tier, interval, visit->file);
}

static int find_candidates(struct history_file *file, struct visit *visit)
{
	return history_file_intervals(file, add_candidate, visit);
}

/*
 * The finest tier is read first. An interval that the writer sums meanwhile is then seen in both
 * tiers or in the coarser, but never in neither.
 */
static int load_candidates(struct local *local, const struct history_range *range)
{
	struct visit visit = { local, .from = round_date_down(range->from, tiers[TIER_HOURS].ns),
			       .to = round_date_up(range->to, tiers[TIER_HOURS].ns) };
	int err = 0;

	local->plan.count = 0;
	for (size_t i = 0; i < local->file_count && !err; i++) {
		visit.file = &local->files[i];
		if (!visit.file->is_skipped && visit.file->name.date < visit.to &&
		    end_of_period(&visit.file->name) > visit.from)
			err = visit_file(&visit, find_candidates);
	}
	return err;
}

static int plan(struct history_source *source, struct history_range *range)
{
	struct local *local = container_of(source, struct local, source);
	int err = load_candidates(local, range) ?: plan_choose(&local->plan, range);

	local->range = *range;
	return err;
}

static int give_row(void *context, const struct subject *subject, const struct measures *measures)
{
	struct visit *visit = context;

	return note(visit,
		    visit->reader->row(visit->reader, subject, visit->interval->date, measures));
}

static int give_stall(void *context, const struct stall_row *stall)
{
	struct visit *visit = context;

	return note(visit, visit->reader->stall(visit->reader, stall, visit->interval->boot.id));
}

static int give_place(void *context, const char *path)
{
	struct visit *visit = context;

	return note(visit, visit->reader->place(visit->reader, path));
}

static int read_stalls(struct history_file *file, struct visit *visit)
{
	int err = visit->reader->place ? history_file_places(file, give_place, visit) : 0;

	for (const struct candidate *next = visit->first; next < visit->after && !err; next++) {
		visit->interval = &next->interval;
		if (next->is_chosen)
			err = history_file_stalls(file, next->interval.id, give_stall, visit);
	}
	return err;
}

/* Sums as many intervals at once as follow each other within one step. */
static int read_rows(struct history_file *file, struct visit *visit)
{
	const struct history_range *range = &visit->local->range;
	int64_t *ids = calloc(visit->after - visit->first, sizeof(*ids));
	size_t count = 0;
	int err = ids ? 0 : -ENOMEM;

	for (const struct candidate *at = visit->first; at < visit->after && !err; at++) {
		const struct candidate *next = at + 1;

		if (!at->is_chosen)
			continue;
		ids[count++] = at->interval.id;
		if (next < visit->after && next->is_chosen &&
		    interval_continues(&at->interval, &next->interval) &&
		    range_step_of(range, next->interval.date) ==
			    range_step_of(range, at->interval.date))
			continue;
		visit->interval = &at->interval;
		err = history_file_rows(file, ids, count, visit->kind, give_row, visit);
		count = 0;
	}
	free(ids);
	return err;
}

static int read_kind(struct history_source *source, enum subject_kind kind,
		     struct history_reader *reader)
{
	struct local *local = container_of(source, struct local, source);
	const struct candidate *end = local->plan.candidates + local->plan.count;
	struct visit visit = { local, .reader = reader, .kind = kind,
			       .after = local->plan.candidates };
	int err = 0;

	while (visit.after < end && !err) {
		bool has_chosen = false;

		visit.first = visit.after;
		visit.file = visit.first->file;
		for (; visit.after < end && visit.after->file == visit.file; visit.after++)
			has_chosen |= visit.after->is_chosen;
		if (has_chosen)
			err = visit_file(&visit, kind == SUBJECT_STALL ? read_stalls : read_rows);
	}
	return err;
}

static void close_local(struct history_source *source)
{
	struct local *local = container_of(source, struct local, source);

	free(local->plan.candidates);
	free(local->files);
	free(local);
}

int history_open_directory(const char *directory, void (*skipped)(const char *path, int error),
			   struct history_source **ret)
{
	struct file_name *names;
	struct listed_file *files;
	struct local *local;
	size_t count;
	int err = history_list(directory, &names, &count);

	if (err)
		return err;
	local = calloc(1, sizeof(*local));
	files = calloc(count + 1, sizeof(*files));
	for (size_t i = 0; files && i < count; i++)
		files[i] = (struct listed_file){ names[i], names[i].is_corrupt };
	free(names);
	if (!local || !files) {
		free(local);
		free(files);
		return -ENOMEM;
	}
	*local = (struct local){
		{ extent, plan, read_kind, close_local }, directory, skipped, files, count
	};
	*ret = &local->source;
	return 0;
}
