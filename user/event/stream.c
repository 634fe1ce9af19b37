// SPDX-License-Identifier: MIT
#include "event/stream.h"

#include <errno.h>
#include <stdlib.h>

#include "event/held_stacks.h"
#include "event/record.h"
#include "event/steps.h"
#include "event/subjects.h"
#include "live/sideband.h"
#include "record/schemas.h"
#include "task/context.h"
#include "task/lifecycle.h"
#include "util/text.h"
#include "util/util.h"

/* A file may hold any number of schemas. To bound memory, those past this many are ignored. */
#define MAX_SCHEMAS 4096

#define MAX_SYMBOL_BYTES 2048

struct cpu {
	struct step_state steps;
	int32_t pid, tid; /* of the last host thread; while a guest runs, its vCPU thread */
};

struct known_schema {
	struct ptwho_schema schema;
	bool wanted;
};

struct event_stream {
	struct listener listener;
	struct analysis *analysis;
	struct event_filter filter;
	ptwho_event_callback *callback;
	void *user;

	struct lifecycle *lifecycle; /* NULL if its events are not wanted */
	struct subjects subjects;
	struct held_stacks stacks;
	struct map schemas; /* by schema_key() */
	struct cpu *cpus[PTWHO_MAX_CPUS];
	struct event_counts counts;
	bool traced; /* the trace has begun on some CPU */
};

/* An event that is being built, before the selection and the additions are applied. */
struct draft {
	struct ptwho_event event;
	const struct identity *who;
	const struct ptwho_stack_trace *stack;
	uint64_t ip;
	bool is_sample; /* made after the read, when the CPU's frequency then is unknown */
};

static bool names(const char *list, const char *name)
{
	size_t length = strlen(name);

	for (const char *at = list; at; at = strchr(at, ',')) {
		at += *at == ',';
		if (!strncmp(at, name, length) && (!at[length] || at[length] == ','))
			return true;
	}
	return !list;
}

static bool wants(const struct event_filter *filter, const char *provider, unsigned int level)
{
	return (!filter->level || level <= filter->level) && names(filter->providers, provider);
}

static uint32_t schema_key(unsigned int type, unsigned int version)
{
	return version << 16 | type;
}

static int learn(struct event_stream *stream, const struct ptwho_schema *schema)
{
	uint32_t key = schema_key(schema->type, schema->version);
	struct known_schema *known = map_get(&stream->schemas, &key);

	if (!known)
		return -ENOMEM;
	known->schema = *schema;
	known->wanted = wants(&stream->filter, schema->provider, schema->level);
	return 0;
}

/* A schema from the capture overrides the built-in one, since its recorder may be newer. */
static const struct known_schema *find_schema(struct event_stream *stream,
					      const struct ptwho_record *record)
{
	uint32_t key = schema_key(record->type, record->version);
	const struct known_schema *known = map_find(&stream->schemas, &key);
	const struct ptwho_schema *ours = known ? NULL : schema_find(record->type, record->version);

	return ours && !learn(stream, ours) ? map_find(&stream->schemas, &key) : known;
}

static struct cpu *get_cpu(struct event_stream *stream, uint32_t number)
{
	if (!stream->cpus[number]) {
		stream->cpus[number] = malloc(sizeof(struct cpu));
		if (stream->cpus[number])
			*stream->cpus[number] = (struct cpu){ .pid = NO_ID, .tid = NO_ID };
	}
	return stream->cpus[number];
}

/* Returns false if the event's kind, CPU or time is not wanted. */
static bool begin_draft(struct event_stream *stream, const struct ptwho_record *record,
			const void *payload, struct draft *draft)
{
	const struct ptwho_host *host = analysis_host(stream->analysis);
	const struct selection *selection = stream->filter.selection;
	const struct known_schema *known = find_schema(stream, record);
	bool has_clock = host->flags & PTWHO_HOST_HAS_CLOCK;

	if ((known && !known->wanted) || !selection_has_cpu(selection, record->cpu) ||
	    !selection_has_time(selection, record->time))
		return false;
	event_init(&draft->event, record, payload, known ? &known->schema : NULL,
		   has_clock ? host->realtime_offset : 0);
	draft->event.flags = has_clock ? 0 : PTWHO_EVENT_TSC;
	draft->stack = NULL;
	draft->is_sample = false;
	draft->ip = PTWHO_UNKNOWN;
	return known || wants(&stream->filter, draft->event.provider_name, draft->event.level);
}

static bool is_selected(const struct selection *selection, const struct draft *draft)
{
	struct identity on_host;

	/* Warnings and errors always pass, since the lost data may concern any selection. */
	if (draft->event.level <= PTWHO_LEVEL_WARNING ||
	    selection_has_identity(selection, draft->who))
		return true;
	if (draft->who->where != WHERE_GUEST)
		return false;
	on_host = *draft->who;
	on_host.pid = draft->event.pid;
	on_host.tid = draft->event.tid;
	return selection_has_identity(selection, &on_host);
}

static int deliver(struct event_stream *stream, const struct draft *draft)
{
	unsigned int additions = stream->filter.additions;
	struct ptwho_event event = draft->event;
	struct ptwho_thread_context context;
	struct ptwho_cpu_sample sample;

	if (!is_selected(stream->filter.selection, draft))
		return 0;
	if (additions & PTWHO_READ_CONTEXT) {
		context_of(draft->who, &context);
		event.context = &context;
	}
	if (additions & PTWHO_READ_STACK)
		event.stack = draft->stack;
	if (additions & PTWHO_READ_SAMPLE && event.cpu < PTWHO_MAX_CPUS && !draft->is_sample) {
		const struct cpu *cpu = stream->cpus[event.cpu];

		sample =
			(struct ptwho_cpu_sample){ event.cpu, cpu ? cpu->steps.khz : 0, draft->ip };
		event.sample = &sample;
	}
	stream->counts.events++;
	return stream->callback(stream->user, &event);
}

/* An event's pid and tid are always host ids. In a guest, they are those of the vCPU thread. */
static void set_host_ids(const struct event_stream *stream, struct draft *draft)
{
	const struct identity *who = draft->who;
	struct ptwho_event *event = &draft->event;
	const struct cpu *cpu = event->cpu < PTWHO_MAX_CPUS ? stream->cpus[event->cpu] : NULL;

	event->pid = who->where == WHERE_GUEST ? who->vm_pid : who->pid;
	event->tid = who->tid;
	if (who->where == WHERE_GUEST)
		event->tid =
			cpu && cpu->steps.in_guest && cpu->pid == who->vm_pid ? cpu->tid : NO_ID;
}

static int deliver_as_running(struct event_stream *stream, struct draft *draft)
{
	draft->who = analysis_running(stream->analysis, draft->event.cpu);
	set_host_ids(stream, draft);
	return deliver(stream, draft);
}

void event_stream_redirect(struct event_stream *stream, ptwho_event_callback *callback, void *user)
{
	stream->callback = callback;
	stream->user = user;
}

int event_stream_sample(struct event_stream *stream, uint32_t cpu, uint64_t time,
			const struct identity *who, const struct ptwho_stack_trace *stack)
{
	struct ptwho_record record = { .type = PTWHO_RECORD_SAMPLE, .cpu = cpu, .time = time };
	struct {
		struct ptwho_sample head;
		char symbol[MAX_SYMBOL_BYTES];
	} payload;
	struct draft draft;

	payload.head.ip = stack->frames[0] == PTWHO_UNKNOWN ? 0 : stack->frames[0];
	text_copy(payload.symbol, sizeof(payload.symbol), *stack->symbols, strlen(*stack->symbols));
	record.size = sizeof(payload.head) + strlen(payload.symbol) + 1;
	if (!begin_draft(stream, &record, &payload, &draft))
		return 0;
	draft.who = who;
	draft.event.flags |= PTWHO_EVENT_ESTIMATED;
	draft.event.pid = who->where == WHERE_GUEST ? who->vm_pid : who->pid;
	draft.event.tid = who->where == WHERE_GUEST ? NO_ID : who->tid;
	draft.event.stack = draft.stack = stack;
	draft.is_sample = true;
	return deliver(stream, &draft);
}

static int hear_span(struct listener *listener, const struct span *span)
{
	struct event_stream *stream = container_of(listener, struct event_stream, listener);
	struct cpu *cpu = stream->cpus[span->cpu];

	if (cpu && span->who->where != WHERE_GUEST) {
		cpu->pid = span->who->pid;
		cpu->tid = span->who->tid;
	}
	return 0;
}

static int hear_step(struct listener *listener, uint32_t number, const struct step *step)
{
	struct event_stream *stream = container_of(listener, struct event_stream, listener);
	struct ptwho_record record = { .cpu = number, .time = step->time };
	struct cpu *cpu = get_cpu(stream, number);
	union step_payload payload;
	struct draft draft;

	if (!cpu)
		return -ENOMEM;
	stream->traced = true;
	if (!step_to_record(&cpu->steps, analysis_host(stream->analysis), step, &record, &payload))
		return 0;
	stream->counts.gaps += record.type == PTWHO_RECORD_TRACE_GAP;
	if (!begin_draft(stream, &record, &payload, &draft))
		return 0;
	draft.event.flags |= step->flags & STEP_ESTIMATED ? PTWHO_EVENT_ESTIMATED : 0;
	return deliver_as_running(stream, &draft);
}

static int hear_hook(void *user, const struct ptwho_task_event *hook)
{
	const struct ptwho_task *task = hook->task;
	const struct ptwho_executor *executor = hook->executor;
	struct ptwho_task_step step = {
		.serial = task ? task->serial : executor->serial,
		.duration = (int64_t)hook->duration,
		.executor = executor ? (int32_t)executor->id : NO_ID,
		.source = task ? task->source : executor->source,
		.state = task ? task->state : executor->state,
		.flags = hook->flags & ~PTWHO_TASK_ESTIMATED,
	};
	struct ptwho_record record = {
		.size = sizeof(step),
		.type = PTWHO_RECORD_POLL_START + hook->hook,
		.cpu = hook->cpu,
		.time = hook->time,
	};
	struct draft draft;

	if (task) {
		step.task = task->id;
		step.priority = task->priority;
		step.deadline = task->deadline;
		memcpy(step.name, task->name, sizeof(step.name));
	}
	if (!begin_draft(user, &record, &step, &draft))
		return 0;
	draft.event.flags |= hook->flags & PTWHO_TASK_ESTIMATED ? PTWHO_EVENT_ESTIMATED : 0;
	draft.who = task ? task_identity(task) : executor_identity(executor);
	set_host_ids(user, &draft);
	return deliver(user, &draft);
}

static uint32_t copy_frames(uint64_t *to, const __u64 *from)
{
	uint32_t count = 0;

	for (; count < PTWHO_STACK_FRAMES && from[count]; count++)
		to[count] = from[count];
	return count;
}

static bool is_traffic(unsigned int type)
{
	return type == PTWHO_RECORD_SWITCH || type == PTWHO_RECORD_WAKE ||
	       type == PTWHO_RECORD_MIGRATE || type == PTWHO_RECORD_CPU_IDLE ||
	       type == PTWHO_RECORD_VM_EXIT;
}

static int put_sideband(struct event_stream *stream, const struct ptwho_record *record,
			const void *payload)
{
	struct ptwho_stack held;
	bool has_stack = held_stacks_take(&stream->stacks, record, &held);
	uint64_t frames[2 * PTWHO_STACK_FRAMES];
	struct ptwho_stack_trace stack = { frames };
	struct identity who;
	struct draft draft;

	if (!begin_draft(stream, record, payload, &draft))
		return 0;
	/*
	 * The BPF programs are attached before the thread dump and before the trace starts. The
	 * scheduler events and VM exits of that time are left out.
	 */
	if (!stream->traced && is_traffic(record->type))
		return 0;
	if (has_stack) {
		stack.kernel_frames = copy_frames(frames, held.kernel);
		stack.count =
			stack.kernel_frames + copy_frames(frames + stack.kernel_frames, held.user);
		draft.stack = stack.count ? &stack : NULL;
		draft.ip = held.user[0] ?: PTWHO_UNKNOWN;
	}
	subjects_identify(&stream->subjects, record->type, &draft.event, &who);
	draft.who = &who;
	return deliver(stream, &draft);
}

static int take_schema(struct event_stream *stream, const struct ptwho_record *record,
		       const void *payload)
{
	struct ptwho_schema schema;

	if (!schema_read(&schema, record, payload) || map_count(&stream->schemas) >= MAX_SCHEMAS)
		return 0;
	return learn(stream, &schema);
}

static int take_stack(struct event_stream *stream, const struct ptwho_record *record,
		      const void *payload)
{
	if (record->version)
		return 0;
	stream->counts.stacks++;
	return held_stacks_put(&stream->stacks, record, payload);
}

static void count_drops(struct event_counts *counts, const struct ptwho_record *record,
			const void *payload)
{
	struct ptwho_sideband_lost lost;
	struct ptwho_vm_exit vm_exit;

	if (record->type == PTWHO_RECORD_SIDEBAND_LOST) {
		record_read(&lost, sizeof(lost), record, payload);
		counts->dropped += lost.count;
		counts->gaps += sideband_loss_is_damage(&lost);
	} else if (record->type == PTWHO_RECORD_VM_EXIT && !record->version) {
		record_read(&vm_exit, sizeof(vm_exit), record, payload);
		counts->dropped += vm_exit.dropped;
	}
}

static int hear_record(struct listener *listener, const struct ptwho_record *record,
		       const void *payload)
{
	struct event_stream *stream = container_of(listener, struct event_stream, listener);
	int err;

	switch (record->type) {
	case PTWHO_RECORD_SCHEMA:
		return take_schema(stream, record, payload);
	case PTWHO_RECORD_STACK:
		return take_stack(stream, record, payload);
	case PTWHO_RECORD_VDSO:
	case PTWHO_RECORD_CODE:
	case PTWHO_RECORD_CODE_PAGE:
	case PTWHO_RECORD_JIT_FUNCTION:
	case PTWHO_RECORD_GUEST_HORIZON:
		return 0;
	default:
		stream->counts.images += provider_of(record->type) == PROVIDER_IMAGE;
		count_drops(&stream->counts, record, payload);
		if (record->type == PTWHO_RECORD_SIDEBAND_LOST)
			held_stacks_clear(&stream->stacks);
		err = subjects_put(&stream->subjects, record, payload);
		if (!err)
			err = put_sideband(stream, record, payload);
		subjects_retire(&stream->subjects, record, payload);
		return err;
	}
}

int event_stream_new(struct analysis *analysis, const struct event_filter *filter,
		     ptwho_event_callback *callback, void *user, struct event_stream **ret)
{
	static const struct selection everything;
	struct event_stream *stream = calloc(1, sizeof(*stream));
	struct ptwho_task_hooks hooks = { .user = stream, .otherwise = hear_hook };

	if (!stream)
		return -ENOMEM;
	/*
	 * The task listener is added first. It infers task events for the start of the selection,
	 * and those must be delivered before any later event.
	 */
	if (event_filter_has_hooks(filter) &&
	    lifecycle_new(analysis, filter->selection, ALL_SOURCES, &hooks, &stream->lifecycle)) {
		free(stream);
		return -ENOMEM;
	}
	stream->analysis = analysis;
	stream->filter = *filter;
	stream->filter.selection = filter->selection ?: &everything;
	stream->callback = callback;
	stream->user = user;
	stream->schemas = MAP_OF(uint32_t, struct known_schema);
	subjects_init(&stream->subjects, analysis);
	held_stacks_init(&stream->stacks);

	stream->listener =
		(struct listener){ .span = hear_span, .record = hear_record, .step = hear_step };
	analysis_listen(analysis, &stream->listener);
	*ret = stream;
	return 0;
}

int event_stream_finish(struct event_stream *stream)
{
	return stream->lifecycle ? lifecycle_finish(stream->lifecycle) : 0;
}

void event_stream_free(struct event_stream *stream)
{
	if (!stream)
		return;
	lifecycle_free(stream->lifecycle);
	subjects_done(&stream->subjects);
	held_stacks_clear(&stream->stacks);
	map_clear(&stream->schemas);
	for (size_t i = 0; i < PTWHO_MAX_CPUS; i++)
		free(stream->cpus[i]);
	free(stream);
}

struct event_counts event_stream_counts(const struct event_stream *stream)
{
	struct event_counts counts = stream->counts;

	counts.dropped += stream->lifecycle ? lifecycle_dropped(stream->lifecycle) : 0;
	return counts;
}

static bool is_named(const char *provider, const char *name, size_t length)
{
	return strlen(provider) == length && !memcmp(provider, name, length);
}

bool event_stream_knows(const struct event_stream *stream, const char *name, size_t length)
{
	const struct known_schema *known;

	for (unsigned int provider = 0; provider < KNOWN_PROVIDERS; provider++)
		if (is_named(provider_name(provider), name, length))
			return true;
	map_for_each(&stream->schemas, known) {
		if (is_named(known->schema.provider, name, length))
			return true;
	}
	return is_named("unknown", name, length);
}

bool event_filter_has_hooks(const struct event_filter *filter)
{
	return wants(filter, provider_name(PROVIDER_TASK), PTWHO_LEVEL_INFO);
}

unsigned int event_filter_topics(const struct event_filter *filter)
{
	const char *list = filter->providers ?: "";

	return (names(list, provider_name(PROVIDER_IMAGE)) ? SIDEBAND_IMAGES : 0) |
	       (names(list, provider_name(PROVIDER_TASK)) ? SIDEBAND_TASKS : 0) |
	       (filter->additions & PTWHO_READ_STACK ? SIDEBAND_STACKS : 0) |
	       (filter->additions & PTWHO_READ_COMMAND_LINES ? SIDEBAND_COMMAND_LINES : 0);
}
