// SPDX-License-Identifier: MIT
#include <inttypes.h>

#include "cli/common/json.h"
#include "cli/report/page.h"
#include "record/names.h"
#include "util/util.h"

static void write_groups(const struct page *page)
{
	const struct losses *losses = &page->session->losses;
	FILE *out = page->out;

	fputs("\"groups\":[", out);
	for (size_t i = 0; i < page->group_count; i++) {
		const struct group *group = page->groups[i];

		fputs("{\"name\":", out);
		json_write_string(out, group->name.text, true);
		fprintf(out, ",\"kind\":\"%s\",\"listed\":%d},\n", group->is_vm ? "vm" : "host",
			page_lists(group));
	}
	fprintf(out,
		"{\"name\":\"\",\"kind\":\"others\"},"
		"{\"name\":\"unattributed\",\"kind\":\"loss\",\"listed\":%d}],\n",
		losses->unattributed != 0);
}

static const char *kind_of(const struct identity *who)
{
	if (who->flags & IDENTITY_IDLE)
		return "idle";
	return who->where == WHERE_HOST && who->vm_id ? "vmm" : "process";
}

static void write_actors(const struct page *page)
{
	FILE *out = page->out;

	fputs("\"actors\":[", out);
	for (size_t i = 0; i < page->row_count; i++) {
		const struct identity *who = &page->rows[i].row->who;

		fputs("{\"name\":", out);
		json_write_string(out, label_process(who).text, true);
		if (who->vcpu != NO_ID)
			fprintf(out, ",\"vcpu\":\"vCPU %d\"", who->vcpu);
		fprintf(out, ",\"kind\":\"%s\",\"group\":%zu},\n", kind_of(who),
			page->rows[i].group->index);
	}
	fprintf(out, "{\"name\":\"others\",\"kind\":\"others\",\"group\":%zu}", page->group_count);
	for (unsigned int cause = 0; cause < PTWHO_GAP_CAUSES; cause++)
		fprintf(out, ",\n{\"name\":\"%s\",\"kind\":\"loss\",\"group\":%zu}",
			gap_cause_name(cause), page->group_count + 1);
	fputs("],\n", out);
}

/* Returns an array that maps the overview's actor numbers to the page's. The caller frees it. */
static int *number_actors(const struct page *page)
{
	size_t count = ACTOR_FIRST_ROW + map_count(&page->overview->totals.rows);
	int *numbers = cli_need(calloc(count, sizeof(*numbers))), others = (int)page->row_count;

	for (size_t i = 0; i < count; i++)
		numbers[i] = others;
	numbers[ACTOR_NOBODY] = -1;
	for (int cause = 0; cause < PTWHO_GAP_CAUSES; cause++)
		numbers[ACTOR_FIRST_CAUSE + cause] = others + 1 + cause;
	for (int i = 0; i < others; i++)
		numbers[ACTOR_FIRST_ROW + page->rows[i].row->number] = i;
	return numbers;
}

static void write_cpus(const struct page *page, uint64_t origin)
{
	int *numbers = number_actors(page);
	const char *comma = "";
	FILE *out = page->out;

	fputs("\"cpus\":[", out);
	for (unsigned int cpu = 0; cpu < PTWHO_MAX_CPUS; cpu++) {
		const struct strip *strip = &page->overview->strips[cpu];

		if (!strip->count)
			continue;
		fprintf(out, "%s{\"number\":%u,\"start\":%" PRIu64 ",\"segments\":[", comma, cpu,
			strip->start - origin);
		for (size_t i = 0; i < strip->count; i++)
			fprintf(out, "%s%" PRIu64 ",%d", i ? "," : "", strip->segments[i].length,
				numbers[strip->segments[i].actor]);
		fputs("]}", out);
		comma = ",\n";
	}
	fputc(']', out);
	free(numbers);
}

void page_write_data(const struct page *page)
{
	const struct ptwho_host *host = analysis_host(page->session->analysis);
	const struct selection *selection = &page->session->input.selection;
	const struct losses *losses = &page->session->losses;
	uint64_t grain = page->overview->grain;
	double ns = host->tsc_khz ? 1e6 / host->tsc_khz : 0;

	/*
	 * Times are from the first span. .offset turns them into those that --from and --to take.
	 */
	fprintf(page->out,
		"{\"ns\":%.17g,\"length\":%" PRIu64 ",\"offset\":%" PRIu64 ",\"grain\":%" PRIu64
		",\"phase\":%" PRIu64 ",\n",
		host->flags & PTWHO_HOST_HAS_CLOCK ? 1 : ns, losses->end - losses->start,
		selection->origin ? losses->start - min_u64(losses->start, selection->origin) : 0,
		grain, losses->start & (grain - 1));
	write_groups(page);
	write_actors(page);
	write_cpus(page, losses->start);
	fputc('}', page->out);
}
