// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <time.h>

#include "cli/common/commands.h"
#include "cli/common/json.h"
#include "cli/common/moment.h"
#include "cli/common/prepass.h"
#include "cli/common/table.h"
#include "record/names.h"
#include "record/rtit.h"
#include "stats/inventory.h"
#include "util/text.h"
#include "util/util.h"

/* Prints one fact: as a member of the JSON object, or as a row of the table. */
static void fact_text(struct table *table, const char *key, const char *text)
{
	if (table_format(table) == OUTPUT_JSON) {
		json_text(key, text);
	} else if (text) {
		table_text(table, "field", key);
		table_text(table, "value", text);
		table_end_row(table);
	}
}

static void fact_number(struct table *table, const char *key, uint64_t value, const char *shown)
{
	char digits[24];

	snprintf(digits, sizeof(digits), "%llu", (unsigned long long)value);
	if (table_format(table) == OUTPUT_JSON)
		json_number(key, value);
	else
		fact_text(table, key,
			  shown && table_format(table) == OUTPUT_TABLE ? shown : digits);
}

static void fact_bool(struct table *table, const char *key, bool value)
{
	if (table_format(table) == OUTPUT_JSON)
		json_bool(key, value);
	else
		fact_text(table, key, value ? "yes" : "no");
}

static void fact_field(struct table *table, const char *key, const char *field, size_t size)
{
	char text[128];

	text_copy(text, sizeof(text), field, size);
	fact_text(table, key, *text ? text : NULL);
}

/* Scripts have always had the date to the second, and get all of it only with --dates. */
static void print_period(struct table *table, const struct input *input,
			 const struct inventory *inventory)
{
	uint64_t start = inventory->first_time, duration = inventory->last_time - start;
	struct date_text date = format_moment_date(input, &inventory->host, start);
	time_t seconds = moment_wall_time(input, &inventory->host, start) / (int64_t)NSEC_PER_SEC;
	struct tm local;

	if (table_format(table) != OUTPUT_TABLE && !input->dates && localtime_r(&seconds, &local))
		strftime(date.text, sizeof(date.text), "%FT%T%z", &local);
	fact_text(table, "date", date.text);
	fact_number(table, "start", start, format_moment(input, &inventory->host, start).text);
	fact_number(table, "duration", duration, format_duration(duration).text);
}

static void print_host(struct table *table, const struct inventory *inventory)
{
	const struct ptwho_host *host = &inventory->host;

	fact_field(table, "recorder", host->recorder, sizeof(host->recorder));
	fact_field(table, "host", host->name, sizeof(host->name));
	fact_field(table, "kernel", host->kernel, sizeof(host->kernel));
	fact_field(table, "cpu_name", host->cpu_name, sizeof(host->cpu_name));
	fact_number(table, "tsc_khz", host->tsc_khz, NULL);
	fact_bool(table, "tsc_stable", !(host->flags & PTWHO_HOST_TSC_UNSTABLE));
	fact_bool(table, "pti", host->flags & PTWHO_HOST_PTI);
	fact_bool(table, "kvm", host->flags & PTWHO_HOST_KVM || inventory->vcpu_records);
	fact_number(table, "threads_at_start", inventory->threads, NULL);
	fact_number(table, "forks", inventory->forks, NULL);
	fact_number(table, "execs", inventory->execs, NULL);
	fact_number(table, "switches", inventory->switches, NULL);
	fact_number(table, "vcpu_records", inventory->vcpu_records, NULL);
	fact_number(table, "other_records", inventory->other_records, NULL);
}

static void print_gaps(struct table *table, const struct inventory *inventory)
{
	bool json = table_format(table) == OUTPUT_JSON;

	if (json)
		json_open("gaps", '{');
	for (unsigned int cause = 0; cause < PTWHO_GAP_CAUSES; cause++) {
		char key[32];

		snprintf(key, sizeof(key), "%s%s", json ? "" : "gaps.", gap_cause_name(cause));
		if (inventory->gaps[cause])
			fact_number(table, key, inventory->gaps[cause], NULL);
	}
	if (json)
		json_close('}');
}

static void print_facts(enum output_format format, const struct input *input,
			const struct inventory *inventory)
{
	const struct input_state *state = &input->state;
	bool has_clock = inventory->host.flags & PTWHO_HOST_HAS_CLOCK;
	struct table *table = table_new(format);

	fact_text(table, "format",
		  state->format == INPUT_CAPTURE ? "capture" :
		  state->format == INPUT_PERF	 ? "perf" :
						   "raw");
	fact_number(table, "file_bytes", state->bytes, format_size(state->bytes).text);
	fact_number(table, "trace_bytes", inventory->bytes, format_size(inventory->bytes).text);
	fact_text(table, "clock", has_clock ? "monotonic" : "tsc");
	fact_bool(table, "sideband", inventory->host.flags & PTWHO_HOST_SIDEBAND);
	if (has_clock && inventory->first_time)
		print_period(table, input, inventory);
	if (state->format != INPUT_RAW)
		print_host(table, inventory);
	if (state->format == INPUT_CAPTURE) {
		fact_number(table, "version", state->capture.version, NULL);
		fact_bool(table, "complete", state->capture.ended);
		fact_number(table, "chunks", state->capture.chunks, NULL);
		fact_number(table, "lost_chunks", state->capture.lost_chunks, NULL);
		fact_number(table, "damaged_bytes", state->capture.damaged_bytes, NULL);
	}
	print_gaps(table, inventory);
	fact_number(table, "bytes_before_psb", input->bytes_before_psb,
		    format_size(input->bytes_before_psb).text);
	table_finish(table);
}

static void print_cpu(struct table *table, const struct cpu_inventory *cpu)
{
	const struct ptwho_cpu *setup = &cpu->setup;

	table_number(table, "cpu", cpu->cpu);
	table_text(table, "mode", setup->rtit_ctl & RTIT_BRANCH_EN ? "branches" : "context");
	table_hex(table, "signature", setup->signature);
	table_hex(table, "rtit_ctl", setup->rtit_ctl);
	table_number(table, "nonturbo_ratio", setup->nonturbo_ratio);
	table_quantity(table, "ring", setup->ring_bytes, format_size(setup->ring_bytes).text);
	table_quantity(table, "tick", setup->tick_ns, format_duration(setup->tick_ns).text);
	table_quantity(table, "bytes", cpu->bytes, format_size(cpu->bytes).text);
	table_number(table, "ticks", cpu->ticks);
	table_number(table, "gaps", cpu->gaps);
	table_end_row(table);
}

/* A raw stream says nothing of its CPU. */
static void print_cpus(enum output_format format, const struct input_state *input,
		       const struct inventory *inventory)
{
	struct table *table = table_new(format);

	for (uint32_t number = 0; number < PTWHO_MAX_CPUS && input->format != INPUT_RAW; number++) {
		const struct cpu_inventory *cpu = map_find(&inventory->cpus, &number);

		if (cpu)
			print_cpu(table, cpu);
	}
	table_finish(table);
}

static void print_info(enum output_format format, const struct input *input,
		       const struct inventory *inventory)
{
	const struct input_state *state = &input->state;

	if (format == OUTPUT_JSON) {
		json_open(NULL, '{');
		print_facts(format, input, inventory);
		json_open("cpus", '[');
		print_cpus(format, state, inventory);
		json_close(']');
		json_close('}');
		return;
	}
	print_facts(format, input, inventory);
	if (format == OUTPUT_TABLE && state->format != INPUT_RAW) {
		putchar('\n');
		print_cpus(format, state, inventory);
	}
}

static int run(int argc, char **argv)
{
	enum output_format format = OUTPUT_TABLE;
	struct input input = {};
	const struct option_group groups[] = {
		{ output_options, &format },
		{ select_options, &input.selection },
		{ input_options, &input },
		{},
	};
	int first = options_parse(&info_command, groups, argc, argv);
	struct inventory inventory;
	struct excerpt excerpt;
	int status = 0;

	input_set_operands(&input, &info_command, argc - first, argv + first);
	inventory_init(&inventory);
	inventory.selection = &input.selection;
	excerpt_init(&excerpt, &input.selection);
	if (prepass_is_needed(&input.selection)) {
		inventory.excerpt = &excerpt;
		status = prepass_run(&input, &excerpt);
	}
	if (!status)
		status = input_run(&input, &inventory.sink);
	if (!status)
		print_info(format, &input, &inventory);
	excerpt_done(&excerpt);
	inventory_done(&inventory);
	return status ?: input_status(&input);
}

const struct command info_command = {
	.name = "info",
	.summary = "Show what a file holds",
	.operands = "[FILE|DIRECTORY]...",
	.examples = "  ptwho info trace.ptwho\n"
		    "  ptwho info --json --strict trace.ptwho   # fails if it is cut or damaged\n",
	.run = run,
};
