// SPDX-License-Identifier: MIT
#include "cli/history/print.h"

#include <stdio.h>
#include <string.h>

#include "cli/common/json.h"
#include "cli/common/session.h"
#include "cli/history/gaps.h"
#include "cli/history/names.h"
#include "util/cgroup_label.h"
#include "util/date.h"
#include "util/util.h"

#define SPARKLINE_COLUMNS 48

struct printer {
	const struct answer *answer;
	struct table *table;
	struct map steals; /* with --by holder: from a host and a VM to all of its steal */
	char previous_keys[MEASURES][32];
};

struct victim {
	const char *host, *vm, *vm_id;
};

static uint64_t *steal_of(struct printer *printer, const struct subject *who)
{
	struct victim key = { who->host, is_uuid(who->vm_id) ? NULL : who->vm, who->vm_id };

	return cli_need(map_get(&printer->steals, &key));
}

/* What a line's share is a share of. */
static uint64_t whole_of(struct printer *printer, const struct line *line)
{
	if (line->who.kind == SUBJECT_HOLDER)
		return *steal_of(printer, &line->who);
	if (line->who.kind != SUBJECT_HOST)
		return answer_total(printer->answer);
	return cpu_time_of(&line->sum);
}

static void text_cell(struct table *table, const char *key, const char *text)
{
	table_text(table, key, *text ? text : NULL);
}

static int compare_texts(const void *left, const void *right)
{
	return strcmp(*(const char *const *)left, *(const char *const *)right);
}

/* Those of a VM that has migrated, with commas between them. */
static void hosts_cell(struct table *table, const char *key, const struct line *line)
{
	char *text = NULL;
	size_t size;
	FILE *out = cli_need(open_memstream(&text, &size));

	if (line->host_count)
		qsort(line->hosts, line->host_count, sizeof(*line->hosts), compare_texts);
	for (size_t i = 0; i < line->host_count; i++)
		fprintf(out, "%s%s", i ? "," : "", line->hosts[i]);
	if (fclose(out))
		cli_need(NULL);
	text_cell(table, key, text);
	free(text);
}

static void name_cells(const struct printer *printer, const struct line *line)
{
	const struct subject *subject = &line->who;
	struct identity who = identity_of_subject(subject);
	bool is_holder = subject->kind == SUBJECT_HOLDER;
	struct table *table = printer->table;

	table_text(table, "host", subject->host);
	if (subject->kind == SUBJECT_HOST)
		return;
	hosts_cell(table, "hosts", line);
	identity_cells(table, &who, *subject->cgroup && !is_holder ? subject->cgroup : NULL);
	/* Those cells count as a later release's, and so would come after the rest in CSV. */
	table_since(table, RELEASE_0_2);
	text_cell(table, "what", subject->what);
	if (subject->kind == SUBJECT_CGROUP)
		table_text(table, "name", label_line(printer->answer, line).text);
	if (!is_holder)
		return;
	table_text(table, "holder", label_line_holder(printer->answer, line).text);
	text_cell(table, "holder_vm", subject->holder_vm);
	text_cell(table, "holder_vm_id", subject->holder_vm_id);
	text_cell(table, "holder_comm", subject->comm);
	text_cell(table, "holder_cgroup", subject->cgroup);
}

static void measure_cells(const struct printer *printer, const struct measures *measures,
			  bool is_previous)
{
	const struct answer *answer = printer->answer;

	for (int i = 0; i < MEASURES; i++) {
		const char *key = is_previous ? printer->previous_keys[i] : measure_names[i];

		if (!kind_has_measure(answer->question->kind, i))
			continue;
		if (answer_has_measure(answer, i) && (!is_previous || answer->before.dates.count))
			table_number(printer->table, key, measures->of[i]);
		else
			table_null(printer->table, key);
	}
}

static void script_cells(struct printer *printer, const struct line *line)
{
	const struct answer *answer = printer->answer;
	enum measure sort = answer->question->sort;
	struct table *table = printer->table;

	name_cells(printer, line);
	measure_cells(printer, &line->sum, false);
	table_share(table, "share", line->sum.of[MEASURE_TIME], whole_of(printer, line));
	table_number(table, "selected", line->selected);
	if (!answer->question->compare)
		return;
	measure_cells(printer, &line->previous, true);
	if (answer->before.dates.count)
		table_signed(table, "change",
			     (int64_t)(line->sum.of[sort] - line->previous.of[sort]));
	else
		table_null(table, "change");
}

static void step_cells(struct printer *printer, const struct line *line, size_t step)
{
	const struct history_range *range = &printer->answer->range;
	int64_t start = answer_step_date(printer->answer, step);
	int64_t end = start + range->step < range->to ? start + range->step : range->to;

	start = start > range->from ? start : range->from;
	table_signed(printer->table, "start", start);
	table_signed(printer->table, "end", end);
	table_text(printer->table, "date", format_exact_date(start).text);
	name_cells(printer, line);
	measure_cells(printer, &line->steps[step], false);
}

static void print_steps(struct printer *printer)
{
	const struct answer *answer = printer->answer;
	static const struct measures none;

	for (size_t step = 0; step < answer->step_count; step++) {
		for (size_t i = 0; i < answer->shown_count; i++) {
			if (!memcmp(&answer->shown[i]->steps[step], &none, sizeof(none)))
				continue;
			step_cells(printer, answer->shown[i], step);
			table_end_row(printer->table);
		}
	}
}

/*
 * A column has as many steps as it takes to fit. Its height is its rate, so one that has data for
 * only a part of its time is not too low. One that has none is a dot.
 */
static void trend_cells(const struct printer *printer, const struct line *line)
{
	static const char *const bars[] = { "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" };
	const struct answer *answer = printer->answer;
	size_t width = (answer->step_count + SPARKLINE_COLUMNS - 1) / SPARKLINE_COLUMNS, count = 0;
	enum measure sort = answer->question->sort;
	double heights[SPARKLINE_COLUMNS], top = 0;
	char text[4 * SPARKLINE_COLUMNS], *at = text;
	uint64_t peak = 0;

	for (size_t first = 0; first < answer->step_count; first += width, count++) {
		uint64_t covered = gaps_covered(&answer->range, answer_step_date(answer, first),
						answer_step_date(answer, first + width));
		struct measures sum = {};

		for (size_t step = first; step < min_u64(first + width, answer->step_count);
		     step++) {
			measures_add(&sum, &line->steps[step]);
			peak = max_u64(peak, line->steps[step].of[sort]);
		}
		heights[count] = covered ? (double)sum.of[sort] : -1;
		if (covered && sort != MEASURE_WORST_STALL)
			heights[count] /= (double)covered;
		top = heights[count] > top ? heights[count] : top;
	}
	for (size_t i = 0; i < count; i++)
		at = stpcpy(at, heights[i] < 0 ?
					"·" :
					bars[top > 0 ? (int)(7.5 * heights[i] / top + 0.25) : 0]);
	table_quantity(printer->table, "peak", peak, format_measure(sort, peak).text);
	table_text(printer->table, "trend", text);
}

/* A table has no room for all. */
static bool is_for_people(const struct answer *answer, enum measure measure)
{
	const struct question *question = answer->question;

	if (!answer_has_measure(answer, measure))
		return false;
	if (measure == question->sort || measure == MEASURE_TIME)
		return true;
	if (question->step || question->compare)
		return false;
	if (measure == MEASURE_SWITCHES)
		return question->kind == SUBJECT_PROCESS;
	return measure != MEASURE_STALL_TIME && measure != MEASURE_STALLS;
}

static void people_cells(struct printer *printer, const struct line *line)
{
	const struct answer *answer = printer->answer;
	enum measure sort = answer->question->sort;
	const struct subject *who = &line->who;
	struct table *table = printer->table;

	table_text(table, who->kind == SUBJECT_HOLDER ? "vm" : subject_kinds[who->kind].name,
		   label_line(answer, line).text);
	if (who->kind == SUBJECT_HOLDER)
		table_text(table, "held_by", label_line_holder(answer, line).text);
	if (who->kind != SUBJECT_HOST && !gaps_only_host(&answer->range))
		hosts_cell(table, "host", line);
	for (int i = 0; i < MEASURES; i++) {
		if (is_for_people(answer, i))
			table_quantity(table, measure_names[i], line->sum.of[i],
				       format_measure(i, line->sum.of[i]).text);
		if (i == MEASURE_TIME)
			table_share(table, "share", line->sum.of[i], whole_of(printer, line));
	}
	if (answer->before.dates.count) {
		uint64_t before = line->previous.of[sort];

		table_quantity(table, "before", before, format_measure(sort, before).text);
		table_quantity(table, "change", 0, format_change(before, line->sum.of[sort]).text);
	}
	if (line->steps)
		trend_cells(printer, line);
	if (who->kind == SUBJECT_PROCESS)
		table_text(table, "cgroup", *who->cgroup ? cgroup_label(who->cgroup).text : NULL);
}

static void print_lines(const struct answer *answer, struct table *table)
{
	struct printer printer = { answer, table, MAP_OF(struct victim, uint64_t) };
	bool for_people = table_format(table) == OUTPUT_TABLE;
	bool by_step = answer->step_count && !for_people;
	const struct line *line;

	for (int i = 0; i < MEASURES; i++)
		sprintf(printer.previous_keys[i], "previous_%s", measure_names[i]);
	map_for_each(&answer->lines, line) {
		if (line->who.kind == SUBJECT_HOLDER)
			*steal_of(&printer, &line->who) += line->sum.of[MEASURE_TIME];
	}
	if (by_step)
		print_steps(&printer);
	for (size_t i = 0; i < answer->shown_count && !by_step; i++) {
		(for_people ? people_cells : script_cells)(&printer, answer->shown[i]);
		table_end_row(table);
	}
	if (table_needs_header(table)) {
		struct line nobody = { subject_of_kind(answer->question->kind) };

		nobody.steps = &nobody.sum;
		if (by_step)
			step_cells(&printer, &nobody, 0);
		else
			script_cells(&printer, &nobody);
		table_end_header(table);
	}
	table_finish(table);
	map_clear(&printer.steals);
}

static void print_json_gaps(const char *key, const struct history_range *range)
{
	struct coverage gaps = gaps_find(range);

	json_open(key, '[');
	for (size_t i = 0; i < gaps.count; i++) {
		json_open(NULL, '{');
		json_text("host", gaps.stretches[i].boot.host);
		json_signed("start", gaps.stretches[i].start);
		json_signed("end", gaps.stretches[i].end);
		json_close('}');
	}
	json_close(']');
	coverage_done(&gaps);
}

static void open_json(const struct answer *answer)
{
	const struct history_range *range = &answer->range;
	const struct measures *loss;

	json_open(NULL, '{');
	json_text("host", gaps_only_host(range));
	json_text("by", subject_kinds[answer->question->kind].name);
	json_text("clock", "realtime");
	json_signed("start", range->from);
	json_signed("end", range->to);
	if (range->step)
		json_signed("step", range->step);
	json_number("total", answer_total(answer));
	json_number("unattributed", answer->host.of[MEASURE_UNATTRIBUTED]);
	json_open("losses", '{');
	map_for_each(&answer->losses.rows, loss) {
		json_open(rowset_subject(&answer->losses, loss)->what, '{');
		json_number("time", loss->of[MEASURE_TIME]);
		json_close('}');
	}
	json_close('}');
	print_json_gaps("gaps", range);
	if (answer->question->compare) {
		json_signed("previous_start", answer->before.from);
		json_signed("previous_end", answer->before.to);
		print_json_gaps("previous_gaps", &answer->before);
	}
	json_open("rows", '[');
}

static void print_headline(const struct answer *answer)
{
	const struct history_range *range = &answer->range;
	const char *host = gaps_only_host(range) ?: "all hosts";
	char clean[TEXT_CLEAN_BYTES(sizeof(struct boot))];
	uint64_t total = answer_total(answer);

	printf("%s: %s to %s, %s of CPU time, %.2f%% unattributed",
	       text_clean(clean, sizeof(clean), host, strlen(host), true),
	       format_date(range->from).text, format_date(range->to).text,
	       format_period(total).text,
	       100 * (double)answer->host.of[MEASURE_UNATTRIBUTED] / (double)(total ?: 1));
	if (range->step)
		printf(", in steps of %s", format_period(range->step).text);
	puts("\n");
}

void print_answer(const struct answer *answer)
{
	enum output_format format = answer->question->format;
	struct table *table;

	if (format == OUTPUT_JSON)
		open_json(answer);
	else if (format == OUTPUT_TABLE)
		print_headline(answer);
	table = table_new(format);
	if (answer->question->kind == SUBJECT_STALL) {
		print_stalls(answer, table);
		table_finish(table);
	} else {
		print_lines(answer, table);
	}
	if (format == OUTPUT_JSON) {
		json_close(']');
		json_close('}');
	} else if (format == OUTPUT_TABLE && answer->shown_count < answer->selected_count) {
		printf("... and %zu more; raise --limit to see them\n",
		       answer->selected_count - answer->shown_count);
	}
}
