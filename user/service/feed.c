// SPDX-License-Identifier: MIT
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "service/feed.h"
#include "util/host.h"
#include "util/util.h"

/* A paced replay shortens any stretch in which nothing was recorded to this. */
#define LONGEST_PAUSE_NS NSEC_PER_SEC

struct pacer {
	struct record_sink sink;
	struct feed *feed;
	uint64_t recorded; /* the latest clock record's time */
	uint64_t due;	   /* when that was to be played */
	bool in_part;
};

static int after_drain(void *context)
{
	struct feed *feed = context;
	int err = collector_publish(feed->collector);

	if (!err && collector_wants_cut(feed->collector, live_dump_share(feed->live)))
		err = live_cut(feed->live, collector_sink(feed->collector));
	feed->rounds++;
	return !err && feed->stopping ? FOLLOW_STOP : err;
}

static int drain_host(struct feed *feed)
{
	struct record_sink *sink = collector_sink(feed->collector);
	struct follower follower = { after_drain, feed, .refused = feed->refused };
	int end = live_follow(feed->live, sink, &follower);

	return end < 0 ? end : live_finish(feed->live, sink);
}

static int keep_pace(struct pacer *pacer, uint64_t time)
{
	struct feed *feed = pacer->feed;
	uint64_t now = host_now();
	int err;

	if (time <= pacer->recorded)
		return 0;
	if (pacer->recorded)
		pacer->due += min_u64((time - pacer->recorded) / feed->speed, LONGEST_PAUSE_NS);
	pacer->recorded = time;
	if (pacer->due < now + LIVE_PERIOD_MS * NSEC_PER_MSEC)
		return 0;
	err = collector_publish(feed->collector);
	usleep((pacer->due - now) / NSEC_PER_USEC);
	return err;
}

static int put_in_time(struct record_sink *sink, const struct ptwho_record *record,
		       const void *payload)
{
	struct pacer *pacer = container_of(sink, struct pacer, sink);
	struct feed *feed = pacer->feed;
	int err = record_put(collector_sink(feed->collector), record, payload);

	pacer->in_part = record->type != PTWHO_RECORD_END;
	if (record->type == PTWHO_RECORD_HOST)
		pacer->recorded = min_u64(pacer->recorded, record->time + LONGEST_PAUSE_NS);
	if (err || record->type != PTWHO_RECORD_CLOCK)
		return err;
	feed->rounds++;
	if (feed->stopping)
		return SINK_HAS_ENOUGH;
	return feed->speed ? keep_pace(pacer, record->time) : 0;
}

/* Reads without record/splice.h, which would remove the dumps that let each part stand alone. */
static int replay_capture(struct pacer *pacer, const struct member *member)
{
	struct ptwho_record end = { .type = PTWHO_RECORD_END, .cpu = PTWHO_NO_CPU };
	struct capture_state state = {};
	struct feed *feed = pacer->feed;
	int fd = member_open(member), err;

	/* A running collector deletes its oldest files. */
	if (fd < 0)
		return fd == -ENOENT && member->listed ? 0 : fd;
	err = capture_read_range(fd, member->extent.begin, member->extent.end, &pacer->sink,
				 &state);
	close(fd);
	state.ended |= err == SINK_HAS_ENOUGH || member_is_growing(member);
	capture_state_add(&feed->replayed, &state);
	if (err && err != SINK_HAS_ENOUGH)
		return err;
	return pacer->in_part ? record_put(&pacer->sink, &end, NULL) : 0;
}

static bool has_backlog(struct collector *collector)
{
	struct health health = collector_health(collector);

	for (int i = 0; i < STAGES; i++) {
		if (health.stages[i].backlog && !health.stages[i].error)
			return true;
	}
	return false;
}

static int replay(struct feed *feed)
{
	struct pacer pacer = { { put_in_time }, feed, .due = host_now() };
	int err = 0;

	feed->replayed.ended = true;
	for (size_t i = 0; i < feed->captures.count && !err && !feed->stopping; i++)
		err = replay_capture(&pacer, &feed->captures.at[i]);
	/* A stop has a deadline, and the stages may have more than that to do. */
	err = err ?: collector_publish(feed->collector);
	while (!err && !feed->speed && !feed->stopping && has_backlog(feed->collector))
		usleep(LIVE_PERIOD_MS * 1000);
	return err;
}

static void *run(void *argument)
{
	struct feed *feed = argument;

	pthread_setname_np(pthread_self(), "ptwho-drain");
	feed->error = feed->live ? drain_host(feed) : replay(feed);
	eventfd_write(feed->ended_fd, 1);
	return NULL;
}

int feed_start(struct feed *feed)
{
	int err;

	feed->stopping = false;
	feed->ended_fd = eventfd(0, EFD_CLOEXEC);
	if (feed->ended_fd < 0)
		return -errno;
	err = pthread_create(&feed->thread, NULL, run, feed);
	if (err) {
		close(feed->ended_fd);
		feed->ended_fd = -1;
	}
	return -err;
}

int feed_stop(struct feed *feed)
{
	feed->stopping = true;
	pthread_join(feed->thread, NULL);
	close(feed->ended_fd);
	feed->ended_fd = -1;
	return feed->error;
}
