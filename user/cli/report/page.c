// SPDX-License-Identifier: MIT
/*
 * `report --html`. The totals are plain HTML, since ticket systems often show a page without
 * scripts.
 */
#include <inttypes.h>

#include "cli/common/export_file.h"
#include "cli/common/flow_session.h"
#include "cli/common/moment.h"
#include "cli/report/page.h"
#include "record/names.h"
#include "util/util.h"

EMBED(page_script, "user/cli/report/page/timeline.js");
EMBED(flames_script, "user/cli/report/page/flames.js");

static double percent(const struct page *page, uint64_t time)
{
	uint64_t total = page->session->losses.total;

	return total ? 100 * (double)time / (double)total : 0;
}

static void write_head(const struct page *page)
{
	const struct ptwho_host *host = analysis_host(page->session->analysis);
	FILE *out = page->out;

	page_write_head(out, host->name, sizeof(host->name));
	fprintf(out, "</head>\n<body>\n<h1>Who ran%s", *host->name ? " on " : "");
	page_write_text(out, host->name, sizeof(host->name));
	fputs("</h1>\n", out);
}

static void write_detail(FILE *out, const char *prefix, const char *text, size_t length)
{
	if (!*text)
		return;
	fputs(prefix, out);
	page_write_text(out, text, length);
	fputs(" &middot; ", out);
}

static void write_summary(const struct page *page)
{
	const struct session *session = page->session;
	const struct ptwho_host *host = analysis_host(session->analysis);
	const struct losses *losses = &session->losses;
	FILE *out = page->out;

	fputs("<p class=\"faint\">", out);
	if (losses->total)
		write_detail(out, "From ",
			     format_moment_date(&session->input, host, losses->start).text,
			     SIZE_MAX);
	write_detail(out, "", host->cpu_name, sizeof(host->cpu_name));
	write_detail(out, "Linux ", host->kernel, sizeof(host->kernel));
	if (!selection_is_all(&session->input.selection))
		fputs("a selection from the recording &middot; ", out);
	fputs("ptwho " PTWHO_VERSION "</p>\n<dl>\n", out);

	fprintf(out, "<div><dt>Traced</dt><dd>%s</dd></div>\n",
		session_format_time(session, losses->end - losses->start).text);
	fprintf(out, "<div><dt>CPU time</dt><dd>%s</dd></div>\n",
		session_format_time(session, losses->total).text);
	if (selection_names_someone(&session->input.selection))
		fprintf(out, "<div><dt>Selected</dt><dd>%s</dd></div>\n",
			session_format_time(session, session_selected_time(session)).text);
	fprintf(out, "<div><dt>Unattributed</dt><dd%s>%.2f%%</dd></div>\n",
		percent(page, losses->unattributed) >= 1 ? " class=\"loss\"" : "",
		percent(page, losses->unattributed));
	if (percent(page, losses->estimated) >= 1)
		fprintf(out, "<div><dt>With estimated times</dt><dd>%.0f%%</dd></div>\n",
			percent(page, losses->estimated));
	if (page->lanes->worst.count)
		fprintf(out, "<div><dt>Worst stall</dt><dd>%s%s</dd></div>\n",
			page->lanes->worst.stalls[0]->flags & STALL_PARTIAL ? "&ge; " : "",
			session_format_time(page->session,
					    stall_length(page->lanes->worst.stalls[0]))
				.text);
	fputs("</dl>\n", out);
	if (session->input.lossy)
		fputs("<p class=\"loss\">The file was cut short or damaged. This is the part that could be read.</p>\n",
		      out);
}

static void write_timeline(const struct page *page)
{
	const struct vcpu_lanes *lanes = page->lanes;
	uint64_t grain = max_u64(page->overview->cpus.grain, lanes->strips.grain);
	FILE *out = page->out;

	fputs("<section>\n<div class=\"bar\"><h2>Timeline</h2><output id=\"range\"></output>\n"
	      "<button value=\"+\" aria-label=\"Zoom in\">+</button>\n"
	      "<button value=\"-\" aria-label=\"Zoom out\">&minus;</button>\n"
	      "<button value=\"0\">Show all</button></div>\n"
	      "<noscript><p>The timeline needs JavaScript. Save the page and open it in a browser.</p></noscript>\n"
	      "<canvas id=\"timeline\" tabindex=\"0\" role=\"img\" aria-label=\"Who ran on each CPU\"></canvas>\n"
	      "<div id=\"legend\"></div>\n<div id=\"tip\" hidden></div>\n"
	      "<p class=\"faint\">Scroll to zoom, drag to move, point for names. "
	      "Where several ran within one pixel, their heights are their shares.",
	      out);
	if (lanes->shown_count)
		fputs(" A vCPU is stalled while it wants to run and is not in its guest; click a stall above to see it here.",
		      out);
	if (lanes->selected_count > lanes->shown_count)
		fprintf(out,
			" Of %zu vCPUs, the %zu with the longest stalls are shown; choose others with --vm.",
			lanes->selected_count, lanes->shown_count);
	if (grain > 1)
		fprintf(out,
			" Downsampled to steps of %s; choose less with --from and --to to see every span.",
			session_format_time(page->session, grain).text);
	fputs("</p>\n</section>\n", out);
}

/* Ends a row whose first cell is open. */
static void write_time_cells(const struct page *page, const char *cell, uint64_t time)
{
	fprintf(page->out,
		"</%s><%s data-time=\"%" PRIu64 "\">%s</%s><%s>%.1f%%</%s>"
		"<td class=\"share\"><div style=\"width:%.1f%%\"></div></td></tr>\n",
		cell, cell, time, session_format_time(page->session, time).text, cell, cell,
		percent(page, time), cell, percent(page, time));
}

static void write_group(const struct page *page, const struct group *group)
{
	uint64_t rest = group->time;
	FILE *out = page->out;
	size_t listed = 0;

	fprintf(out, "<tbody>\n<tr data-group=\"%zu\"><th><span class=\"swatch\"></span>",
		group->index);
	page_write_text(out, group->name.text, LABEL_BYTES);
	write_time_cells(page, "th", group->time);
	for (size_t i = 0; i < page->row_count && listed < PAGE_LISTED_ROWS; i++) {
		const struct row *row = page->rows[i].row;

		if (page->rows[i].group != group)
			continue;
		fprintf(out, "<tr data-actor=\"%zu\"><td><span class=\"swatch\"></span>", i);
		if (row->who.vcpu != NO_ID)
			fprintf(out, "<span class=\"faint\">vCPU %d &rsaquo;</span> ",
				row->who.vcpu);
		page_write_text(out, label_process_with_doubts(&row->who).text, LABEL_BYTES);
		write_time_cells(page, "td", row->time);
		rest -= row->time;
		listed++;
	}
	if (listed < group->row_count) {
		fprintf(out, "<tr class=\"faint\"><td>%zu more", group->row_count - listed);
		write_time_cells(page, "td", rest);
	}
	fputs("</tbody>\n", out);
}

static void write_totals(const struct page *page)
{
	uint64_t rest = page->rows_time;
	FILE *out = page->out;

	fputs("<section>\n<h2>Totals</h2>\n<table id=\"totals\">\n"
	      "<thead><tr><th>Who</th><th>Time</th><th>Share</th><td></td></tr></thead>\n",
	      out);
	for (size_t i = 0; i < page->group_count; i++) {
		if (page_lists(page->groups[i])) {
			write_group(page, page->groups[i]);
			rest -= page->groups[i]->time;
		}
	}
	if (rest) {
		fputs("<tbody><tr><th>other VMs", out);
		write_time_cells(page, "th", rest);
		fputs("</tbody>\n", out);
	}
	fputs("</table>\n</section>\n", out);
}

static const char *explain_loss(unsigned int cause)
{
	if (gap_cause_advice(cause))
		return gap_cause_advice(cause);
	if (cause == PTWHO_GAP_UNSTATED)
		return "the trace had not yet said what runs";
	return "the CPU was not being traced";
}

static void write_losses(const struct page *page)
{
	const struct losses *losses = &page->session->losses;
	FILE *out = page->out;

	fputs("<section>\n<h2>Loss</h2>\n", out);
	if (!losses->unattributed) {
		fputs("<p>None: all traced time is attributed.</p>\n</section>\n", out);
		return;
	}
	fputs("<table id=\"losses\">\n<thead><tr><th>Cause</th><th>Time</th><th>Share</th>"
	      "<th>Gaps</th><th class=\"words\">Why</th></tr></thead>\n<tbody>\n",
	      out);
	for (unsigned int cause = 0; cause < PTWHO_GAP_CAUSES; cause++) {
		const struct loss *loss = &losses->by_cause[cause];

		if (!loss->count)
			continue;
		fprintf(out,
			"<tr data-actor=\"%zu\"><td><span class=\"swatch\"></span>%s</td>"
			"<td data-time=\"%" PRIu64 "\">%s</td><td>%.2f%%</td><td>%" PRIu64
			"</td><td class=\"words\">",
			page->row_count + 1 + cause, gap_cause_name(cause), loss->time,
			session_format_time(page->session, loss->time).text,
			percent(page, loss->time), loss->count);
		page_write_text(out, explain_loss(cause), SIZE_MAX);
		fputs("</td></tr>\n", out);
	}
	fputs("</tbody>\n</table>\n</section>\n", out);
}

static int compare_groups(const void *left, const void *right)
{
	const struct group *a = *(struct group *const *)left, *b = *(struct group *const *)right;

	if (a->is_vm != b->is_vm)
		return a->is_vm ? -1 : 1;
	if (a->time != b->time)
		return a->time > b->time ? -1 : 1;
	return strcmp(a->name.text, b->name.text);
}

static int compare_rows(const void *left, const void *right)
{
	const struct page_row *a = left, *b = right;

	if (a->group != b->group)
		return a->group->index < b->group->index ? -1 : 1;
	if (a->row->time != b->row->time)
		return a->row->time > b->row->time ? -1 : 1;
	return a->row->number < b->row->number ? -1 : 1;
}

static void add_row(struct page *page, const struct row *row)
{
	bool is_vm = belongs_to_vm(&row->who), has_room = page->row_count < PAGE_ROWS;
	uint64_t key = is_vm ? vm_key(&row->who) : 0;
	struct group *group = map_find(&page->groups_by_key, &key);

	page->rows_time += row->time;
	if (!group && is_vm && !has_room)
		return;
	if (!group) {
		group = cli_need(map_get(&page->groups_by_key, &key));
		*group = (struct group){ is_vm ? label_vm(&row->who) : (struct label){ "host" },
					 is_vm };
		page->groups[page->group_count++] = group;
	}
	group->time += row->time;
	group->row_count++;
	if (has_room)
		page->rows[page->row_count++] = (struct page_row){ row, group };
}

static void write_page(FILE *out, const struct session *session, const struct overview *overview,
		       const struct vcpu_lanes *lanes, const struct flow *flow)
{
	struct group *groups[PAGE_ROWS + 1];
	struct page_row page_rows[PAGE_ROWS];
	struct page page = { out,      session,
			     overview, lanes,
			     flow,     MAP_OF(uint64_t, struct group),
			     groups,   .rows = page_rows };
	size_t count;
	struct row **rows = cli_need(totals_sorted(&overview->totals, &count));

	for (size_t i = 0; i < count; i++)
		add_row(&page, rows[i]);
	qsort(groups, page.group_count, sizeof(struct group *), compare_groups);
	for (size_t i = 0; i < page.group_count; i++)
		groups[i]->index = i;
	qsort(page_rows, page.row_count, sizeof(*page_rows), compare_rows);

	write_head(&page);
	write_summary(&page);
	page_write_stalls(&page);
	write_timeline(&page);
	if (flow)
		page_write_flames(&page, flames_script);
	write_totals(&page);
	write_losses(&page);
	fputs("<script id=\"data\" type=\"application/json\">\n", out);
	page_write_data(&page);
	fprintf(out, "\n</script>\n<script>\n%s</script>\n</body>\n</html>\n", page_script);
	map_clear(&page.groups_by_key);
	free(rows);
}

int report_html(struct session *session, const char *path, bool no_calls)
{
	struct flow_session flow = {};
	bool has_calls;
	struct export_file file;
	struct vcpu_lanes *lanes;
	struct overview *overview;
	int status = export_file_open(&file, path, 0, &session->input);

	if (status)
		return status;
	overview = cli_need(malloc(sizeof(*overview)));
	overview_init(overview);
	session_listen_with_gaps(session, &overview->listener);
	session_listen(session, &overview->totals.listener);
	lanes = cli_need(malloc(sizeof(*lanes)));
	vcpu_lanes_init(lanes, session->analysis, &session->input.selection, PAGE_STALLS);
	status = no_calls ? 0 : flow_session_begin(&flow, session, true);
	if (!status)
		status = session_run(session);
	has_calls = flow.flow && flow_has_branches(flow.flow);
	if (!status && has_calls)
		status = flow_session_decode(&flow, NULL, NULL);
	if (!status && (overview_finish(overview) || vcpu_lanes_finish(lanes)))
		cli_need(NULL);
	session->has_match = lanes->shown_count;
	if (!status)
		write_page(file.stream, session, overview, lanes, has_calls ? flow.flow : NULL);
	flow_session_end(&flow);
	vcpu_lanes_done(lanes);
	free(lanes);
	overview_done(overview);
	free(overview);

	status = export_file_close(&file, status);
	if (!status)
		cli_note("wrote %s to %s", format_size(file.size).text, file.name);
	return status;
}
