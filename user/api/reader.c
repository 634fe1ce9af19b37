// SPDX-License-Identifier: MIT
/* The public reader: a source, an analysis, and the listeners that its user has asked for. */
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/spans.h"
#include "event/flow_events.h"
#include "input/series.h"
#include "live/live.h"
#include "task/lifecycle.h"
#include "util/sized.h"
#include "util/util.h"

#define KNOWN_FLAGS (2 * PTWHO_READ_PTWRITE - 1)
#define MAX_THREADS 1024

/* In place of a descriptor. */
#define LIVE_FD	 (-1)
#define PATHS_FD (-2)

/*
 * Stops the analysis when a callback returns anything but 0. The reader's .result has that value.
 */
#define CALLBACK_FAILED (-EOWNERDEAD)

struct ptwho_reader {
	struct record_sink sink;
	int fd;
	char **paths;
	size_t path_count;
	char *providers, *vm, *comm, *cgroup;
	unsigned int threads;
	struct selection selection;
	struct event_filter filter;

	struct analysis *analysis;
	struct event_stream *events;
	struct lifecycle *tasks;
	struct span_feed *spans;
	struct record_sink *next;

	/* For stacks and samples from a file. */
	uint64_t sample_period;
	struct flow *flow;
	struct flow_events *flow_events;

	ptwho_event_callback *callback;
	void *user;
	struct ptwho_task_hooks hooks;
	ptwho_span_callback *on_span;
	void *span_user;
	struct {
		ptwho_totals_callback *callback;
		void *user;
	} on_totals[GROUPINGS];
	unsigned int groupings; /* a bit for each that has a callback */
	uint64_t totals_period;

	struct input_state input;
	bool has_run, truncated;
	atomic_bool stopping;
	int result;
};

static int note_result(struct ptwho_reader *reader, int result)
{
	reader->result = result;
	return result ? CALLBACK_FAILED : 0;
}

static int pass_event(void *user, const struct ptwho_event *event)
{
	struct ptwho_reader *reader = user;

	return reader->callback ? note_result(reader, reader->callback(reader->user, event)) : 0;
}

static int pass_hook(void *user, const struct ptwho_task_event *event)
{
	struct ptwho_reader *reader = user;
	ptwho_task_hook *hook = task_hook_for(&reader->hooks, event->hook);

	return hook ? note_result(reader, hook(reader->hooks.user, event)) : 0;
}

static int pass_span(void *user, const struct ptwho_span *span)
{
	struct ptwho_reader *reader = user;

	return note_result(reader, reader->on_span(reader->span_user, span));
}

static int pass_totals(void *user, const struct ptwho_totals *totals)
{
	struct ptwho_reader *reader = user;
	ptwho_totals_callback *callback = reader->on_totals[totals->by].callback;

	return note_result(reader, callback(reader->on_totals[totals->by].user, totals));
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct ptwho_reader *reader = container_of(sink, struct ptwho_reader, sink);

	if (reader->stopping)
		return SINK_HAS_ENOUGH;
	return record_put(reader->next, record, payload);
}

static struct moment moment_of(enum ptwho_time_base base, uint64_t value)
{
	static const enum moment_kind kinds[] = {
		[PTWHO_TIME_CLOCK] = MOMENT_CLOCK,
		[PTWHO_TIME_AFTER_START] = MOMENT_AFTER_START,
		[PTWHO_TIME_BEFORE_END] = MOMENT_BEFORE_END,
		[PTWHO_TIME_WALL] = MOMENT_DATE,
	};

	return (struct moment){ base || value ? kinds[base] : MOMENT_NONE, value };
}

/* NULL is copied as NULL. Returns false if memory ran out. */
static bool copy_text(char **ret, const char *text)
{
	*ret = text ? strdup(text) : NULL;
	return *ret || !text;
}

static int configure(struct ptwho_reader *reader, const struct ptwho_read_options *options)
{
	struct selection *selection = &reader->selection;

	if (options->cpus && !parse_cpu_list(options->cpus, &selection->cpus))
		return -EINVAL;
	if (!copy_text(&reader->providers, options->providers) ||
	    !copy_text(&reader->vm, options->vm) || !copy_text(&reader->comm, options->comm) ||
	    !copy_text(&reader->cgroup, options->cgroup))
		return -ENOMEM;
	reader->filter = (struct event_filter){ selection, reader->providers, options->level,
						options->flags };
	selection->vms = (struct name_list){ { reader->vm }, reader->vm != NULL };
	selection->comms = (struct name_list){ { reader->comm }, reader->comm != NULL };
	selection->cgroups = (struct name_list){ { reader->cgroup }, reader->cgroup != NULL };
	selection->pids = (struct pid_list){ { options->pid }, options->pid != 0 };
	selection->from = moment_of(options->from_base, options->from);
	selection->to = moment_of(options->to_base, options->to);
	reader->sample_period = options->sample_period;
	reader->totals_period = options->totals_period;
	reader->threads = options->threads;
	return 0;
}

static bool are_valid(const struct ptwho_read_options *options, bool live)
{
	return !(options->flags & ~KNOWN_FLAGS) && !options->reserved && !options->reserved2 &&
	       options->pid >= 0 && options->from_base <= PTWHO_TIME_WALL &&
	       options->to_base <= PTWHO_TIME_WALL && options->threads <= MAX_THREADS &&
	       !(live && options->sample_period);
}

static int open_reader(int fd, const struct ptwho_read_options *theirs, struct ptwho_reader **ret)
{
	struct ptwho_read_options options = {};
	struct ptwho_reader *reader;
	int err = theirs ? sized_read(&options, sizeof(options), theirs, sizeof(size_t)) : 0;

	if (err)
		return err;
	if (!ret || !are_valid(&options, fd == LIVE_FD))
		return -EINVAL;
	reader = calloc(1, sizeof(*reader));
	if (!reader)
		return -ENOMEM;
	reader->sink.put = put;
	reader->fd = fd;
	err = configure(reader, &options);
	if (!err)
		err = analysis_new(&reader->analysis);
	if (err) {
		ptwho_reader_close(reader);
		return err;
	}
	analysis_select(reader->analysis, &reader->selection);
	*ret = reader;
	return 0;
}

static int copy_paths(struct ptwho_reader *reader, const char *const *paths, size_t count)
{
	reader->paths = calloc(count, sizeof(*reader->paths));
	if (!reader->paths)
		return -ENOMEM;
	reader->path_count = count;
	for (size_t i = 0; i < count; i++) {
		if (!paths[i])
			return -EINVAL;
		if (!copy_text(&reader->paths[i], paths[i]))
			return -ENOMEM;
	}
	return 0;
}

int ptwho_reader_open_paths(const char *const *paths, size_t count,
			    const struct ptwho_read_options *options, struct ptwho_reader **ret)
{
	struct ptwho_reader *reader;
	int err;

	if (!paths || !count || !ret)
		return -EINVAL;
	err = open_reader(PATHS_FD, options, &reader);
	if (err)
		return err;
	err = copy_paths(reader, paths, count);
	if (err) {
		ptwho_reader_close(reader);
		return err;
	}
	*ret = reader;
	return 0;
}

int ptwho_reader_open_fd(int fd, const struct ptwho_read_options *options,
			 struct ptwho_reader **ret)
{
	return fd < 0 ? -EBADF : open_reader(fd, options, ret);
}

int ptwho_reader_open_live(const struct ptwho_read_options *options, struct ptwho_reader **ret)
{
	return open_reader(LIVE_FD, options, ret);
}

void ptwho_reader_close(struct ptwho_reader *reader)
{
	if (!reader)
		return;
	flow_events_free(reader->flow_events);
	flow_free(reader->flow);
	event_stream_free(reader->events);
	lifecycle_free(reader->tasks);
	span_feed_free(reader->spans);
	analysis_free(reader->analysis);
	for (size_t i = 0; i < reader->path_count; i++)
		free(reader->paths[i]);
	free(reader->paths);
	free(reader->comm);
	free(reader->cgroup);
	free(reader->providers);
	free(reader->vm);
	free(reader);
}

int ptwho_reader_on_event(struct ptwho_reader *reader, ptwho_event_callback *callback, void *user)
{
	if (!reader || !callback || reader->has_run)
		return -EINVAL;
	reader->callback = callback;
	reader->user = user;
	return 0;
}

int ptwho_reader_on_tasks(struct ptwho_reader *reader, const struct ptwho_task_hooks *hooks)
{
	if (!reader || reader->has_run)
		return -EINVAL;
	return sized_read(&reader->hooks, sizeof(reader->hooks), hooks, sizeof(size_t));
}

int ptwho_reader_on_span(struct ptwho_reader *reader, ptwho_span_callback *callback, void *user)
{
	if (!reader || !callback || reader->has_run)
		return -EINVAL;
	reader->on_span = callback;
	reader->span_user = user;
	return 0;
}

int ptwho_reader_on_totals(struct ptwho_reader *reader, enum ptwho_grouping by,
			   ptwho_totals_callback *callback, void *user)
{
	if (!reader || (unsigned int)by >= GROUPINGS || !callback || reader->has_run)
		return -EINVAL;
	reader->on_totals[by].callback = callback;
	reader->on_totals[by].user = user;
	reader->groupings |= 1u << by;
	return 0;
}

/* The event stream hears every step and record, which costs far more than spans and totals do. */
static bool needs_events(const struct ptwho_reader *reader)
{
	return reader->callback || reader->hooks.size || !(reader->on_span || reader->groupings);
}

static int add_flow(struct ptwho_reader *reader)
{
	reader->flow = flow_new(reader->analysis, &reader->selection, true);
	if (reader->flow)
		reader->flow_events =
			flow_events_new(reader->flow, &reader->filter, pass_event, reader);
	if (!reader->flow_events)
		return -ENOMEM;
	reader->next = flow_sink(reader->flow);
	event_stream_redirect(reader->events, flow_events_put, reader->flow_events);
	return 0;
}

static int finish_flow(struct ptwho_reader *reader)
{
	const struct flow_options options = { 1,
					      { .every_branch = true },
					      flow_events_observer(reader->flow_events,
								   reader->sample_period) };
	int err = options.observer ? flow_decode(reader->flow, &options) : 0;

	if (reader->sample_period && !flow_has_branches(reader->flow))
		return -ENOMSG;
	if (err && err != -ENODATA)
		return err;
	return flow_events_finish(reader->flow_events, reader->events);
}

static int add_events(struct ptwho_reader *reader)
{
	struct ptwho_task_hooks hooks = { .user = reader, .otherwise = pass_hook };
	int err;

	/* Without a callback, the stream only counts what was dropped. */
	if (!reader->callback)
		reader->filter.providers = "";
	err = event_stream_new(reader->analysis, &reader->filter, pass_event, reader,
			       &reader->events);
	if (!err && reader->fd != LIVE_FD &&
	    (reader->sample_period ||
	     reader->filter.additions & (PTWHO_READ_STACK | PTWHO_READ_SAMPLE)))
		err = add_flow(reader);
	if (err || !reader->hooks.size)
		return err;
	return lifecycle_new(reader->analysis, &reader->selection, ALL_SOURCES, &hooks,
			     &reader->tasks);
}

static int add_spans(struct ptwho_reader *reader)
{
	const struct span_request request = { reader->on_span ? pass_span : NULL, pass_totals,
					      reader, reader->groupings, reader->totals_period };

	reader->spans = span_feed_new(reader->analysis, &reader->selection, &request);
	if (!reader->spans)
		return -ENOMEM;
	reader->next = span_feed_sink(reader->spans, reader->next);
	return 0;
}

static int add_listeners(struct ptwho_reader *reader)
{
	int err = 0;

	if (reader->threads || !needs_events(reader))
		err = analysis_use_threads(reader->analysis, reader->threads);
	reader->next = analysis_sink(reader->analysis);
	if (!err && needs_events(reader))
		err = add_events(reader);
	if (!err && (reader->on_span || reader->groupings))
		err = add_spans(reader);
	reader->sink.ahead = reader->next->ahead;
	return err;
}

static int read_fd(struct ptwho_reader *reader, int fd)
{
	int err = input_read(fd, &(struct raw_options){}, &reader->sink, &reader->input);

	reader->truncated =
		!err && reader->input.format == INPUT_CAPTURE && !reader->input.capture.ended;
	return err;
}

static int read_paths(struct ptwho_reader *reader)
{
	int fd, err;

	if (reader->path_count > 1 || series_is_needed(reader->paths[0], &reader->selection)) {
		err = series_read((const char *const *)reader->paths, reader->path_count,
				  &reader->selection, NULL, NULL, &reader->sink, &reader->input);
		reader->truncated = !err && !reader->input.capture.ended;
		return err;
	}
	fd = open(reader->paths[0], O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	err = read_fd(reader, fd);
	close(fd);
	return err;
}

static int check_stop(void *reader)
{
	return ((struct ptwho_reader *)reader)->stopping ? FOLLOW_STOP : 0;
}

static int read_live(struct ptwho_reader *reader)
{
	struct record_sink *sink = reader->next;
	struct live_config config = {
		.trace.flags = reader->filter.additions & PTWHO_READ_PTWRITE ? PTWHO_PTWRITE : 0,
		.topics = SIDEBAND_ATTRIBUTION | event_filter_topics(&reader->filter) |
			  (reader->hooks.size ? SIDEBAND_TASKS : 0),
	};
	struct live_failure failure;
	struct live *live;
	int err = live_open(&config, &failure, &live);

	if (err)
		return err;
	err = live_follow(live, sink, &(struct follower){ check_stop, reader });
	if (err >= 0)
		err = live_finish(live, sink);
	live_close(live);
	return err;
}

static int read_input(struct ptwho_reader *reader)
{
	if (reader->fd == LIVE_FD)
		return read_live(reader);
	return reader->fd == PATHS_FD ? read_paths(reader) : read_fd(reader, reader->fd);
}

static int finish_listeners(struct ptwho_reader *reader)
{
	int err = analysis_finish(reader->analysis);

	if (!err && reader->events)
		err = event_stream_finish(reader->events);
	if (!err && reader->flow_events)
		err = finish_flow(reader);
	if (!err && reader->tasks)
		err = lifecycle_finish(reader->tasks);
	if (!err && reader->spans)
		err = span_feed_finish(reader->spans);
	return err;
}

int ptwho_reader_run(struct ptwho_reader *reader)
{
	int err;

	if (!reader || reader->has_run)
		return reader ? -EALREADY : -EINVAL;
	reader->has_run = true;
	err = add_listeners(reader);
	if (!err)
		err = read_input(reader);
	if (!err || err == SINK_HAS_ENOUGH)
		err = finish_listeners(reader);
	return reader->result ?: err;
}

void ptwho_reader_stop(struct ptwho_reader *reader)
{
	reader->stopping = true;
}

int ptwho_reader_stats(const struct ptwho_reader *reader, struct ptwho_read_stats *stats)
{
	struct event_counts counts = {};
	struct ptwho_read_stats ours;

	if (!reader)
		return -EINVAL;
	if (reader->events)
		counts = event_stream_counts(reader->events);
	else if (!needs_events(reader))
		counts.dropped = counts.gaps = PTWHO_UNKNOWN;
	if (reader->tasks && !event_filter_has_hooks(&reader->filter))
		counts.dropped += lifecycle_dropped(reader->tasks);
	ours = (struct ptwho_read_stats){
		.events = counts.events,
		.dropped = counts.dropped,
		.gaps = counts.gaps,
		.damaged_bytes = reader->input.capture.damaged_bytes,
		.truncated = reader->truncated,
		.skipped_files = reader->input.skipped_files,
	};
	return sized_write(stats, &ours, sizeof(ours), sizeof(size_t));
}
