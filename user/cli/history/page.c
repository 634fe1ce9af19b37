// SPDX-License-Identifier: MIT
/* `history --html`. The charts are plain SVG, since ticket systems often show a page without
 * scripts. */
#include <inttypes.h>
#include <string.h>

#include "cli/common/export_file.h"
#include "cli/common/page_text.h"
#include "cli/history/gaps.h"
#include "cli/history/names.h"
#include "cli/history/print.h"
#include "util/date.h"
#include "util/util.h"

/* The plot's place in the picture. */
#define LEFT   70
#define TOP    10
#define WIDTH  1100
#define HEIGHT 220

#define DATE_TICKS  4
#define VALUE_TICKS 4

static const char chart_style[] = "svg { width: 100%; max-width: 1300px; height: auto; }\n"
				  "svg text { fill: var(--faint); font-size: 12px; }\n"
				  "svg line { stroke: var(--rule); }\n"
				  "svg .gap { fill: var(--well); }\n"
				  "#rows { max-width: 1300px; }\n";

struct page {
	FILE *out;
	const struct answer *answer;
	uint64_t *covered; /* for each step */
};

static void write_text(const struct page *page, const char *text)
{
	page_write_text(page->out, text, SIZE_MAX);
}

/* The line after the last that is shown stands for all others. */
static const struct measures *steps_of(const struct answer *answer, size_t index)
{
	return index < answer->shown_count ? answer->shown[index]->steps : answer->others;
}

static void write_name(const struct page *page, size_t index)
{
	const struct answer *answer = page->answer;
	const struct line *line = answer->shown[index];

	if (index == answer->shown_count) {
		fprintf(page->out, "%zu more", answer->selected_count - answer->shown_count);
		return;
	}
	write_text(page, label_line(answer, line).text);
	if (line->who.kind == SUBJECT_HOLDER) {
		fputs(", held by ", page->out);
		write_text(page, label_line_holder(answer, line).text);
	}
	if (line->who.kind != SUBJECT_HOST && !gaps_only_host(&answer->range)) {
		fputs(" on ", page->out);
		write_text(page, line->who.host);
	}
}

/* Steps of the golden angle keep neighbours apart. */
static void write_colour(const struct page *page, size_t index)
{
	if (index == page->answer->shown_count)
		fputs("#9aa3af", page->out);
	else
		fprintf(page->out, "hsl(%zu 60%% %d%%)", (210 + index * 137) % 360,
			index % 2 ? 62 : 48);
}

/* For a time it is a number of CPUs, and for a count, so many a second. */
static double height_of(const struct page *page, enum measure measure, size_t index, size_t step)
{
	double value = (double)steps_of(page->answer, index)[step].of[measure];

	if (measure == MEASURE_WORST_STALL)
		return value / NSEC_PER_MSEC;
	if (!page->covered[step])
		return 0;
	return value * (measure_is_time(measure) ? 1 : NSEC_PER_SEC) / (double)page->covered[step];
}

/* The lowest of 1, 2 and 4 times a power of ten that has room for the highest stack. */
static double find_top(const struct page *page, enum measure measure)
{
	const struct answer *answer = page->answer;
	double highest = 0, top = 1e-9;

	for (size_t step = 0; step < answer->step_count; step++) {
		double stack = 0;

		for (size_t i = 0; i <= answer->shown_count; i++) {
			double height = height_of(page, measure, i, step);

			stack = measure == MEASURE_WORST_STALL ? height : stack + height;
			highest = stack > highest ? stack : highest;
		}
	}
	for (int i = 0; top < highest; i++)
		top *= i % 3 == 2 ? 2.5 : 2;
	return highest > 0 ? top : 1;
}

static double x_of(const struct answer *answer, size_t step)
{
	return LEFT + (double)WIDTH * (double)step / (double)answer->step_count;
}

static void write_axes(const struct page *page, double top)
{
	const struct answer *answer = page->answer;
	size_t stride = (answer->step_count + DATE_TICKS) / (DATE_TICKS + 1);

	for (size_t step = 0; step < answer->step_count; step++) {
		if (!page->covered[step])
			fprintf(page->out,
				"<rect class=\"gap\" x=\"%.2f\" y=\"%d\" width=\"%.2f\" height=\"%d\"><title>No data</title></rect>\n",
				x_of(answer, step), TOP, x_of(answer, 1) - LEFT, HEIGHT);
	}
	for (int i = 0; i <= VALUE_TICKS; i++) {
		int y = TOP + HEIGHT - HEIGHT * i / VALUE_TICKS;

		fprintf(page->out,
			"<line x1=\"%d\" x2=\"%d\" y1=\"%d\" y2=\"%d\"/><text x=\"%d\" y=\"%d\" text-anchor=\"end\">%g</text>\n",
			LEFT, LEFT + WIDTH, y, y, LEFT - 8, y + 4, top * i / VALUE_TICKS);
	}
	for (size_t step = 0; step < answer->step_count; step += stride) {
		double x = x_of(answer, step);

		fprintf(page->out,
			"<line x1=\"%.2f\" x2=\"%.2f\" y1=\"%d\" y2=\"%d\"/><text x=\"%.2f\" y=\"%d\">%s</text>\n",
			x, x, TOP, TOP + HEIGHT + 18, x + 4, TOP + HEIGHT + 17,
			format_date(answer_step_date(answer, step)).text);
	}
}

/* The longest stalls do not add up, so their bars stand side by side. */
static void write_bars(const struct page *page, enum measure measure, size_t step, double top)
{
	const struct answer *answer = page->answer;
	double x = x_of(answer, step), width = x_of(answer, 1) - LEFT, base = TOP + HEIGHT;
	bool is_stacked = measure != MEASURE_WORST_STALL;

	if (!is_stacked)
		width /= (double)answer->shown_count + 1;
	for (size_t i = 0; i <= answer->shown_count; i++) {
		double height = HEIGHT * height_of(page, measure, i, step) / top;
		uint64_t value = steps_of(answer, i)[step].of[measure];

		if (value) {
			fprintf(page->out,
				"<rect x=\"%.2f\" y=\"%.2f\" width=\"%.2f\" height=\"%.2f\" data-row=\"%zu\" data-value=\"%" PRIu64
				"\" fill=\"",
				x, base - height, width, height, i, value);
			write_colour(page, i);
			fputs("\"><title>", page->out);
			write_name(page, i);
			fprintf(page->out, ": %s from %s</title></rect>\n",
				format_measure(measure, value).text,
				format_date(answer_step_date(answer, step)).text);
		}
		if (is_stacked)
			base -= height;
		else
			x += width;
	}
}

static void write_chart(const struct page *page, enum measure measure)
{
	const char *unit = measure_is_time(measure) ? "in CPUs" : "a second";
	double top = find_top(page, measure);

	fprintf(page->out,
		"<section id=\"%s\">\n<h2>%s, %s</h2>\n<svg viewBox=\"0 0 %d %d\" role=\"img\" shape-rendering=\"crispEdges\">\n",
		measure_names[measure], measure_names[measure],
		measure == MEASURE_WORST_STALL ? "in ms" : unit, LEFT + WIDTH + 10,
		TOP + HEIGHT + 24);
	write_axes(page, top);
	for (size_t step = 0; step < page->answer->step_count; step++)
		write_bars(page, measure, step, top);
	fputs("</svg>\n</section>\n", page->out);
}

static void write_row(const struct page *page, size_t index)
{
	const struct answer *answer = page->answer;
	enum measure sort = answer->question->sort;
	struct measures sum = {};

	for (size_t step = 0; step < answer->step_count; step++)
		measures_add(&sum, &steps_of(answer, index)[step]);
	fputs("<tr><td><span class=\"swatch\" style=\"background:", page->out);
	write_colour(page, index);
	fputs("\"></span>", page->out);
	write_name(page, index);
	for (int i = 0; i < MEASURES; i++) {
		if (answer_has_measure(answer, i))
			fprintf(page->out, "</td><td>%s", format_measure(i, sum.of[i]).text);
	}
	if (answer->before.dates.count && index < answer->shown_count)
		fprintf(page->out, "</td><td>%s",
			format_change(answer->shown[index]->previous.of[sort], sum.of[sort]).text);
	fputs("</td></tr>\n", page->out);
}

static void write_rows(const struct page *page)
{
	const struct answer *answer = page->answer;

	fputs("<section>\n<table id=\"rows\">\n<thead><tr><th>who", page->out);
	for (int i = 0; i < MEASURES; i++) {
		if (answer_has_measure(answer, i))
			fprintf(page->out, "</th><th>%s", measure_names[i]);
	}
	if (answer->before.dates.count)
		fprintf(page->out, "</th><th>change of %s in %s",
			measure_names[answer->question->sort],
			format_period(answer->question->compare).text);
	fputs("</th></tr></thead>\n<tbody>\n", page->out);
	for (size_t i = 0; i < answer->shown_count + (answer->shown_count < answer->selected_count);
	     i++)
		write_row(page, i);
	fputs("</tbody>\n</table>\n</section>\n", page->out);
}

static void write_charts(struct page *page)
{
	const struct answer *answer = page->answer;
	enum measure sort = answer->question->sort;
	const enum measure more[] = { MEASURE_TIME, MEASURE_STEAL, MEASURE_THROTTLED };

	page->covered = cli_need(calloc(answer->step_count, sizeof(*page->covered)));
	for (size_t step = 0; step < answer->step_count; step++)
		page->covered[step] = gaps_covered(&answer->range, answer_step_date(answer, step),
						   answer_step_date(answer, step + 1));
	write_chart(page, sort);
	write_rows(page);
	for (size_t i = 0; i < ARRAY_SIZE(more); i++) {
		if (more[i] != sort && answer_has_measure(answer, more[i]) &&
		    answer->host.of[more[i]])
			write_chart(page, more[i]);
	}
	free(page->covered);
}

static void write_stalls(const struct page *page)
{
	const struct answer *answer = page->answer;

	fputs("<section id=\"stalls\">\n<h2>The worst stalls</h2>\n<ol>\n", page->out);
	for (size_t i = 0; i < answer->stall_count; i++) {
		const struct found_stall *found = &answer->stalls[i];
		struct stall stall = stall_for_people(answer, &found->row);

		fprintf(page->out, "<li><span class=\"faint\">%s</span><span>",
			format_date(found->row.date).text);
		write_text(page, describe_stall(&stall).text);
		fputs(" <span class=\"faint\">", page->out);
		write_text(page, found->capture ?: found->row.who.host);
		fputs("</span></span></li>\n", page->out);
	}
	fputs("</ol>\n</section>\n", page->out);
}

static void write_page(struct page *page)
{
	const struct answer *answer = page->answer;
	const struct history_range *range = &answer->range;
	const char *host = gaps_only_host(range) ?: "all hosts";
	uint64_t total = answer_total(answer);
	FILE *out = page->out;

	page_write_head(out, host, SIZE_MAX);
	fprintf(out, "<style>\n%s</style>\n</head>\n<body>\n<h1>The history of ", chart_style);
	write_text(page, host);
	fprintf(out, ", by %s</h1>\n<p class=\"faint\">From %s to %s",
		subject_kinds[answer->question->kind].name, format_date(range->from).text,
		format_date(range->to).text);
	if (range->step)
		fprintf(out, ", in steps of %s. Shaded steps have no data",
			format_period(range->step).text);
	fprintf(out,
		".</p>\n<dl>\n<div><dt>With data</dt><dd>%s</dd></div>\n<div><dt>CPU time</dt><dd>%s</dd></div>\n"
		"<div><dt>Unattributed</dt><dd>%.2f%%</dd></div>\n</dl>\n",
		format_period(gaps_covered(range, 0, INT64_MAX)).text, format_period(total).text,
		100 * (double)answer->host.of[MEASURE_UNATTRIBUTED] / (double)(total ?: 1));
	if (answer->question->kind == SUBJECT_STALL)
		write_stalls(page);
	else
		write_charts(page);
	fputs("</body>\n</html>\n", out);
}

int print_page(const struct answer *answer)
{
	struct export_file file;
	int status = export_file_open(&file, answer->question->html, 0, NULL);

	if (status)
		return status;
	write_page(&(struct page){ file.stream, answer });
	status = export_file_close(&file, 0);
	if (!status)
		cli_note("wrote %s to %s", format_size(file.size).text, file.name);
	return status;
}
