// SPDX-License-Identifier: MIT
/* Where top's views come from: the service, a trace of its own, or a file. */
#include <errno.h>

#include "cli/common/control.h"
#include "cli/common/host_limits.h"
#include "cli/top/top.h"
#include "record/names.h"
#include "service/client.h"
#include "util/host.h"
#include "util/util.h"

/* A signal that comes just before a wait is seen after this long. */
#define LONGEST_WAIT_MS 250

static bool is_over(const struct top *top)
{
	return top->display->finished || control_wants_stop() ||
	       (top->count && top->shown >= top->count);
}

static void warn_once(struct top *top, const struct view *view)
{
	const char *of_cgroups = top->needs_cgroups ? why_no_cgroups(&view->host) : NULL;
	const char *of_quotas = view->hold_count ? why_no_quotas(&view->host) : NULL;

	if (top->has_warned || !view->sums.total)
		return;
	top->has_warned = of_cgroups || of_quotas;
	if (of_cgroups)
		cli_warning("%s", of_cgroups);
	if (of_quotas)
		cli_warning("%s", of_quotas);
}

/* Consumes @view. While the display is paused, views are still taken, but dropped. */
static void show(struct top *top, struct view *view, bool is_last)
{
	if (!top->display->paused) {
		warn_once(top, view);
		if (view_select(view, top->selection))
			cli_need(NULL);
		top->display->show(top->display, view, is_last);
		top->shown++;
	}
	view_done(view);
}

static void wait_until(struct top *top, uint64_t deadline)
{
	uint64_t now;

	while (!top->display->finished && !control_wants_stop() && (now = host_now()) < deadline)
		top->display->wait(
			top->display, -1,
			(int)min_u64((deadline - now) / NSEC_PER_MSEC + 1, LONGEST_WAIT_MS));
}

/* Keeps a steady interval, but after a delay starts from now and does not catch up. */
static uint64_t next_deadline(const struct top *top, uint64_t last)
{
	uint64_t now = host_now();

	return (now < last + top->interval / 2 ? last : now) + top->interval;
}

/* Leaves the last view on the screen for one interval before top exits. */
static void linger(struct top *top)
{
	if (top->display->is_watched)
		wait_until(top, host_now() + top->interval);
}

int top_explain_service(const char *path, int err)
{
	switch (err) {
	case -EACCES:
		cli_error("%s: permission denied; the collector answers only root, so use sudo",
			  path);
		return EXIT_NO_PERMISSION;
	case -ENOENT:
	case -ECONNREFUSED:
		return cli_error("no collector listens at %s; start one, or use --trace", path);
	case -ECONNRESET:
		return cli_error("the collector at %s has stopped; see 'systemctl status ptwho'",
				 path);
	case -ETIMEDOUT:
		return cli_error("the collector at %s does not answer; see 'journalctl -u ptwho'",
				 path);
	case -EPROTO:
		return cli_error("the collector at %s is of another version; restart it", path);
	case -EUSERS:
		cli_error("the collector at %s has too many clients; close another top", path);
		return EXIT_BUSY;
	default:
		return cli_error("%s: %s", path, strerror(-err));
	}
}

int top_feed_service(struct top *top, int socket, const char *path)
{
	uint64_t deadline = 0;
	struct view view = {};
	int err = client_view(socket, &view, &top->display->reach);

	view_done(&view);
	while (!err && !is_over(top)) {
		deadline = next_deadline(top, deadline);
		wait_until(top, deadline);
		if (!is_over(top) && !(err = client_view(socket, &view, &top->display->reach)))
			show(top, &view, false);
	}
	if (err)
		return top_explain_service(path, err);
	linger(top);
	return EXIT_SUCCESS;
}

struct watch {
	struct analysis *analysis;
	struct viewer *viewer;
};

static struct watch watch_new(bool is_live)
{
	struct watch watch;

	if (analysis_new(&watch.analysis) ||
	    (is_live ? analysis_follow_live(watch.analysis) :
		       analysis_use_threads(watch.analysis, 0)) ||
	    viewer_new(watch.analysis, &watch.viewer))
		exit(cli_error("out of memory"));
	return watch;
}

static void watch_done(struct watch *watch)
{
	analysis_free(watch->analysis);
	viewer_free(watch->viewer);
}

static int check_over(void *top)
{
	return is_over(top) ? FOLLOW_STOP : 0;
}

static void wait_for_keys(void *context, int fd, int ms)
{
	struct top *top = context;

	top->display->wait(top->display, fd, ms);
}

static int drain_until(struct top *top, struct live *live, struct record_sink *sink,
		       uint64_t deadline)
{
	struct follower follower = { check_over, top, deadline, wait_for_keys };
	int end = live_follow(live, sink, &follower);

	if (end == FOLLOW_HUNG_UP)
		return -ESHUTDOWN;
	return end < 0 ? end : live_flush(live, sink);
}

int top_feed_live(struct top *top, struct live *live)
{
	struct watch watch = watch_new(true);
	uint64_t deadline = 0;
	int err = 0;

	while (!err && !is_over(top)) {
		struct view view;

		deadline = next_deadline(top, deadline);
		err = drain_until(top, live, analysis_sink(watch.analysis), deadline);
		if (!err && !is_over(top) && !(err = viewer_take(watch.viewer, &view)))
			show(top, &view, false);
	}
	watch_done(&watch);
	if (err == -ESHUTDOWN)
		return cli_error("the module has stopped the trace, as it does before a reboot");
	if (err)
		return cli_error("cannot follow the trace: %s; run 'ptwho check'", strerror(-err));
	linger(top);
	return EXIT_SUCCESS;
}

struct player {
	struct analysis_alarm alarm; /* at this interval's end, on the file's clock */
	struct top *top;
	struct watch watch;
	struct input *input;
	uint64_t length;   /* of an interval on that clock, or 0 if it has no known rate */
	uint64_t deadline; /* when the next may be shown, on our clock */
	struct view held;  /* until it is known whether it is the last */
	bool has_enough;
};

static void play_held(struct player *player, bool is_last)
{
	struct top *top = player->top;
	const struct view_sums *sums = &player->held.sums;

	if (!sums->total || is_over(top))
		return;
	for (unsigned int cause = 0; cause < PTWHO_GAP_CAUSES; cause++)
		player->input->lossy |= sums->lost[cause] && gap_cause_advice(cause);
	if (top->display->is_watched) {
		wait_until(top, player->deadline);
		while (top->display->paused && !is_over(top))
			top->display->wait(top->display, -1, LONGEST_WAIT_MS);
		player->deadline = next_deadline(top, player->deadline);
	}
	if (!is_over(top))
		show(top, &player->held, is_last);
}

/* Returns 1 for an interval with trace in it, 0 for one without, or a negative errno. */
static int end_interval(struct player *player)
{
	const struct selection *selection = &player->input->selection;
	struct view view;
	int err = viewer_take(player->watch.viewer, &view);

	if (err)
		return err;
	if (!view.sums.total || view.sums.end <= selection->start) {
		view_done(&view);
		return 0;
	}
	play_held(player, false);
	view_done(&player->held);
	player->held = view;
	return 1;
}

static uint64_t first_time(const struct player *player)
{
	const struct selection *selection = &player->input->selection;

	return min_u64(max_u64(selection->start, selection->origin), selection->end);
}

static int end_and_go_on(struct analysis_alarm *alarm, uint64_t next)
{
	struct player *player = container_of(alarm, struct player, alarm);
	uint64_t end = player->input->selection.end, left = end - alarm->time;
	uint64_t step = player->length;
	int result = end_interval(player);

	if (result < 0)
		return result;
	player->has_enough = !left || is_over(player->top);
	if (player->has_enough)
		return SINK_HAS_ENOUGH;
	/* Skip the empty intervals, since days may lie between two recordings. */
	if (!result && next != UINT64_MAX && next > alarm->time && alarm->time > first_time(player))
		step *= max_u64((next - alarm->time) / step, 1);
	alarm->time += min_u64(step, left);
	return 0;
}

/* The first alarm fires before any span is counted, once the clock and the start time are known. */
static int begin_playing(struct analysis_alarm *alarm, uint64_t next)
{
	struct player *player = container_of(alarm, struct player, alarm);
	const struct selection *selection = &player->input->selection;
	const struct ptwho_host *host = analysis_host(player->watch.analysis);

	player->length = player->top->interval;
	if (!(host->flags & PTWHO_HOST_HAS_CLOCK))
		player->length = (__uint128_t)player->length * host->tsc_khz / NSEC_PER_MSEC;
	player->has_enough = !player->length || !selection->resolved;
	if (player->has_enough)
		return SINK_HAS_ENOUGH;
	alarm->time = first_time(player);
	alarm->ring = end_and_go_on;
	return 0;
}

static int play_rest(struct player *player)
{
	const char *name = input_name(player->input);
	struct top *top = player->top;
	int err = 0;

	if (!player->has_enough)
		err = analysis_finish(player->watch.analysis) ?:
								viewer_finish(player->watch.viewer);
	if (!err && !player->has_enough)
		err = end_interval(player);
	if (err < 0 && err != SINK_HAS_ENOUGH)
		return input_explain(player->input, name, err);
	if (player->has_enough && !player->length)
		return cli_error("%s does not say how fast its TSC ran; give --tsc-khz", name);
	play_held(player, true);
	if (!top->shown && !is_over(top))
		return cli_error("%s holds no timed trace to show; 'ptwho info' tells what it has",
				 name);

	if (top->count)
		linger(top);
	else if (top->display->is_watched)
		wait_until(top, UINT64_MAX);
	return input_status(player->input);
}

int top_feed_file(struct top *top, struct input *input)
{
	struct player player = { { .ring = begin_playing }, top, watch_new(false), input };
	int status;

	analysis_select(player.watch.analysis, &input->selection);
	analysis_set_alarm(player.watch.analysis, &player.alarm);
	status = input_run(input, analysis_sink(player.watch.analysis)) ?: play_rest(&player);
	view_done(&player.held);
	watch_done(&player.watch);
	return status;
}
