// SPDX-License-Identifier: MIT
/* The list with which the page opens. page_data.c gives the script the same stalls, in order. */
#include "attrib/vm_exits.h"
#include "cli/common/moment.h"
#include "cli/report/page.h"
#include "util/util.h"

struct part {
	uint64_t time;
	const char *verb;
	struct label name;
};

static int compare_parts(const void *left, const void *right)
{
	const struct part *a = left, *b = right;

	if (a->time != b->time)
		return a->time > b->time ? -1 : 1;
	return strcmp(a->name.text, b->name.text);
}

/* They add up to its length. */
static void write_parts(FILE *out, const struct stall *stall)
{
	struct part parts[3 + STALL_HOLDERS] = {
		{ stall->throttled, "throttled by ", label_quota(stall->quota) },
		{ stall->blocked, "", { "asleep on the host" } },
		{ stall->host_time, "", { "in KVM or the VMM" } },
	};
	size_t count = 3;

	for (const struct stall_holder *holder = stall->holders;
	     holder < stall->holders + stall->holder_count; holder++)
		parts[count++] =
			(struct part){ holder->time, "held by ", label_holder(&holder->who) };
	qsort(parts, count, sizeof(*parts), compare_parts);

	if (stall->flags & STALL_AFTER_HALT)
		fputs("From its wake", out);
	else if (stall->exit_reason != NO_ID)
		fprintf(out, "From the exit %s", vm_exit_name(stall->exit_reason).text);
	else
		fputs("From an unknown start", out);
	fprintf(out, ", on CPU %u:", stall->cpu);
	for (size_t i = 0; i < count && parts[i].time; i++) {
		fprintf(out, "%s %s %s", i ? " &middot;" : "", format_duration(parts[i].time).text,
			parts[i].verb);
		page_write_text(out, parts[i].name.text, LABEL_BYTES);
	}
}

/*
 * A date stays one that --from takes. It is cut to the ms, and the time of day stands out. Without
 * a wall clock, it is the time since the start.
 */
static void write_moment(const struct page *page, uint64_t time)
{
	const struct session *session = page->session;
	const struct ptwho_host *host = analysis_host(session->analysis);
	struct date_text date = format_moment_date(&session->input, host, time);
	const int day = strlen("2026-03-01T"), clock = strlen("14:05:30.123"),
		  zone = day + clock + 6;

	if (host->flags & PTWHO_HOST_HAS_CLOCK)
		fprintf(page->out,
			"<a href=\"#timeline\" title=\"%s\">%.*s<strong>%.*s</strong>%s</a>",
			date.text, day, date.text, clock, date.text + day, date.text + zone);
	else
		fprintf(page->out, "<a href=\"#timeline\"><strong>%s</strong></a>",
			session_format_time(session, time - min_u64(time, session->losses.start))
				.text);
}

static void write_stall(const struct page *page, const struct stall *found)
{
	struct stall stall = stall_in_ns(found, analysis_host(page->session->analysis));

	fputs("<li>", page->out);
	write_moment(page, found->start);
	fputs(" <div><span class=\"sentence\">", page->out);
	page_write_text(page->out, describe_stall(&stall).text, SIZE_MAX);
	fputs(".</span> <span class=\"parts\">", page->out);
	write_parts(page->out, &stall);
	fputs("</span></div></li>\n", page->out);
}

void page_write_stalls(const struct page *page)
{
	const struct worst_stalls *worst = &page->lanes->worst;
	uint32_t flags = analysis_host(page->session->analysis)->flags;
	FILE *out = page->out;

	if (!page->lanes->shown_count && !worst->count)
		return;
	fputs("<section id=\"stalls\">\n<h2>Worst stalls</h2>\n<ol>\n", out);
	for (size_t i = 0; i < worst->count; i++) {
		if (i == PAGE_OPEN_STALLS)
			fprintf(out, "</ol>\n<details><summary>The next %zu</summary>\n<ol>\n",
				worst->count - i);
		write_stall(page, worst->stalls[i]);
	}
	fputs(worst->count > PAGE_OPEN_STALLS ? "</ol>\n</details>\n" : "</ol>\n", out);
	if (!(flags & PTWHO_HOST_EXITS))
		fputs("<p>Not known: the recording has no VM exits and wakes.</p>\n", out);
	else if (!worst->count)
		fprintf(out, "<p>No vCPU stalled for %s or more.</p>\n",
			format_duration(MIN_STALL_NS).text);
	else if (!(flags & PTWHO_HOST_QUOTAS))
		fputs("<p class=\"faint\">CPU quotas were not recorded, so a throttled vCPU seems held by whatever ran meanwhile.</p>\n",
		      out);
	fputs("</section>\n", out);
}
