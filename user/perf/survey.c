// SPDX-License-Identifier: MIT
/*
 * perf records neither CR3s nor VMCS addresses. This file infers the CR3 of each address space, and
 * the thread of each VMCS, from who was running while the trace shows it loaded.
 *
 * No single moment can decide that: the trace's times and the switch records' may differ a little,
 * and a thread starts on its predecessor's CR3. So each pairing gets "votes", weighted by how long
 * it was seen, and the one with the most wins.
 */
#include <stdlib.h>

#include "perf/tasks.h"
#include "perf/timestamps.h"
#include "perf/votes.h"
#include "util/array.h"
#include "util/util.h"

#define PAGE_OFFSET_BITS 0xfffull

/* One thread's time on a CPU in one address space. It lasts until the CPU's next run starts. */
struct run {
	uint64_t start;
	uint64_t space_id; /* 0 if it has none of its own */
	struct perf_ids ids;
	bool predates_trace;
	bool is_lost; /* the records of that time are, so nobody gets its votes */
};

struct runs {
	struct run *runs;
	size_t count, room;
};

/* Where an address space came from, and the CR3 that has the most votes for it so far. */
struct lineage {
	uint64_t parent;      /* by fork */
	uint64_t predecessor; /* by exec */
	uint64_t cr3, weight;
	/*
	 * The CR3 of its successor by exec, which cannot win here: it is loaded before perf reports
	 * the exec.
	 */
	uint64_t barred;
	uint64_t exec_time;
};

struct survey {
	struct record_sink sink;
	struct aux_stream_visitor visitor;
	struct recording *recording;
	struct map runs; /* by CPU */
	struct map cr3_votes, vmcs_votes;
	struct map lineages; /* by id */
	uint64_t pair_moves, pair_moves_unswitched, other_odd_moves;

	/* The state of the AUX stream that is being read. */
	struct aux_stream *aux_stream;
	const struct run *run, *last_run;
	uint64_t time, cr3, vmcs;
	uint64_t host_cr3; /* the last one, also while a guest runs */
	bool switched;	   /* there was a thread switch since CR3 last changed */
};

static int add_run(struct survey *survey, const struct ptwho_record *record,
		   const struct ptwho_thread *thread)
{
	struct runs *runs = map_get(&survey->runs, &record->cpu);
	struct lineage *lineage = map_get(&survey->lineages, &thread->space.id);

	if (!runs || !lineage || array_reserve(&runs->runs, &runs->room, runs->count + 1))
		return -ENOMEM;
	if (record->type == PTWHO_RECORD_EXEC && runs->count) {
		lineage->predecessor = runs->runs[runs->count - 1].space_id;
		lineage->exec_time = record->time;
	}
	runs->runs[runs->count++] = (struct run){ record->time,
						  thread->space.id,
						  { thread->pid, thread->tid },
						  !thread->born && thread->space.id >= OLDER_SPACES,
						  record->type == PTWHO_RECORD_SIDEBAND_LOST };
	return 0;
}

static int take_record(struct record_sink *sink, const struct ptwho_record *record,
		       const void *payload)
{
	struct survey *survey = container_of(sink, struct survey, sink);
	const struct ptwho_thread *thread = payload;
	const struct ptwho_image_copy *copy = payload;
	const struct ptwho_sideband_lost *lost = payload;
	struct lineage *lineage;

	switch (record->type) {
	case PTWHO_RECORD_IMAGE_COPY:
		lineage = map_get(&survey->lineages, &copy->to.id);
		if (lineage)
			lineage->parent = copy->from.id;
		return lineage ? 0 : -ENOMEM;
	case PTWHO_RECORD_SIDEBAND_LOST:
		return add_run(survey,
			       &(struct ptwho_record){ .type = record->type,
						       .cpu = record->cpu,
						       .time = lost->since },
			       &(struct ptwho_thread){ NO_TASK, NO_TASK });
	case PTWHO_RECORD_THREAD:
		return thread->flags & PTWHO_THREAD_RUNNING ? add_run(survey, record, thread) : 0;
	case PTWHO_RECORD_SWITCH:
	case PTWHO_RECORD_EXEC:
		return add_run(survey, record, thread);
	default:
		return 0;
	}
}

static int vote(struct survey *survey, uint64_t until)
{
	const struct run *run = survey->run;
	bool in_guest = survey->cr3 & CR3_GUEST;
	struct ballot ballot = { run->space_id, survey->cr3 };
	struct votes *votes;

	if (in_guest)
		ballot = (struct ballot){ run->ids.tid, survey->vmcs };
	if (!run->space_id || !ballot.address || until <= run->start)
		return 0;
	/* Steps that could not be dated all get one time, which says nothing of their thread. */
	if (until == survey->time)
		return 0;
	survey->time = max_u64(survey->time, run->start);
	votes = map_get(in_guest ? &survey->vmcs_votes : &survey->cr3_votes, &ballot);
	if (!votes)
		return -ENOMEM;
	if (!votes->weight || survey->time < votes->first) {
		votes->first = survey->time;
		votes->ids = run->ids;
		votes->space_id = run->space_id;
		votes->predates_trace = run->predates_trace;
	}
	votes->vmm_cr3 = survey->host_cr3 ?: votes->vmm_cr3;
	votes->last = max_u64(votes->last, until);
	votes->weight += until - survey->time;
	return 0;
}

static int vote_until(struct survey *survey, uint64_t time)
{
	int err = 0;

	time = max_u64(time, survey->time);
	while (!err && survey->run < survey->last_run && survey->run[1].start <= time) {
		const struct run *run = survey->run;

		err = vote(survey, run[1].start);
		survey->time = run[1].start;
		survey->switched = true;
		survey->run++;
		/* When perf follows tasks, a task's trace ends before the next CR3 is loaded. */
		if (survey->recording->follows_tasks && run->ids.tid != NO_TASK &&
		    run->ids.tid != run[1].ids.tid)
			survey->cr3 = survey->host_cr3 = 0;
	}
	if (!err && survey->run)
		err = vote(survey, time);
	survey->time = time;
	return err;
}

/* Whether the trace is at a time whose switch records are missing. */
static bool lacks_switches(const struct survey *survey)
{
	const struct run *run = survey->run;

	return survey->recording->has_switches &&
	       (!run || survey->time < run->start || run->is_lost);
}

/*
 * Collects the evidence for has_pti(). Under PTI, a CR3 with bit 12 set is reached only from the
 * same CR3 with that bit clear, and with no thread switch.
 */
static void count_cr3_change(struct survey *survey, uint64_t from, uint64_t to)
{
	if (!from || from == to || (from | to) & CR3_GUEST || lacks_switches(survey))
		return;
	if ((from ^ to) == PTI_USER_HALF) {
		survey->pair_moves++;
		survey->pair_moves_unswitched += !survey->switched;
	} else if ((from | to) & PTI_USER_HALF) {
		survey->other_odd_moves++;
	}
}

static bool has_pti(const struct survey *survey)
{
	return survey->pair_moves > 4 * survey->other_odd_moves &&
	       4 * survey->pair_moves_unswitched > survey->pair_moves;
}

static int note_entry(struct survey *survey)
{
	struct votes *entry =
		map_get(&survey->vmcs_votes, &(struct ballot){ FIRST_ENTRY, survey->vmcs });

	if (entry && (!entry->vmm_cr3 || survey->time < entry->first))
		*entry = (struct votes){ .first = survey->time, .vmm_cr3 = survey->host_cr3 };
	return entry ? 0 : -ENOMEM;
}

static int take_step(struct aux_stream_visitor *visitor, const struct step *step)
{
	struct survey *survey = container_of(visitor, struct survey, visitor);
	uint64_t cr3 = step->value & (~PAGE_OFFSET_BITS | CR3_GUEST);
	int err = step->kind == STEP_PACKET ? 0 : vote_until(survey, step->time);

	if (step->kind == STEP_CR3) {
		if (!(step->flags & STEP_RESTATED))
			count_cr3_change(survey, survey->cr3, cr3);
		survey->cr3 = cr3;
		if (!(cr3 & CR3_GUEST))
			survey->host_cr3 = cr3;
		else if (!err && survey->host_cr3)
			err = note_entry(survey);
		survey->switched = false;
	} else if (step->kind == STEP_VMCS) {
		survey->vmcs = step->value;
	} else if (step->kind == STEP_LOSS) {
		survey->cr3 = survey->host_cr3 = survey->vmcs = 0;
	}
	return err;
}

static int collect_votes(struct survey *survey, struct aux_stream *aux_stream)
{
	const struct runs *runs = map_find(&survey->runs, &aux_stream->cpu);
	int err;

	survey->run = runs ? runs->runs : NULL;
	survey->last_run = runs ? runs->runs + runs->count - 1 : NULL;
	survey->time = survey->cr3 = survey->host_cr3 = survey->vmcs = 0;
	survey->visitor = (struct aux_stream_visitor){ .step = take_step };
	err = perf_date_aux_stream(survey->recording, aux_stream, &survey->visitor);
	return err ?: vote_until(survey, aux_stream->end);
}

/* Under PTI, adds the votes for each user CR3 to those for its kernel CR3. */
static int fold_pairs(struct survey *survey)
{
	struct votes *user;

	map_for_each(&survey->cr3_votes, user) {
		struct ballot ballot = *(const struct ballot *)map_key(&survey->cr3_votes, user);
		struct votes *kernel;

		if (!(ballot.address & PTI_USER_HALF))
			continue;
		ballot.address &= ~PTI_USER_HALF;
		kernel = map_get(&survey->cr3_votes, &ballot);
		if (!kernel)
			return -ENOMEM;
		if (!kernel->weight)
			*kernel = *user;
		else
			kernel->weight += user->weight;
		user->weight = 0;
	}
	return 0;
}

static void count_cr3_votes(struct survey *survey)
{
	struct lineage *lineage;
	struct votes *votes;

	map_for_each(&survey->lineages, lineage)
		lineage->cr3 = lineage->weight = 0;
	map_for_each(&survey->cr3_votes, votes) {
		const struct ballot *ballot = map_key(&survey->cr3_votes, votes);

		lineage = map_find(&survey->lineages, &ballot->voter);
		if (votes->weight > lineage->weight && ballot->address != lineage->barred) {
			lineage->cr3 = ballot->address;
			lineage->weight = votes->weight;
		}
	}
}

/*
 * Rules out, for each address space, the CR3 of its successor by exec. Returns whether that changed
 * anything.
 */
static bool bar_successors(struct survey *survey)
{
	struct lineage *lineage;
	bool changed = false;

	map_for_each(&survey->lineages, lineage) {
		struct lineage *before = map_find(&survey->lineages, &lineage->predecessor);

		if (lineage->predecessor && before->barred != lineage->cr3) {
			before->barred = lineage->cr3;
			changed = true;
		}
	}
	return changed;
}

static int publish_space(struct survey *survey, const struct lineage *lineage)
{
	const struct lineage *parent = map_find(&survey->lineages, &lineage->parent);
	const uint64_t *id = map_key(&survey->lineages, lineage);
	struct space *space = map_get(&survey->recording->spaces, id);
	const struct votes *early = map_find(
		&survey->cr3_votes, &(struct ballot){ lineage->predecessor, lineage->cr3 });

	if (!space)
		return -ENOMEM;
	space->cr3 = lineage->cr3;
	if (parent && parent->cr3 == lineage->cr3)
		space->shares = lineage->parent;
	if (!early || early->first >= lineage->exec_time)
		return 0;
	return perf_add_note(survey->recording, &(struct note){ .kind = NOTE_EXEC_BEGIN,
								.time = early->first,
								.cpu = PTWHO_NO_CPU,
								.ids = early->ids,
								.space_id = *id });
}

/* Each recount settles one more exec in a chain of execs. */
#define MAX_RECOUNTS 8

static int elect_cr3s(struct survey *survey)
{
	struct lineage *lineage;
	int err = 0;

	if (has_pti(survey)) {
		survey->recording->host.flags |= PTWHO_HOST_PTI;
		err = fold_pairs(survey);
	}
	count_cr3_votes(survey);
	for (int i = 0; i < MAX_RECOUNTS && bar_successors(survey); i++)
		count_cr3_votes(survey);
	map_for_each(&survey->lineages, lineage) {
		if (!err && lineage->cr3)
			err = publish_space(survey, lineage);
	}
	return err;
}

static int add_switch(struct survey *survey, enum note_kind kind, uint64_t time)
{
	return perf_add_note(survey->recording,
			     &(struct note){ .kind = kind,
					     .time = time,
					     .ids = { NO_TASK, survey->aux_stream->tid },
					     .other = { NO_TASK, NO_TASK } });
}

static int take_pause(struct aux_stream_visitor *visitor, uint64_t from, uint64_t to)
{
	struct survey *survey = container_of(visitor, struct survey, visitor);

	return add_switch(survey, NOTE_OUT, from) ?: add_switch(survey, NOTE_IN, to);
}

/*
 * With --per-thread there are no switch records, so make them up: the thread ran whenever its
 * tracing was on.
 */
static int find_thread_switches(struct survey *survey)
{
	struct aux_stream *aux_stream;
	int err = 0;

	survey->visitor = (struct aux_stream_visitor){ .pause = take_pause };
	map_for_each(&survey->recording->aux_streams, aux_stream) {
		survey->aux_stream = aux_stream;
		if (!err)
			err = perf_date_aux_stream(survey->recording, aux_stream, &survey->visitor);
		if (!err && aux_stream->start) {
			survey->recording->has_switches = true;
			err = add_switch(survey, NOTE_IN, aux_stream->start);
		}
	}
	return err;
}

static int list_runs(struct survey *survey)
{
	struct recording *recording = survey->recording;
	struct tasks tasks;
	int err;

	perf_sort_notes(recording);
	err = perf_date_losses(recording);
	if (err)
		return err;
	perf_sort_notes(recording);
	err = recording->info.per_cpu ? perf_find_first_threads(recording) :
					find_thread_switches(survey);
	if (err || !recording->has_switches)
		return err;
	perf_sort_notes(recording);
	tasks_init(&tasks, recording, &survey->sink);
	err = tasks_walk(&tasks, UINT64_MAX);
	tasks_done(&tasks);
	return err;
}

int perf_survey(struct recording *recording)
{
	struct survey survey = {
		.sink.put = take_record,
		.recording = recording,
		.runs = MAP_OF(uint32_t, struct runs),
		.cr3_votes = MAP_OF(struct ballot, struct votes),
		.vmcs_votes = MAP_OF(struct ballot, struct votes),
		.lineages = MAP_OF(uint64_t, struct lineage),
	};
	int err = list_runs(&survey);
	struct aux_stream *aux_stream;
	struct runs *runs;

	map_for_each(&recording->aux_streams, aux_stream) {
		if (!err)
			err = collect_votes(&survey, aux_stream);
	}
	if (!err)
		err = elect_cr3s(&survey);
	if (!err)
		err = perf_elect_vcpus(recording, &survey.vmcs_votes);
	perf_sort_notes(recording);

	map_for_each(&survey.runs, runs)
		free(runs->runs);
	map_clear(&survey.runs);
	map_clear(&survey.cr3_votes);
	map_clear(&survey.vmcs_votes);
	map_clear(&survey.lineages);
	return err;
}
