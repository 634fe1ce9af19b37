// SPDX-License-Identifier: MIT
#include "service/history_cutter.h"

#include <errno.h>
#include <stdlib.h>

#include "util/array.h"
#include "util/date.h"
#include "util/util.h"

/* NTP slews both clocks alike, so their offset changes only by a step. Tiny ones are let pass. */
#define MIN_STEP_NS ((int64_t)NSEC_PER_MSEC)

/* A traced CPU ticks all the time. A longer silence is a damaged file, whose times mean nothing. */
#define MAX_SILENCE_NS (3600 * SECOND)

#define KEPT_FLAGS (PTWHO_HOST_EXITS | PTWHO_HOST_CGROUPS | PTWHO_HOST_QUOTAS)

static int add_era(struct history_cutter *cutter, const struct era *era)
{
	/* While it is off, nothing is dated, and only the latest is needed. */
	if (!cutter->is_on)
		cutter->era_count = 0;
	if (array_reserve(&cutter->eras, &cutter->era_capacity, cutter->era_count + 1))
		return -ENOMEM;
	cutter->eras[cutter->era_count++] = *era;
	if (cutter->is_on && (uint64_t)era->since < cutter->alarm.time)
		cutter->alarm.time = max_u64(era->since, analysis_now(cutter->analysis));
	return 0;
}

/* Sums of two such times and offsets cannot overflow. Only a damaged file has others. */
static bool is_plausible(int64_t time, int64_t offset, int64_t shift)
{
	const int64_t years_30 = 30ll * 365 * 86400 * SECOND;

	return time >= 0 && time < MAX_DATE && offset > -MAX_DATE && offset < MAX_DATE - time &&
	       shift >= -years_30 && shift <= time;
}

static bool is_step(const struct era *era, int64_t offset)
{
	return offset >= era->date_offset + MIN_STEP_NS || offset <= era->date_offset - MIN_STEP_NS;
}

static int hear_clock(struct history_cutter *cutter, int64_t time, int64_t offset)
{
	const struct ptwho_host *host = &cutter->splice->host;
	int64_t shift = (int64_t)cutter->splice->shift;
	const struct era *last;
	struct era era;

	/* One CPU's record may come after a later one of another. */
	if (time < cutter->newest || !is_plausible(time, offset, shift))
		return 0;
	cutter->newest = time;
	if (!cutter->has_new_host && cutter->era_count &&
	    !is_step(&cutter->eras[cutter->era_count - 1], offset))
		return 0;
	cutter->has_new_host = false;

	era = (struct era){ time, boot_of(host->name, host->boot_id), offset, shift,
			    host->flags & KEPT_FLAGS };
	if (!cutter->era_count)
		return add_era(cutter, &era);
	last = &cutter->eras[cutter->era_count - 1];
	if (memcmp(&last->boot, &era.boot, sizeof(era.boot)) != 0)
		return add_era(cutter, &era);
	if (is_step(last, offset) && cutter->is_on)
		cutter->notify(&(struct notice){ NOTICE_CLOCK_STEPPED,
						 .from = time + last->date_offset,
						 .to = time + offset });
	return is_step(last, offset) || era.flags != last->flags ? add_era(cutter, &era) : 0;
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct history_cutter *cutter = container_of(sink, struct history_cutter, sink);
	int err = 0;

	if (record->type == PTWHO_RECORD_HOST)
		cutter->has_new_host = true;
	else if (record->type == PTWHO_RECORD_CLOCK)
		err = hear_clock(cutter, (int64_t)record->time, cutter->splice->wall_offset);
	return err ?: record_put(analysis_sink(cutter->analysis), record, payload);
}

int history_cutter_add(struct history_cutter *cutter, const struct view *view)
{
	const struct era *era = cutter->eras;

	if (!cutter->is_on || cutter->is_skipping || !cutter->era_count)
		return 0;
	if (view_recorded_time(view))
		cutter->end = (int64_t)view->sums.end;
	return history_rows_add(
		&cutter->rows, view,
		&(struct view_origin){ era->boot.host, era->date_offset, era->shift },
		cutter->namesakes);
}

static void end_interval(struct history_cutter *cutter, int64_t time)
{
	const struct era *era = cutter->eras;
	int64_t end = cutter->end < time ? cutter->end : time;

	if (cutter->era_count && end > cutter->start) {
		struct interval interval = { era->boot, cutter->start - era->shift,
					     end - era->shift, cutter->start + era->date_offset,
					     era->flags };

		if (interval_is_sound(&interval))
			history_writer_offer(cutter->writer, &interval, &cutter->rows);
	}
	rowset_done(&cutter->rows);
	cutter->start = cutter->end = time;
}

/* The next second, or else the next era, or an edge of what the history holds already. */
static int64_t next_cut(struct history_cutter *cutter, int64_t time)
{
	const struct stretch *held;
	const struct era *era;
	int64_t cut;

	while (cutter->era_count > 1 && cutter->eras[1].since <= time)
		memmove(cutter->eras, cutter->eras + 1,
			--cutter->era_count * sizeof(*cutter->eras));
	if (!cutter->era_count)
		return time + SECOND;
	era = cutter->eras;
	cut = round_date_down(time + era->date_offset, SECOND) + SECOND - era->date_offset;
	if (cutter->era_count > 1 && era[1].since < cut)
		cut = era[1].since;

	held = coverage_find(history_writer_found(cutter->writer), &era->boot, time - era->shift);
	if (held) {
		int64_t edge =
			era->shift + (held->start + era->shift > time ? held->start : held->end);

		cut = edge < cut ? edge : cut;
	}
	return cut;
}

static int ring(struct analysis_alarm *alarm, uint64_t next)
{
	struct history_cutter *cutter = container_of(alarm, struct history_cutter, alarm);
	uint64_t time = alarm->time, resumes = analysis_untraced_until(cutter->analysis);
	int err = cutter->take_view(cutter);

	if (err)
		return err;
	end_interval(cutter, (int64_t)time);
	cutter->is_skipping = next != UINT64_MAX && next > time + MAX_SILENCE_NS && !resumes;
	/* Days may lie between two recordings, and the next interval begins with the later one. */
	if (resumes == UINT64_MAX)
		resumes = next;
	if (resumes != UINT64_MAX)
		time = max_u64(time, resumes);

	if ((cutter->is_skipping ? next : time) >= MAX_DATE) {
		alarm->time = UINT64_MAX;
	} else if (cutter->is_skipping) {
		alarm->time = next - 1;
	} else {
		cutter->start = cutter->end = (int64_t)time;
		alarm->time = next_cut(cutter, cutter->start);
	}
	return 0;
}

void history_cutter_turn(struct history_cutter *cutter, bool on)
{
	if (on == cutter->is_on)
		return;
	history_cutter_finish(cutter);
	cutter->is_on = on;
	/* The first view may have begun long ago, so it is skipped. */
	cutter->is_skipping = true;
	cutter->alarm.time = on ? analysis_now(cutter->analysis) : UINT64_MAX;
}

void history_cutter_finish(struct history_cutter *cutter)
{
	end_interval(cutter, cutter->end);
}

void history_cutter_init(struct history_cutter *cutter)
{
	cutter->sink = (struct record_sink){ put, .ahead = analysis_sink(cutter->analysis)->ahead };
	cutter->alarm = (struct analysis_alarm){ UINT64_MAX, ring };
	cutter->rows = EMPTY_ROWSET;
	analysis_set_alarm(cutter->analysis, &cutter->alarm);
}

void history_cutter_done(struct history_cutter *cutter)
{
	rowset_done(&cutter->rows);
	free(cutter->eras);
}
