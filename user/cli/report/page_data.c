// SPDX-License-Identifier: MIT
#include <inttypes.h>

#include "cli/common/json.h"
#include "cli/common/moment.h"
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
		"{\"name\":\"\",\"kind\":\"others\",\"listed\":%d},"
		"{\"name\":\"unattributed\",\"kind\":\"loss\",\"listed\":%d}],\n",
		page->overview->cpus.grain > 1 || page->row_count == PAGE_ROWS,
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
		json_write_string(out, label_process_with_doubts(who).text, true);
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

/* Times are from the first span, and a stall may have begun before that. */
static int64_t page_time(const struct page *page, uint64_t time)
{
	return (int64_t)(time - page->session->losses.start);
}

/* The members of a strip's object. */
static void write_strip(const struct page *page, const struct strip *strip, const int *numbers)
{
	fprintf(page->out, "\"start\":%" PRId64 ",\"segments\":[",
		strip->count ? page_time(page, strip->start) : 0);
	for (size_t i = 0; i < strip->count; i++)
		fprintf(page->out, "%s%" PRIu64 ",%d", i ? "," : "", strip->segments[i].length,
			numbers[strip->segments[i].actor]);
	fputc(']', page->out);
}

static void write_grain(const struct page *page, const char *key, const struct strips *strips)
{
	fprintf(page->out, "\"%s\":{\"size\":%" PRIu64 ",\"phase\":%" PRIu64 "},\n", key,
		strips->grain, page->session->losses.start & (strips->grain - 1));
}

static void write_cpus(const struct page *page)
{
	const struct strips *cpus = &page->overview->cpus;
	int *numbers = number_actors(page);
	const char *comma = "";
	FILE *out = page->out;

	write_grain(page, "cpuGrain", cpus);
	fputs("\"cpus\":[", out);
	for (size_t cpu = 0; cpu < cpus->count; cpu++) {
		if (!cpus->at[cpu].count)
			continue;
		fprintf(out, "%s{\"number\":%zu,", comma, cpu);
		write_strip(page, &cpus->at[cpu], numbers);
		fputc('}', out);
		comma = ",\n";
	}
	fputc(']', out);
	free(numbers);
}

static void write_lane(const struct page *page, const struct lane *lane)
{
	static const char *const states[LANE_STATES] = { "running", "halted", "stalled" };
	static const int numbers[ACTOR_FIRST_ROW + 1] = { [ACTOR_NOBODY] = -1 };
	uint64_t key = vm_key(&lane->vcpu);
	const struct group *group = map_find(&page->groups_by_key, &key);
	FILE *out = page->out;

	fputs("{\"vm\":", out);
	json_write_string(out, lane->vcpu.vm, true);
	fputs(",\"label\":", out);
	json_write_string(out, label_vm_name(&lane->vcpu).text, true);
	fprintf(out, ",\"pid\":%d,\"vcpu\":%d,\"group\":%d", lane->vcpu.vm_pid, lane->vcpu.vcpu,
		group ? (int)group->index : -1);
	for (int state = 0; state < LANE_STATES; state++) {
		fprintf(out, ",\"%s\":{", states[state]);
		write_strip(page, lane_strip(page->lanes, lane, state), numbers);
		fputc('}', out);
	}
	fputc('}', out);
}

static void write_lanes(const struct page *page)
{
	write_grain(page, "laneGrain", &page->lanes->strips);
	fputs("\"lanes\":[", page->out);
	for (size_t i = 0; i < page->lanes->shown_count; i++) {
		fputs(i ? ",\n" : "", page->out);
		write_lane(page, page->lanes->shown[i]);
	}
	fputs("],\n", page->out);
}

/* In the order of the list in the HTML, which has their sentences. */
static void write_stalls(const struct page *page)
{
	const struct vcpu_lanes *lanes = page->lanes;

	fputs("\"stalls\":[", page->out);
	for (size_t i = 0; i < lanes->worst.count; i++) {
		const struct stall *stall = lanes->worst.stalls[i];
		const struct lane *lane = vcpu_lanes_find(lanes, &stall->who);
		size_t index = 0;

		while (index < lanes->shown_count && lanes->shown[index] != lane)
			index++;
		fprintf(page->out,
			"%s{\"start\":%" PRId64 ",\"end\":%" PRId64 ",\"cpu\":%u,\"lane\":%zu}",
			i ? ",\n" : "", page_time(page, stall->start), page_time(page, stall->end),
			stall->cpu, index);
	}
	fputs("],\n", page->out);
}

void page_write_data(const struct page *page)
{
	const struct ptwho_host *host = analysis_host(page->session->analysis);
	const struct input *input = &page->session->input;
	const struct losses *losses = &page->session->losses;
	uint64_t origin = input->selection.origin;
	double ns = host->tsc_khz ? 1e6 / host->tsc_khz : 0;

	/* Time 0 is told in each way that --from takes: a date, after the start, and on the clock.
	 */
	fprintf(page->out,
		"{\"ns\":%.17g,\"length\":%" PRIu64 ",\"date\":\"%s\",\"offset\":%" PRIu64
		",\"first\":\"%" PRIu64 "\",\n",
		host->flags & PTWHO_HOST_HAS_CLOCK ? 1 : ns, losses->end - losses->start,
		format_moment_date(input, host, losses->start).text,
		origin ? losses->start - min_u64(losses->start, origin) : 0, losses->start);
	write_groups(page);
	write_actors(page);
	write_lanes(page);
	write_stalls(page);
	write_cpus(page);
	fputc('}', page->out);
}
