// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "api/spans.h"
#include "record/names.h"
#include "stats/losses.h"
#include "stats/totals.h"
#include "task/context.h"
#include "util/util.h"

static const enum grouping groupings[GROUPINGS] = {
	[PTWHO_BY_SPACE] = BY_SPACE,   [PTWHO_BY_PROCESS] = BY_PROCESS,
	[PTWHO_BY_THREAD] = BY_THREAD, [PTWHO_BY_VM] = BY_VM,
	[PTWHO_BY_VCPU] = BY_VCPU,     [PTWHO_BY_CPU] = BY_CPU,
	[PTWHO_BY_CGROUP] = BY_CGROUP,
};

struct span_feed {
	struct listener listener;
	struct record_sink sink;
	struct record_sink *next;
	struct analysis *analysis;
	const struct selection *selection;
	struct span_request request;

	struct totals *totals[GROUPINGS]; /* NULL where not wanted */
	struct losses losses;		  /* since the input began */
	struct losses sent;		  /* a copy of .losses from when totals were last sent */
	uint64_t period_start;		  /* 0 during the first period */
	uint64_t period_end;		  /* 0 until the recording's start is known */
};

struct public_row {
	struct ptwho_row row;
	struct ptwho_thread_context who;
};

const char *ptwho_gap_cause_name(unsigned int cause)
{
	return gap_cause_name(cause);
}

static uint32_t identity_flags(const struct identity *who)
{
	return (who->flags & IDENTITY_LAZY ? PTWHO_SPAN_LAZY : 0) |
	       (who->flags & IDENTITY_KERNEL ? PTWHO_SPAN_KERNEL : 0) |
	       (who->flags & IDENTITY_IDLE ? PTWHO_SPAN_IDLE : 0) |
	       (who->flags & IDENTITY_NESTED ? PTWHO_SPAN_NESTED : 0) |
	       (who->flags & IDENTITY_MIXED ? PTWHO_SPAN_MIXED : 0) |
	       (who->flags & IDENTITY_ESTIMATED ? PTWHO_SPAN_OWNER_ESTIMATED : 0);
}

static int send_span(struct listener *listener, const struct span *span)
{
	struct span_feed *feed = container_of(listener, struct span_feed, listener);
	const struct ptwho_host *host = analysis_host(feed->analysis);
	struct ptwho_thread_context who;
	struct ptwho_span out = {
		.who = &who,
		.start = span->start,
		.end = span->end,
		.user_time = span->user_time,
		.offset = span->offset,
		.bytes = span->bytes,
		.cpu = span->cpu,
		.flags = identity_flags(span->who) | (span->estimated ? PTWHO_SPAN_ESTIMATED : 0),
		.cause = span->who->cause,
		.cgroup = cgroups_path(analysis_cgroups(feed->analysis), span->who->cgroup),
		.vm_id = *span->who->vm_uuid ? span->who->vm_uuid : NULL,
	};

	if (host->flags & PTWHO_HOST_HAS_CLOCK)
		out.wall_time = (int64_t)(span->start + host->realtime_offset);
	else
		out.flags |= PTWHO_SPAN_TSC;
	context_of(span->who, &who);
	return feed->request.on_span(feed->request.user, &out);
}

static void publish_row(const struct span_feed *feed, const struct row *row, struct public_row *out)
{
	context_of(&row->who, &out->who);
	out->row = (struct ptwho_row){
		.who = &out->who,
		.cpu = row->cpu == NO_ID ? PTWHO_NO_CPU : (uint32_t)row->cpu,
		.flags = identity_flags(&row->who),
		.time = row->time,
		.user_time = row->user_time,
		.bytes = row->bytes,
		.switches = row->switches,
		.host_time = row->host_time,
		.guest_time = row->guest_time,
		.idle_time = row->idle_time,
		.unattributed = row->unattributed,
		.vmm_time = row->vmm_time,
		.selected = row->selected,
		.cgroup = cgroups_path(analysis_cgroups(feed->analysis), row->who.cgroup),
		.vm_id = *row->who.vm_uuid ? row->who.vm_uuid : NULL,
	};
}

/* totals_restart() keeps the last row of each CPU, which may get nothing in the next period. */
static bool is_left_over(const struct span_feed *feed, const struct row *row)
{
	return feed->period_start && !row->time && !row->bytes && !row->switches &&
	       !row->host_time && !row->vmm_time && !row->unattributed;
}

/* @out has all but the rows. */
static int send_rows(struct span_feed *feed, struct ptwho_totals out)
{
	size_t count = 0;
	struct row **rows = totals_sorted(feed->totals[out.by], &count);
	struct public_row *copies = calloc(count + 1, sizeof(*copies));
	const struct ptwho_row **pointers = calloc(count + 1, sizeof(*pointers));
	int err = -ENOMEM;

	if (rows && copies && pointers) {
		for (size_t i = 0; i < count; i++) {
			if (is_left_over(feed, rows[i]))
				continue;
			publish_row(feed, rows[i], &copies[i]);
			pointers[out.row_count++] = &copies[i].row;
		}
		out.rows = pointers;
		err = feed->request.on_totals(feed->request.user, &out);
	}
	free(pointers);
	free(copies);
	free(rows);
	return err;
}

/* Sends each grouping's totals since the last call. The analysis must be cut or finished. */
static int send_totals(struct span_feed *feed)
{
	const struct losses *now = &feed->losses, *sent = &feed->sent;
	const struct ptwho_host *host = analysis_host(feed->analysis);
	struct ptwho_loss losses[PTWHO_GAP_CAUSES];
	struct ptwho_totals out = {
		.host = host,
		.flags = host->flags & PTWHO_HOST_HAS_CLOCK ? 0 : PTWHO_SPAN_TSC,
		.start = max_u64(now->start, feed->period_start),
		.end = now->end,
		.total = now->total - sent->total,
		.estimated = now->estimated - sent->estimated,
		.unattributed = now->unattributed - sent->unattributed,
		.losses = losses,
		.loss_count = ARRAY_SIZE(losses),
	};
	int err = 0;

	if (feed->request.period && !out.total)
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(losses); i++) {
		losses[i].time = now->by_cause[i].time - sent->by_cause[i].time;
		losses[i].bytes = now->by_cause[i].bytes - sent->by_cause[i].bytes;
		losses[i].count = now->by_cause[i].count - sent->by_cause[i].count;
	}
	for (out.by = 0; out.by < GROUPINGS && !err; out.by++) {
		if (!feed->totals[out.by])
			continue;
		err = send_rows(feed, out);
		totals_restart(feed->totals[out.by]);
	}
	feed->sent = *now;
	analysis_forget_cgroups(feed->analysis);
	return err;
}

/* The first multiple of the period after @time, counted from the recording's start. */
static uint64_t next_period_end(const struct span_feed *feed, uint64_t time)
{
	uint64_t period = feed->request.period;
	uint64_t left = period - (time - feed->selection->origin) % period;

	return time + min_u64(left, UINT64_MAX - time);
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct span_feed *feed = container_of(sink, struct span_feed, sink);
	int err = record_put(feed->next, record, payload);
	uint64_t now;

	if (err || !feed->selection->resolved)
		return err;
	if (!feed->period_end)
		feed->period_end = next_period_end(feed, feed->selection->origin);
	now = analysis_due(feed->analysis);
	if (now < feed->period_end)
		return 0;

	err = analysis_cut(feed->analysis);
	if (err)
		return err;
	err = send_totals(feed);
	feed->period_start = now;
	feed->period_end = next_period_end(feed, now);
	return err;
}

struct record_sink *span_feed_sink(struct span_feed *feed, struct record_sink *next)
{
	if (!feed->request.groupings || !feed->request.period)
		return next;
	feed->sink = (struct record_sink){ put, next->ahead };
	feed->next = next;
	return &feed->sink;
}

int span_feed_finish(struct span_feed *feed)
{
	return feed->request.groupings ? send_totals(feed) : 0;
}

static void listen_to(struct span_feed *feed, struct listener *listener, enum listener_hears hears)
{
	listener->hears = hears;
	analysis_listen(feed->analysis, listener);
}

struct span_feed *span_feed_new(struct analysis *analysis, const struct selection *selection,
				const struct span_request *request)
{
	struct span_feed *feed = calloc(1, sizeof(*feed));

	if (!feed)
		return NULL;
	feed->listener.span = send_span;
	feed->analysis = analysis;
	feed->selection = selection;
	feed->request = *request;
	losses_init(&feed->losses);
	for (unsigned int by = 0; by < GROUPINGS; by++) {
		if (!(request->groupings & 1u << by))
			continue;
		feed->totals[by] = malloc(sizeof(struct totals));
		if (!feed->totals[by]) {
			span_feed_free(feed);
			return NULL;
		}
		totals_init(feed->totals[by], groupings[by]);
	}

	/* A listener cannot be removed, so none is added until nothing can fail. */
	if (request->on_span)
		listen_to(feed, &feed->listener, HEARS_SELECTED);
	if (request->groupings)
		listen_to(feed, &feed->losses.listener, HEARS_SELECTED_TIME);
	for (unsigned int by = 0; by < GROUPINGS; by++) {
		if (feed->totals[by])
			listen_to(feed, &feed->totals[by]->listener, HEARS_SELECTED_TIME);
	}
	return feed;
}

void span_feed_free(struct span_feed *feed)
{
	if (!feed)
		return;
	for (unsigned int by = 0; by < GROUPINGS; by++) {
		if (feed->totals[by])
			totals_done(feed->totals[by]);
		free(feed->totals[by]);
	}
	free(feed);
}
