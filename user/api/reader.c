// SPDX-License-Identifier: MIT
/* The public reader: a source, an analysis, and the listeners that its user has asked for. */
#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "event/flow_events.h"
#include "input/input.h"
#include "live/live.h"
#include "task/lifecycle.h"
#include "util/sized.h"
#include "util/util.h"

#define KNOWN_FLAGS (2 * PTWHO_READ_PTWRITE - 1)
#define LIVE_FD	    (-1)

/* Ends the analysis when a callback fails; the callback's own result is kept aside. */
#define CALLBACK_FAILED (-EOWNERDEAD)

struct ptwho_reader {
	struct record_sink sink;
	int fd;
	char *providers, *vm;
	struct selection selection;
	struct event_filter filter;

	struct analysis *analysis;
	struct event_stream *events;
	struct lifecycle *tasks;
	struct record_sink *next;

	/* For stacks and samples from a file. */
	uint64_t sample_period;
	struct flow *flow;
	struct flow_events *flow_events;
	ptwho_event_callback *callback;
	void *user;
	struct ptwho_task_hooks hooks;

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

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct ptwho_reader *reader = container_of(sink, struct ptwho_reader, sink);

	if (reader->stopping)
		return SINK_HAS_ENOUGH;
	return record_put(reader->next, record, payload);
}

static int configure(struct ptwho_reader *reader, const struct ptwho_read_options *options)
{
	struct selection *selection = &reader->selection;

	reader->providers = options->providers ? strdup(options->providers) : NULL;
	reader->vm = options->vm ? strdup(options->vm) : NULL;
	if ((options->providers && !reader->providers) || (options->vm && !reader->vm))
		return -ENOMEM;
	reader->filter = (struct event_filter){ selection, reader->providers, options->level,
						options->flags };
	selection->vms = (struct name_list){ { reader->vm }, reader->vm != NULL };
	selection->pids = (struct pid_list){ { options->pid }, options->pid != 0 };
	reader->sample_period = options->sample_period;
	if (options->from)
		selection->from = (struct moment){ MOMENT_CLOCK, options->from };
	if (options->to)
		selection->to = (struct moment){ MOMENT_CLOCK, options->to };
	return 0;
}

static int open_reader(int fd, const struct ptwho_read_options *theirs, struct ptwho_reader **ret)
{
	struct ptwho_read_options options = {};
	struct ptwho_reader *reader;
	int err = theirs ? sized_read(&options, sizeof(options), theirs, sizeof(size_t)) : 0;

	if (err || !ret || options.flags & ~KNOWN_FLAGS || options.reserved || options.pid < 0 ||
	    (fd == LIVE_FD && options.sample_period))
		return err ?: -EINVAL;
	reader = calloc(1, sizeof(*reader));
	if (!reader)
		return -ENOMEM;
	reader->sink.put = put;
	reader->fd = fd;
	err = configure(reader, &options) ?: analysis_new(&reader->analysis);
	if (err) {
		ptwho_reader_close(reader);
		return err;
	}
	analysis_select(reader->analysis, &reader->selection);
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
	analysis_free(reader->analysis);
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
	if (err == -ENODATA)
		err = 0;
	return err ?: flow_events_finish(reader->flow_events, reader->events);
}

static int add_listeners(struct ptwho_reader *reader)
{
	struct ptwho_task_hooks hooks = { .user = reader, .otherwise = pass_hook };
	int err;

	/* Without a callback, the stream only counts what was dropped. */
	if (!reader->callback)
		reader->filter.providers = "";
	err = event_stream_new(reader->analysis, &reader->filter, pass_event, reader,
			       &reader->events);
	reader->next = analysis_sink(reader->analysis);
	if (!err && reader->fd != LIVE_FD &&
	    (reader->sample_period ||
	     reader->filter.additions & (PTWHO_READ_STACK | PTWHO_READ_SAMPLE)))
		err = add_flow(reader);
	if (err || !reader->hooks.size)
		return err;
	return lifecycle_new(reader->analysis, &reader->selection, ALL_SOURCES, &hooks,
			     &reader->tasks);
}

static int read_file(struct ptwho_reader *reader)
{
	int err = input_read(reader->fd, &(struct raw_options){}, &reader->sink, &reader->input);

	reader->truncated =
		!err && reader->input.format == INPUT_CAPTURE && !reader->input.capture.ended;
	return err;
}

static int read_live(struct ptwho_reader *reader)
{
	struct record_sink *sink = analysis_sink(reader->analysis);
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
	while (!err && !reader->stopping) {
		struct pollfd device = { live_fd(live), POLLIN };

		if (poll(&device, 1, LIVE_PERIOD_MS) > 0 && device.revents & (POLLHUP | POLLERR))
			break;
		err = live_drain(live, sink);
	}
	if (!err)
		err = live_finish(live, sink);
	live_close(live);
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
		err = reader->fd == LIVE_FD ? read_live(reader) : read_file(reader);
	if (!err || err == SINK_HAS_ENOUGH)
		err = analysis_finish(reader->analysis) ?: event_stream_finish(reader->events);
	if (!err && reader->flow_events)
		err = finish_flow(reader);
	if (!err && reader->tasks)
		err = lifecycle_finish(reader->tasks);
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
	if (reader->tasks && !event_filter_has_hooks(&reader->filter))
		counts.dropped += lifecycle_dropped(reader->tasks);
	ours = (struct ptwho_read_stats){
		.events = counts.events,
		.dropped = counts.dropped,
		.gaps = counts.gaps,
		.damaged_bytes = reader->input.capture.damaged_bytes,
		.truncated = reader->truncated,
	};
	return sized_write(stats, &ours, sizeof(ours), sizeof(size_t));
}
