// SPDX-License-Identifier: MIT
#include "cli/history/answer.h"

#include <errno.h>
#include <string.h>

#include "cli/history/names.h"
#include "cli/history/select.h"
#include "util/array.h"
#include "util/util.h"

struct line_reader {
	struct history_reader reader;
	struct answer *answer;
};

static struct answer *answer_of(struct history_reader *reader)
{
	return container_of(reader, struct line_reader, reader)->answer;
}

/*
 * A UUID is one VM on any host and under any name. A Proxmox VMID is so only within its cluster, so
 * the name has to agree too. Other ids, such as Firecracker's, may repeat on each host.
 */
static bool follows_vm(const struct subject *subject)
{
	const char *id = subject->vm_id;

	if (subject->kind == SUBJECT_HOLDER || strcmp(subject->what, WHAT_HOST) == 0)
		return false;
	return is_uuid(id) || (*id && !id[strspn(id, "0123456789")]);
}

static struct subject key_of(const struct subject *subject)
{
	struct subject key = *subject;

	key.pid = NO_ID;
	key.flags &= ~IDENTITY_DOUBTS;
	key.named_by = 0;
	if (key.kind == SUBJECT_VCPU)
		key.cgroup = NULL;
	if (follows_vm(subject))
		key.host = NULL;
	if (is_uuid(key.vm_id))
		key.vm = NULL;
	if (is_uuid(key.holder_vm_id))
		key.holder_vm = NULL;
	return key;
}

static void note_host(struct line *line, const char *host)
{
	for (size_t i = 0; i < line->host_count; i++) {
		if (line->hosts[i] == host)
			return;
	}
	if (array_reserve(&line->hosts, &line->host_capacity, line->host_count + 1))
		cli_need(NULL);
	line->hosts[line->host_count++] = host;
}

static void note_names(struct line *line, const struct subject *subject, int64_t date)
{
	struct subject before = line->is_seen ? line->who : *subject;

	if (!line->is_seen || date > line->last) {
		line->who = *subject;
		line->last = date;
	}
	line->is_seen = true;
	line->who.flags = before.flags | subject->flags;
	line->who.pid = before.pid == subject->pid ? before.pid : NO_ID;
	if (subject->kind == SUBJECT_VCPU)
		line->who.cgroup = "";
}

static bool wants_host(struct history_reader *reader, const struct subject *subject)
{
	return select_has_host(answer_of(reader)->question, subject->host);
}

static struct line *get_line(struct answer *answer, struct subject *subject)
{
	struct subject key;

	adopt_names(answer, subject);
	key = key_of(subject);
	return cli_need(map_get(&answer->lines, &key));
}

static int add_to_sum(struct history_reader *reader, const struct subject *lent, int64_t date,
		      const struct measures *measures)
{
	struct answer *answer = answer_of(reader);
	struct subject subject = *lent;
	struct line *line;

	if (!wants_host(reader, lent))
		return 0;
	line = get_line(answer, &subject);
	note_names(line, &subject, date);
	note_host(line, subject.host);
	measures_add(&line->sum, measures);
	if (select_has(answer, &subject)) {
		line->is_selected = true;
		line->selected += measures->of[MEASURE_TIME];
	}
	return 0;
}

static int add_to_previous(struct history_reader *reader, const struct subject *lent, int64_t date,
			   const struct measures *measures)
{
	struct answer *answer = answer_of(reader);
	struct subject subject = *lent;
	struct line *line;

	if (!wants_host(reader, lent))
		return 0;
	line = get_line(answer, &subject);
	note_names(line, &subject, date);
	measures_add(&line->previous, measures);
	line->is_selected |= select_has(answer, &subject);
	return 0;
}

/* Where the subject's sums for each step go, or NULL. */
static struct measures *find_steps(struct answer *answer, const struct subject *lent)
{
	struct subject subject = *lent;
	const struct line *line;

	if (!select_has_host(answer->question, lent->host))
		return NULL;
	line = get_line(answer, &subject);
	if (line->steps)
		return line->steps;
	return line->is_selected ? answer->others : NULL;
}

static bool wants_steps(struct history_reader *reader, const struct subject *subject)
{
	return find_steps(answer_of(reader), subject);
}

static int add_to_step(struct history_reader *reader, const struct subject *subject, int64_t date,
		       const struct measures *measures)
{
	struct answer *answer = answer_of(reader);
	struct measures *steps = find_steps(answer, subject);
	uint64_t step = ((uint64_t)date - answer->first_step) / answer->range.step;

	if (steps && step < answer->step_count)
		measures_add(&steps[step], measures);
	return 0;
}

static int add_to_hosts(struct history_reader *reader, const struct subject *subject, int64_t date,
			const struct measures *measures)
{
	struct answer *answer = answer_of(reader);
	struct subject loss = subject_of_kind(SUBJECT_LOSS);

	if (!wants_host(reader, subject))
		return 0;
	if (subject->kind == SUBJECT_HOST) {
		measures_add(&answer->host, measures);
		return 0;
	}
	loss.what = subject->what;
	return rowset_add(&answer->losses, &loss, measures);
}

static int compare_lines(const void *left, const void *right, void *context)
{
	const struct line *a = *(struct line *const *)left, *b = *(struct line *const *)right;
	enum measure sort = *(const enum measure *)context;

	if (a->sum.of[sort] != b->sum.of[sort])
		return a->sum.of[sort] > b->sum.of[sort] ? -1 : 1;
	if (a->previous.of[sort] != b->previous.of[sort])
		return a->previous.of[sort] > b->previous.of[sort] ? -1 : 1;
	for (int i = 0; i < SUBJECT_TEXTS; i++) {
		int order = strcmp(a->who.texts[i], b->who.texts[i]);

		if (order)
			return order;
	}
	return (a->who.vcpu > b->who.vcpu) - (a->who.vcpu < b->who.vcpu);
}

/* These rows let scripts add up to the total. In a ranking they would always be first. */
static bool is_remainder(const struct subject *who)
{
	if (who->kind == SUBJECT_VM || who->kind == SUBJECT_VCPU)
		return !strcmp(who->what, WHAT_HOST);
	return who->kind != SUBJECT_HOLDER && !strcmp(who->what, WHAT_IDLE);
}

static void rank(struct answer *answer)
{
	const struct question *question = answer->question;
	enum measure sort = question->sort;
	struct line *line;

	answer->shown = cli_need(calloc(map_count(&answer->lines) + 1, sizeof(struct line *)));
	map_for_each(&answer->lines, line) {
		if (is_remainder(&line->who) &&
		    (question->limit || question->format == OUTPUT_TABLE))
			line->is_selected = false;
		if (line->is_selected)
			answer->shown[answer->selected_count++] = line;
	}
	qsort_r(answer->shown, answer->selected_count, sizeof(struct line *), compare_lines, &sort);
	answer->shown_count = min_u64(answer->selected_count, question->limit ?: UINT64_MAX);
}

static int read_into(struct answer *answer, struct history_source *source, enum subject_kind kind,
		     __typeof__(add_to_sum) *add)
{
	struct line_reader lines = { { add == add_to_step ? wants_steps : wants_host, add },
				     answer };

	lines.reader.ignores_steps = add != add_to_step;
	return source->read(source, kind, &lines.reader);
}

static int count_steps(struct answer *answer)
{
	const struct history_range *range = &answer->range;

	if (!range->step)
		return 0;
	answer->first_step =
		range->origin + round_date_down(range->from - range->origin, range->step);
	answer->step_count = (range->to - answer->first_step - 1) / range->step + 1;
	return answer->step_count > MAX_STEPS ? -E2BIG : 0;
}

static int find_trends(struct answer *answer, struct history_source *source)
{
	if (answer->step_count * answer->shown_count > MAX_POINTS)
		return -E2BIG;
	for (size_t i = 0; i < answer->shown_count; i++)
		answer->shown[i]->steps =
			cli_need(calloc(answer->step_count, sizeof(struct measures)));
	if (answer->question->html)
		answer->others = cli_need(calloc(answer->step_count, sizeof(struct measures)));
	return read_into(answer, source, answer->question->kind, add_to_step);
}

/* Plans @range, and leaves only the selected hosts in its dates. */
static int plan(struct answer *answer, struct history_source *source, struct history_range *range)
{
	struct coverage *dates = &range->dates;
	int err = source->plan(source, range);
	size_t kept = 0;

	for (size_t i = 0; i < dates->count; i++) {
		if (select_has_host(answer->question, dates->stretches[i].boot.host))
			dates->stretches[kept++] = dates->stretches[i];
	}
	dates->count = kept;
	return err;
}

static int find_previous(struct answer *answer, struct history_source *source)
{
	int64_t earlier = (int64_t)answer->question->compare;
	int err;

	answer->before.from = answer->range.from - earlier;
	answer->before.to = answer->range.to - earlier;
	if (answer->before.to <= 0)
		return 0;
	err = plan(answer, source, &answer->before);
	if (!err)
		err = select_find_links(answer, source);
	if (!err)
		err = read_into(answer, source, answer->question->kind, add_to_previous);
	return err;
}

int answer_find(struct answer *answer, struct history_source *source)
{
	const struct question *question = answer->question;
	int err = question->compare ? find_previous(answer, source) : 0;

	if (!err)
		err = plan(answer, source, &answer->range);
	if (!err)
		err = answer->range.dates.count ? count_steps(answer) : -ENODATA;
	if (!err)
		err = select_find_links(answer, source);
	if (!err)
		err = read_into(answer, source, SUBJECT_HOST, add_to_hosts);
	if (!err)
		err = read_into(answer, source, SUBJECT_LOSS, add_to_hosts);
	if (err)
		return err;
	if (question->kind == SUBJECT_STALL)
		return answer_find_stalls(answer, source);

	err = read_into(answer, source, question->kind, add_to_sum);
	if (err)
		return err;
	rank(answer);
	return answer->step_count ? find_trends(answer, source) : 0;
}

bool answer_has_measure(const struct answer *answer, enum measure measure)
{
	if (!kind_has_measure(answer->question->kind, measure))
		return false;
	switch (measure) {
	case MEASURE_THROTTLED:
		return answer->range.flags & PTWHO_HOST_QUOTAS;
	case MEASURE_STEAL:
	case MEASURE_EXITS:
	case MEASURE_STALLS:
	case MEASURE_STALL_TIME:
	case MEASURE_WORST_STALL:
		return answer->range.flags & PTWHO_HOST_EXITS;
	default:
		return true;
	}
}

void answer_init(struct answer *answer, const struct question *question)
{
	*answer = (struct answer){
		.question = question,
		.texts = TEXT_POOL,
		.vm_ids = MAP_OF(const char *, const char *),
		.losses = EMPTY_ROWSET,
		.lines = MAP_OF(struct subject, struct line),
		.places = { .key_size = sizeof(const char *) },
	};
}

void answer_done(struct answer *answer)
{
	struct line *line;

	map_for_each(&answer->lines, line) {
		free(line->hosts);
		free(line->steps);
	}
	for (size_t i = 0; i < answer->stall_count; i++)
		free(answer->stalls[i].capture);
	map_clear(&answer->lines);
	map_clear(&answer->matches);
	map_clear(&answer->vm_ids);
	map_clear(&answer->places);
	text_pool_clear(&answer->texts);
	rowset_done(&answer->losses);
	coverage_done(&answer->range.dates);
	coverage_done(&answer->before.dates);
	free(answer->shown);
	free(answer->others);
	free(answer->stalls);
}
