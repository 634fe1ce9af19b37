// SPDX-License-Identifier: MIT
#include "event/flow_events.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "flow/names.h"
#include "util/io.h"
#include "util/util.h"

/* One stack frame, and its key in the map of all frames. Stacks share their callers' frames. */
struct frame {
	const struct frame *caller;
	const struct function *function;
	uint64_t address;
};

/* The call stack of one CPU at one time. */
struct moment_seen {
	uint64_t time;
	const struct owner *owner;
	const struct frame *frame; /* the innermost, or NULL if nothing was decoded then */
	uint32_t cpu;
};

/*
 * The times at which one CPU's events need a stack. Each is added when its event is held, filled in
 * while the flow is decoded, and used when the event is delivered, all in the same order.
 */
struct questions {
	LIST_OF(struct moment_seen) moments;
	size_t answered, used;
};

/*
 * An event in the scratch file, where its stack frames and its payload follow it. Its name and
 * schema pointers stay valid, since they point into the event stream.
 */
struct held_event {
	struct ptwho_event event;
	struct ptwho_thread_context context;
	struct ptwho_stack_trace stack;
	struct ptwho_cpu_sample sample;
};

struct flow_events {
	struct stay_observer observer;
	const struct flow *flow;
	unsigned int additions;
	uint64_t period;
	ptwho_event_callback *callback;
	void *user;

	FILE *held;
	LIST_OF(uint64_t) rest; /* frames and payload of the held event that was read last */
	struct map questions;	/* by CPU */
	struct spill spill;	/* has their moments */
	struct map frames, names;
	LIST_OF(struct moment_seen) samples;
	size_t samples_sent;

	/* The stack that is being delivered. */
	struct ptwho_stack_trace stack;
	uint64_t addresses[MAX_SHOWN_FRAMES];
	const char *symbols[MAX_SHOWN_FRAMES];
};

static bool asks(const struct flow_events *events, const struct ptwho_event *event)
{
	return events->additions & (PTWHO_READ_STACK | PTWHO_READ_SAMPLE) &&
	       event->cpu < PTWHO_MAX_CPUS && event->opcode != PTWHO_OPCODE_PRESENT &&
	       event->level > PTWHO_LEVEL_WARNING;
}

static int ask(struct flow_events *events, const struct ptwho_event *event)
{
	struct questions *questions = map_get(&events->questions, &event->cpu);

	if (!questions)
		return -ENOMEM;
	return spill_append(&events->spill, &questions->moments,
			    (struct moment_seen){ event->time });
}

static int open_held(struct flow_events *events)
{
	int fd = open_scratch_file();

	if (fd < 0)
		return fd;
	events->held = fdopen(fd, "w+");
	if (!events->held)
		close(fd);
	return events->held ? 0 : -ENOMEM;
}

static bool write_held(struct flow_events *events, const void *bytes, size_t size)
{
	return !size || fwrite_unlocked(bytes, size, 1, events->held);
}

int flow_events_put(void *user, const struct ptwho_event *event)
{
	struct flow_events *events = user;
	struct held_event held = { *event };
	int err;

	if (!flow_has_branches(events->flow))
		return events->callback(events->user, event);
	err = events->held ? 0 : open_held(events);
	if (err || (asks(events, event) && (err = ask(events, event))))
		return err;

	if (event->context)
		held.context = *event->context;
	if (event->stack)
		held.stack = *event->stack;
	if (event->sample)
		held.sample = *event->sample;
	if (write_held(events, &held, sizeof(held)) &&
	    write_held(events, held.stack.frames, held.stack.count * sizeof(uint64_t)) &&
	    write_held(events, event->payload, event->payload_size))
		return 0;
	return -errno;
}

/* A stack deeper than MAX_SHOWN_FRAMES keeps its outermost frames and the innermost one. */
static const struct frame *keep_stack(struct flow_events *events, const struct stay *stay)
{
	const struct call_frame *frames = stay->stack->frames.at;
	size_t shown = min_u64(stay->stack->frames.count - 1, MAX_SHOWN_FRAMES);
	const struct frame *caller = NULL;

	for (size_t at = 1; at <= shown; at++) {
		struct frame frame = { caller, stay->node->function, stay->move->last_ip };
		const void *kept;

		if (at < shown)
			frame = (struct frame){ caller, frames[at].node->function,
						frames[at + 1].site };
		kept = map_get(&events->frames, &frame);
		if (!kept)
			return NULL;
		caller = map_key(&events->frames, kept);
	}
	return caller;
}

static int see(struct flow_events *events, const struct stay *stay, struct moment_seen *moment)
{
	*moment = (struct moment_seen){ moment->time, stay->node->owner, keep_stack(events, stay),
					stay->cpu };
	return moment->frame ? 0 : -ENOMEM;
}

static int take_samples(struct flow_events *events, const struct stay *stay)
{
	uint64_t period = events->period, wait = (period - stay->start % period) % period;
	struct moment_seen sample = { stay->start + wait };
	uint64_t count;
	int err;

	if (wait >= stay->end - stay->start)
		return 0;
	count = (stay->end - sample.time - 1) / period + 1;
	if (count > MAX_SAMPLES - events->samples.count)
		return -EOVERFLOW;
	for (err = see(events, stay, &sample); !err && count--; sample.time += period)
		err = list_append(&events->samples, sample);
	return err;
}

/* An event at the exact end of a stay gets that stay's stack, since that code caused it. */
static int hear_stay(struct stay_observer *observer, const struct stay *stay)
{
	struct flow_events *events = container_of(observer, struct flow_events, observer);
	struct questions *questions = map_find(&events->questions, &stay->cpu);
	int err = events->period ? take_samples(events, stay) : 0;

	while (!err && questions && questions->answered < questions->moments.count) {
		struct moment_seen *moment = &questions->moments.at[questions->answered];

		if (moment->time > stay->end)
			break;
		if (moment->time >= stay->start)
			err = see(events, stay, moment);
		questions->answered++;
		spill_touch(&events->spill, sizeof(*moment));
	}
	return err;
}

struct stay_observer *flow_events_observer(struct flow_events *events, uint64_t period)
{
	events->period = period;
	return period || map_count(&events->questions) ? &events->observer : NULL;
}

static int spell_out(struct flow_events *events, const struct frame *frame)
{
	struct ptwho_stack_trace *stack = &events->stack;

	*stack = (struct ptwho_stack_trace){ events->addresses, .symbols = events->symbols };
	for (; frame; frame = frame->caller) {
		events->addresses[stack->count] = frame->address ?: PTWHO_UNKNOWN;
		events->symbols[stack->count] = function_names_get(&events->names, frame->function);
		if (!events->symbols[stack->count++])
			return -ENOMEM;
		if (is_kernel_address(frame->address) || frame->function == &function_no_kernel)
			stack->kernel_frames = stack->count;
	}
	return 0;
}

static int send_samples(struct flow_events *events, struct event_stream *stream, uint64_t before)
{
	int err = 0;

	while (!err && events->samples_sent < events->samples.count) {
		const struct moment_seen *sample = &events->samples.at[events->samples_sent];

		if (sample->time >= before)
			break;
		events->samples_sent++;
		err = spell_out(events, sample->frame);
		if (!err)
			err = event_stream_sample(stream, sample->cpu, sample->time,
						  &sample->owner->who, &events->stack);
	}
	return err;
}

/*
 * Whether the event happened in the thread that was running on its CPU. A wake need not have: its
 * CPU is the one whose run queue the thread joins, where another thread is running.
 */
static bool happens_in(const struct ptwho_event *event, const struct identity *who)
{
	struct ptwho_event_data data = { .size = sizeof(data) };

	(void)ptwho_event_decode(event, &data);
	if (data.type == PTWHO_RECORD_FORK || data.type >> 8 == PTWHO_RECORD_SPACE_SWITCH >> 8)
		return true;
	return who->where == WHERE_GUEST ? event->pid == who->vm_pid : event->tid == who->tid;
}

static int add_flow(struct flow_events *events, struct held_event *held)
{
	struct questions *questions = map_find(&events->questions, &held->event.cpu);
	const struct moment_seen *moment = &questions->moments.at[questions->used++];

	spill_touch(&events->spill, sizeof(*moment));
	if (!moment->frame || !happens_in(&held->event, &moment->owner->who))
		return 0;
	if (spell_out(events, moment->frame))
		return -ENOMEM;
	if (events->additions & PTWHO_READ_STACK)
		held->event.stack = &events->stack;
	held->sample.ip = events->addresses[0];
	held->sample.symbol = events->symbols[0];
	return 0;
}

static int send_held(struct flow_events *events, struct held_event *held)
{
	struct ptwho_event *event = &held->event;
	size_t size = held->stack.count * sizeof(uint64_t) + event->payload_size;
	int err;

	if (array_reserve(&events->rest.at, &events->rest.capacity, size / sizeof(uint64_t) + 1))
		return -ENOMEM;
	if (size && !fread_unlocked(events->rest.at, size, 1, events->held))
		return -EIO;
	held->stack.frames = events->rest.at;
	event->payload = events->rest.at + held->stack.count;
	event->context = event->context ? &held->context : NULL;
	event->stack = event->stack ? &held->stack : NULL;
	event->sample = event->sample ? &held->sample : NULL;
	err = asks(events, event) ? add_flow(events, held) : 0;
	return err ?: events->callback(events->user, event);
}

static int compare_samples(const void *left, const void *right)
{
	const struct moment_seen *a = left, *b = right;

	if (a->time != b->time)
		return a->time < b->time ? -1 : 1;
	return (int)a->cpu - (int)b->cpu;
}

int flow_events_finish(struct flow_events *events, struct event_stream *stream)
{
	struct held_event held;
	int err = events->held && fseek(events->held, 0, SEEK_SET) ? -errno : 0;

	if (events->samples.count)
		qsort(events->samples.at, events->samples.count, sizeof(*events->samples.at),
		      compare_samples);
	event_stream_redirect(stream, events->callback, events->user);
	while (!err && events->held && fread_unlocked(&held, sizeof(held), 1, events->held)) {
		err = send_samples(events, stream, held.event.time);
		if (!err)
			err = send_held(events, &held);
	}
	if (!err && events->held && ferror(events->held))
		err = -EIO;
	return err ?: send_samples(events, stream, UINT64_MAX);
}

struct flow_events *flow_events_new(const struct flow *flow, const struct event_filter *filter,
				    ptwho_event_callback *callback, void *user)
{
	struct flow_events *events = calloc(1, sizeof(*events));

	if (!events)
		return NULL;
	events->observer.stay = hear_stay;
	events->flow = flow;
	events->additions = filter->additions;
	events->callback = callback;
	events->user = user;
	events->questions = MAP_OF(uint32_t, struct questions);
	events->frames = MAP_OF(struct frame, uint64_t); /* the value only aligns the key */
	events->names = FUNCTION_NAMES;
	return events;
}

void flow_events_free(struct flow_events *events)
{
	if (!events)
		return;
	if (events->held)
		fclose(events->held);
	spill_done(&events->spill);
	map_clear(&events->questions);
	map_clear(&events->frames);
	function_names_done(&events->names);
	free(events->samples.at);
	free(events->rest.at);
	free(events);
}
