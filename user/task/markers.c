// SPDX-License-Identifier: MIT
#include "task/markers.h"

#include <errno.h>

#include <ptwho/marker.h>

#include "util/util.h"

/*
 * Task and executor ids are unique only within an address space, which this identifies. Without
 * sideband there is no VM id, so the VMCS is used instead.
 */
struct program_key {
	uint64_t vm_id, vmcs, cr3;
};

struct program {
	struct map tasks;     /* id to struct entry */
	struct map executors; /* id to struct executor */
};

struct entry {
	struct task *task;
	char name[PTWHO_MARKER_NAME_BYTES + 2]; /* the part received so far */
	uint8_t name_length;
};

/* A decoded marker, and the program that wrote it. */
struct news {
	struct markers *markers;
	struct program *program;
	const struct identity *who;
	uint32_t task;
	uint16_t argument;
};

static void *get(struct markers *markers, struct map *map, const void *key)
{
	void *value = map_find(map, key);

	if (value)
		return value;
	if (markers->live >= MAX_MARKED) {
		markers->dropped++;
		return NULL;
	}
	value = map_get(map, key);
	if (value)
		markers->live++;
	else if (!markers->tracker->error)
		markers->tracker->error = -ENOMEM;
	return value;
}

static void forget(struct markers *markers, struct map *map, void *value)
{
	map_remove(map, value);
	markers->live--;
}

static struct program *get_program(struct markers *markers, const struct identity *who)
{
	bool guest = who->where == WHERE_GUEST;
	struct program_key key = { guest ? who->vm_id : 0, guest && !who->vm_id ? who->vmcs : 0,
				   who->cr3 };
	struct program *program = get(markers, &markers->programs, &key);

	if (program && !program->tasks.key_size) {
		program->tasks = MAP_OF(uint32_t, struct entry);
		program->executors = MAP_OF(uint16_t, struct executor);
	}
	return program;
}

static struct executor *get_executor(const struct news *news)
{
	struct executor *executor = get(news->markers, &news->program->executors, &news->argument);

	if (executor && !executor->public.serial)
		executor_init(news->markers->tracker, executor, PTWHO_SOURCE_MARKERS,
			      news->argument, news->who);
	return executor;
}

static struct entry *get_entry(const struct news *news)
{
	struct entry *entry = get(news->markers, &news->program->tasks, &news->task);

	if (!entry || entry->task)
		return entry;
	entry->task =
		task_alloc(news->markers->tracker, PTWHO_SOURCE_MARKERS, news->task, news->who);
	if (entry->task)
		return entry;
	forget(news->markers, &news->program->tasks, entry);
	return NULL;
}

static void end_entry(struct markers *markers, struct program *program, struct entry *entry,
		      uint32_t flags)
{
	task_end(markers->tracker, entry->task, flags);
	forget(markers, &program->tasks, entry);
}

static void take_new(const struct news *news)
{
	struct entry *entry = map_find(&news->program->tasks, &news->task);

	if (entry && entry->task->created)
		end_entry(news->markers, news->program, entry, INFERRED);
	entry = get_entry(news);
	if (entry)
		task_new(news->markers->tracker, entry->task, 0);
}

static void take_exec_end(const struct news *news, struct executor *executor)
{
	struct tracker *tracker = news->markers->tracker;

	if (!executor->task || executor->task->public.id != news->task) {
		struct entry *entry = get_entry(news);

		if (!entry)
			return;
		task_exec_begin(tracker, executor, entry->task, INFERRED);
	}
	task_exec_end(tracker, executor, 0);
}

static void take_name(const struct news *news, struct entry *entry, bool first)
{
	char *end;

	if (first)
		entry->name_length = 0;
	else if (!entry->name_length || entry->name_length > PTWHO_MARKER_NAME_BYTES)
		return;
	end = entry->name + entry->name_length;
	end[0] = (char)news->argument;
	end[1] = (char)(news->argument >> 8);
	entry->name_length += 2;
	if (end[0] && end[1])
		return;
	entry->name_length = 0;
	task_set_name(news->markers->tracker, entry->task, entry->name);
}

/* The marker's deadline as a time. 0 if it sets none, or if the TSC's frequency is unknown. */
static uint64_t deadline_of(const struct news *news)
{
	const struct ptwho_host *host = news->markers->host;
	uint64_t mantissa = news->argument & ((1u << PTWHO_MARKER_MANTISSA_BITS) - 1);
	uint64_t time = mantissa << (news->argument >> PTWHO_MARKER_MANTISSA_BITS);

	if (!(host->flags & PTWHO_HOST_HAS_CLOCK))
		time = (__uint128_t)time * host->tsc_khz / NSEC_PER_MSEC;
	return time ? news->markers->tracker->now + time : 0;
}

static void take_task_marker(const struct news *news, unsigned int kind)
{
	struct tracker *tracker = news->markers->tracker;
	struct entry *entry = get_entry(news);

	if (!entry)
		return;
	switch (kind) {
	case PTWHO_MARKER_TASK_END:
		task_new(tracker, entry->task, INFERRED);
		end_entry(news->markers, news->program, entry, 0);
		break;
	case PTWHO_MARKER_TASK_READY_BEGIN:
		task_ready(tracker, entry->task, 0);
		break;
	case PTWHO_MARKER_PRIORITY:
		task_set_priority(tracker, entry->task, (int16_t)news->argument);
		break;
	case PTWHO_MARKER_DEADLINE:
		task_set_deadline(tracker, entry->task, deadline_of(news));
		break;
	default:
		take_name(news, entry, kind == PTWHO_MARKER_NAME);
	}
}

static void take_executor_marker(const struct news *news, unsigned int kind)
{
	struct tracker *tracker = news->markers->tracker;
	struct executor *executor = get_executor(news);
	struct entry *entry;

	if (!executor)
		return;
	switch (kind) {
	case PTWHO_MARKER_POLL_START:
		executor_poll_start(tracker, executor, 0);
		break;
	case PTWHO_MARKER_EXECUTOR_IDLE:
		executor_drained(tracker, executor, 0);
		break;
	case PTWHO_MARKER_IDLE:
		executor_sleeps(tracker, executor, 0);
		break;
	case PTWHO_MARKER_TASK_EXEC_BEGIN:
		entry = get_entry(news);
		if (entry)
			task_exec_begin(tracker, executor, entry->task, 0);
		break;
	default:
		take_exec_end(news, executor);
	}
}

bool marker_is_trigger(uint64_t word)
{
	return word >> 48 == ptwho_marker_word(PTWHO_MARKER_TRIGGER, 0, 0) >> 48;
}

void markers_put(struct markers *markers, const struct identity *who, uint64_t word)
{
	struct news news = { markers, NULL, who, (uint32_t)word, (uint16_t)(word >> 32) };
	unsigned int kind = word >> 48 & 0xf;

	if (word >> 52 != PTWHO_MARKER_MAGIC || kind > PTWHO_MARKER_MORE_NAME)
		return;
	if (who->where == WHERE_UNKNOWN) {
		markers->dropped++;
		markers_gap(markers, markers->tracker->cpu);
		return;
	}
	news.program = get_program(markers, who);
	if (!news.program)
		return;
	if (kind == PTWHO_MARKER_TASK_NEW)
		take_new(&news);
	else if (kind <= PTWHO_MARKER_IDLE || kind == PTWHO_MARKER_TASK_EXEC_BEGIN ||
		 kind == PTWHO_MARKER_TASK_EXEC_END)
		take_executor_marker(&news, kind);
	else
		take_task_marker(&news, kind);
}

void markers_cut(struct markers *markers, uint32_t cpu)
{
	struct executor *executor;
	struct program *program;

	map_for_each(&markers->programs, program) {
		map_for_each(&program->executors, executor) {
			if (executor->cpu == cpu)
				executor_cut(markers->tracker, executor);
		}
	}
}

void markers_gap(struct markers *markers, uint32_t cpu)
{
	markers_cut(markers, cpu);
	tracker_doubt(markers->tracker, PTWHO_SOURCE_MARKERS);
}

static void end_program(struct markers *markers, struct program *program)
{
	struct executor *executor;
	struct entry *entry;

	map_for_each(&program->executors, executor) {
		executor_cut(markers->tracker, executor);
		forget(markers, &program->executors, executor);
	}
	map_for_each(&program->tasks, entry)
		end_entry(markers, program, entry, INFERRED);
	forget(markers, &markers->programs, program);
}

void markers_end_space(struct markers *markers, uint64_t vm_id, uint64_t cr3)
{
	struct program *program =
		map_find(&markers->programs, &(struct program_key){ vm_id, 0, cr3 });

	if (program)
		end_program(markers, program);
}

void markers_end_vm(struct markers *markers, uint64_t vm_id)
{
	struct program *program;

	map_for_each(&markers->programs, program) {
		const struct program_key *key = map_key(&markers->programs, program);

		if (vm_id && key->vm_id == vm_id)
			end_program(markers, program);
	}
}

void markers_init(struct markers *markers, struct tracker *tracker, const struct ptwho_host *host)
{
	*markers = (struct markers){ tracker, host, MAP_OF(struct program_key, struct program) };
}

void markers_done(struct markers *markers)
{
	struct program *program;

	map_for_each(&markers->programs, program)
		end_program(markers, program);
}
