// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "attrib/state.h"
#include "clock/guest_tsc.h"

/* These follow 256 busy CPUs, and leave the host's other cores to its VMs. */
#define LIVE_THREADS 5

/* With more groups than threads, a thread that finishes early finds more to do. */
#define GROUPS_PER_THREAD 4

/*
 * An index is summed up and emptied when it outgrows its share of these. Host processes come and go
 * by the million, whereas VMs stay, and their identities would only be interned again.
 */
#define MAX_HOST_IDENTITIES  (16u << 10)
#define MAX_IDENTITIES	     (256u << 10)
#define MIN_GROUP_IDENTITIES 1024

struct cpu *analysis_add_cpu(struct analysis *analysis, uint32_t number)
{
	struct cpu_group *group = &analysis->groups[number % analysis->group_count];
	struct cpu *cpu = calloc(1, sizeof(*cpu)), **link = &analysis->first_cpu;

	if (!cpu)
		return NULL;
	stream_init(&cpu->stream, &analysis->machine.host, &analysis->guest_tscs);
	cpu_context_init(&cpu->context, &analysis->machine, &group->index, number);
	cpu->context.sideband_gaps = analysis->host_gaps;
	cpu->context.switch_gaps = analysis->switch_gaps;

	while (*link && (*link)->context.open.cpu < number)
		link = &(*link)->next;
	cpu->next = *link;
	*link = cpu;
	cpu->next_in_group = group->first_cpu;
	group->first_cpu = cpu;
	analysis->cpu_count++;
	return analysis->cpus[number] = cpu;
}

static bool hears_all(const struct listener *listener, const struct selection *selection)
{
	if (!selection || listener->hears == HEARS_ALL)
		return true;
	return listener->hears == HEARS_SELECTED_TIME && !selection_cuts_time(selection);
}

/* Returns the bytes of all their memos. */
static size_t arrange_listeners(struct analysis *analysis)
{
	struct machine *machine = &analysis->machine;
	struct listener **all = &machine->hear_all_spans, **some = &machine->hear_selected_spans;
	size_t memo_bytes = 0;

	if (analysis->selection && !selection_is_all(analysis->selection))
		machine->selection = analysis->selection;
	analysis->machine.by_epochs = true;
	for (struct listener *listener = machine->listeners; listener; listener = listener->next) {
		struct listener ***end = hears_all(listener, machine->selection) ? &all : &some;

		memo_bytes += listener->memo_bytes;
		listener->memo_offset = memo_bytes + sizeof(struct identity_notes);
		listener->next_for_spans = NULL;
		if (listener->span || listener->spans) {
			**end = listener;
			*end = &listener->next_for_spans;
		}
		analysis->machine.by_epochs &= listener->sums;
		analysis->counts_exits |= listener->exits != NULL;
		analysis->times_exits |= listener->times_exits;
		machine->has_step_listeners |= listener->step != NULL;
	}
	machine->owners.places_threads = !machine->by_epochs;
	return memo_bytes;
}

int analysis_start(struct analysis *analysis)
{
	unsigned int threads = analysis->ahead.pool ? pool_threads(analysis->ahead.pool) : 1;
	size_t memo_bytes = arrange_listeners(analysis);
	unsigned int count =
		analysis->machine.by_epochs && threads > 1 ? GROUPS_PER_THREAD * threads : 1;
	struct cpu_group *groups = calloc(count, sizeof(*groups));

	if (!groups)
		return -ENOMEM;
	for (unsigned int i = 0; i < count; i++) {
		groups[i].analysis = analysis;
		identity_index_init(&groups[i].index, memo_bytes, analysis->machine.selection);
	}
	analysis->groups = groups;
	analysis->group_count = count;
	return 0;
}

static bool is_zero(const uint64_t *memo, size_t bytes)
{
	uint64_t bits = 0;

	for (size_t i = 0; i < bytes / sizeof(*memo); i++)
		bits |= memo[i];
	return !bits;
}

/* Returns 1 if a listener had summed anything for it, else 0, or a negative errno. */
static int collect_identity(struct analysis *analysis, const struct identity *who)
{
	int used = 0;

	for (struct listener *to = analysis->machine.listeners; to; to = to->next) {
		void *memo = listener_memo(to, who);
		int err;

		if (!to->collect || is_zero(memo, to->memo_bytes))
			continue;
		err = to->collect(to, who, memo);
		memset(memo, 0, to->memo_bytes);
		if (err)
			return err;
		used = 1;
	}
	return used;
}

static bool is_overfull(const struct analysis *analysis, const struct identity_index *index)
{
	unsigned int shares = min_u64(analysis->group_count, analysis->cpu_count);
	/* A guest chooses its CR3s, and any number of them may stand for one identity. */
	size_t count = max_u64(map_count(&index->identities), index->shortcut_count);

	return count >= MIN_GROUP_IDENTITIES &&
	       (index->host_count >= MAX_HOST_IDENTITIES / shares ||
		count >= MAX_IDENTITIES / shares);
}

/* Also empties the index if it is too large, or if most of it has gone unused since last time. */
static int collect_group(struct analysis *analysis, struct cpu_group *group)
{
	struct map *identities = &group->index.identities;
	size_t used = 0, count = map_count(identities);
	void *value;

	map_for_each(identities, value) {
		int result = collect_identity(analysis, map_key(identities, value));

		if (result < 0)
			return result;
		used += result;
	}
	if (!is_overfull(analysis, &group->index) &&
	    (count < MIN_GROUP_IDENTITIES || 2 * used >= count))
		return 0;
	for (struct cpu *cpu = group->first_cpu; cpu; cpu = cpu->next_in_group)
		cpu_context_forget_identities(&cpu->context);
	identity_index_clear(&group->index);
	return 0;
}

static int collect_all(struct analysis *analysis)
{
	int err = 0;

	for (unsigned int i = 0; i < analysis->group_count && !err; i++)
		err = collect_group(analysis, &analysis->groups[i]);
	for (struct listener *to = analysis->machine.listeners; to && !err; to = to->next)
		err = to->gather ? to->gather(to) : 0;
	return err;
}

static int take_at_once(struct analysis *analysis, uint64_t limit)
{
	int err = analysis->machine.by_epochs ? take_epoch(analysis, limit) :
						take_in_order(analysis, limit);

	analysis->now = max_u64(analysis->now, min_u64(limit, analysis->newest));
	record_queue_release(&analysis->sideband);
	for (struct cpu *cpu = analysis->first_cpu; cpu; cpu = cpu->next)
		intake_recount(analysis, cpu);
	analysis->left_bytes = held_bytes(analysis);
	for (struct listener *to = analysis->machine.listeners; to && !err; to = to->next)
		err = to->settled ? to->settled(to) : 0;
	for (unsigned int i = 0; i < analysis->group_count && !err; i++) {
		if (is_overfull(analysis, &analysis->groups[i].index))
			err = collect_group(analysis, &analysis->groups[i]);
	}
	return err;
}

uint64_t analysis_first_step(const struct analysis *analysis)
{
	uint64_t first = UINT64_MAX;

	for (const struct cpu *cpu = analysis->first_cpu; cpu; cpu = cpu->next)
		first = min_u64(first, first_step_time(cpu));
	return first;
}

uint64_t analysis_untraced_until(const struct analysis *analysis)
{
	uint64_t until = analysis_first_step(analysis);

	for (const struct cpu *cpu = analysis->first_cpu; cpu; cpu = cpu->next) {
		if (!cpu_context_is_stopped(&cpu->context))
			return 0;
		if (cpu->stream.active)
			until = min_u64(until, cpu->stream.reached);
	}
	return until;
}

static uint64_t first_held_time(const struct analysis *analysis)
{
	return min_u64(record_queue_time(&analysis->sideband), analysis_first_step(analysis));
}

/* After a long wait, seconds are due at once. Indexes can be emptied only between the pieces. */
static int take_through(struct analysis *analysis, uint64_t limit)
{
	for (;;) {
		uint64_t first = first_held_time(analysis);
		int err;

		if (first >= limit || limit - first <= 2 * MAX_EPOCH_NS)
			return take_at_once(analysis, limit);
		err = take_at_once(analysis,
				   max_u64(first + MAX_EPOCH_NS, min_u64(analysis->now, limit)));
		if (err)
			return err;
	}
}

static int ring(struct analysis *analysis)
{
	uint64_t next = first_held_time(analysis);
	int err;

	analysis->is_ringing = true;
	err = analysis->alarm->ring(analysis->alarm, next);
	analysis->is_ringing = false;
	return err;
}

int analysis_take_until(struct analysis *analysis, uint64_t limit)
{
	struct analysis_alarm *alarm = analysis->alarm;
	int err = 0;

	while (!err && alarm && alarm->time <= limit && alarm->time < analysis->newest)
		err = take_through(analysis, alarm->time) ?: ring(analysis);
	return err ?: take_through(analysis, limit);
}

int analysis_catch_up(struct analysis *analysis)
{
	if (analysis->is_ringing || analysis->due <= analysis->now)
		return 0;
	return analysis_take_until(analysis, analysis->due);
}

int analysis_finish(struct analysis *analysis)
{
	int err = intake_finish(analysis) ?: analysis_take_until(analysis, UINT64_MAX);

	/* A listener that has had enough still leaves the others their sums. */
	return err && err != SINK_HAS_ENOUGH ? err : collect_all(analysis) ?: err;
}

/* Between epochs, the owners have only their latest values. */
static void move_to_now(const struct analysis *analysis, struct cpu *cpu)
{
	/* While a listener hears a step, that step is ahead of .now. */
	uint64_t time = max_u64(analysis->now, cpu->context.view.at.time);

	cpu_context_move_to(&cpu->context, (struct instant){ time, STEP_RANK });
}

int analysis_cut(struct analysis *analysis)
{
	int err = analysis->epoch_error ?: intake_decode(analysis);

	err = err ?: analysis_catch_up(analysis);
	for (struct cpu *cpu = analysis->first_cpu; cpu && !err; cpu = cpu->next) {
		move_to_now(analysis, cpu);
		err = cpu_context_cut(&cpu->context, min_u64(analysis->now, cpu->stream.reached));
	}
	return err ?: collect_all(analysis);
}

void analysis_set_alarm(struct analysis *analysis, struct analysis_alarm *alarm)
{
	analysis->alarm = alarm;
}

uint64_t analysis_now(const struct analysis *analysis)
{
	return analysis->now;
}

uint64_t analysis_due(const struct analysis *analysis)
{
	return max_u64(analysis->now, analysis->due);
}

const struct ptwho_host *analysis_host(const struct analysis *analysis)
{
	return &analysis->machine.host;
}

bool analysis_met_skz84(const struct analysis *analysis)
{
	for (const struct cpu *cpu = analysis->first_cpu; cpu; cpu = cpu->next) {
		if (cpu->stream.clock.corrupt_tmas && !cpu->stream.signature)
			return true;
	}
	return false;
}

const struct identity *analysis_running(struct analysis *analysis, uint32_t number)
{
	static const struct identity nobody = NOBODY;
	struct cpu *cpu = number < PTWHO_MAX_CPUS ? analysis->cpus[number] : NULL;

	if (!cpu)
		return &nobody;
	if (!analysis->machine.by_epochs)
		move_to_now(analysis, cpu);
	return cpu_context_identity(&cpu->context) ?: &nobody;
}

const struct owners *analysis_owners(const struct analysis *analysis)
{
	return &analysis->machine.owners;
}

const struct cgroups *analysis_cgroups(const struct analysis *analysis)
{
	return &analysis->machine.cgroups;
}

void analysis_forget_cgroups(struct analysis *analysis)
{
	cgroups_forget_unused(&analysis->machine.cgroups);
}

bool analysis_clip(const struct analysis *analysis, uint32_t number, uint64_t *start, uint64_t *end)
{
	const struct cpu *cpu = number < PTWHO_MAX_CPUS ? analysis->cpus[number] : NULL;

	if (!cpu || !cpu->began)
		return false;
	*start = max_u64(*start, cpu->began);
	*end = min_u64(*end, cpu->stream.reached);
	return *start <= *end;
}

void analysis_identify(const struct analysis *analysis, const struct ptwho_thread *thread,
		       struct identity *who)
{
	*who = NOBODY;
	identify_host(&analysis->machine.owners, NULL, thread, thread->space.root, who);
	who->cgroup = owners_cgroup_of_thread(&analysis->machine.owners, thread->tid);
	who->host_cgroup = who->cgroup;
}

void analysis_listen(struct analysis *analysis, struct listener *listener)
{
	struct listener **link = &analysis->machine.listeners;

	while (*link)
		link = &(*link)->next;
	listener->next = NULL;
	*link = listener;
}

void analysis_select(struct analysis *analysis, struct selection *selection)
{
	analysis->selection = selection;
	selection->paths = &analysis->machine.cgroups;
}

int analysis_use_threads(struct analysis *analysis, unsigned int threads)
{
	analysis->ahead.pool = pool_new(threads ?: default_threads());
	if (!analysis->ahead.pool)
		return -ENOMEM;
	analysis->sink.ahead = &analysis->ahead;
	return 0;
}

int analysis_follow_live(struct analysis *analysis)
{
	analysis->is_live = true;
	return analysis_use_threads(analysis, LIVE_THREADS);
}

struct record_sink *analysis_sink(struct analysis *analysis)
{
	return &analysis->sink;
}

int analysis_new(struct analysis **ret)
{
	struct analysis *analysis = calloc(1, sizeof(*analysis));

	if (!analysis)
		return -ENOMEM;
	analysis->sink.put = intake_put;
	analysis->guest_tscs = MAP_OF(uint64_t, struct guest_tsc);
	cgroups_init(&analysis->machine.cgroups);
	owners_init(&analysis->machine.owners, &analysis->machine.cgroups);
	*ret = analysis;
	return 0;
}

void analysis_free(struct analysis *analysis)
{
	if (!analysis)
		return;
	pool_free(analysis->ahead.pool);
	for (struct cpu *cpu = analysis->first_cpu, *next; cpu; cpu = next) {
		next = cpu->next;
		stream_done(&cpu->stream);
		free(cpu->undecoded);
		free(cpu->calls);
		free(cpu->exits);
		free(cpu);
	}
	for (unsigned int i = 0; i < analysis->group_count; i++)
		identity_index_clear(&analysis->groups[i].index);
	free(analysis->groups);
	record_queue_done(&analysis->sideband);
	heap_done(&analysis->turns);
	heap_done(&analysis->active_cpus);
	map_clear(&analysis->guest_tscs);
	owners_clear(&analysis->machine.owners);
	cgroups_done(&analysis->machine.cgroups);
	free(analysis);
}
