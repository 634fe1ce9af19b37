// SPDX-License-Identifier: MIT
/* The formats that hold the packets themselves: perf and raw. */
#include <inttypes.h>

#include "cli/export/export.h"
#include "export/packet_feed.h"
#include "export/perf_export.h"
#include "record/signature.h"
#include "util/util.h"

struct cpu_filter {
	struct record_sink sink;
	struct record_sink *next;
	struct export *export;
};

/*
 * Whether a selection of CPUs may drop a record of this type. Names and mappings are kept from
 * every CPU, since threads migrate.
 */
static bool belongs_to_its_cpu(uint16_t type)
{
	return type == PTWHO_RECORD_CPU || type == PTWHO_RECORD_TRACE ||
	       type == PTWHO_RECORD_CLOCK || type == PTWHO_RECORD_GAP ||
	       type == PTWHO_RECORD_SWITCH;
}

static int filter_record(struct record_sink *sink, const struct ptwho_record *record,
			 const void *payload)
{
	struct cpu_filter *filter = container_of(sink, struct cpu_filter, sink);

	if (filter->export->file.error)
		return SINK_HAS_ENOUGH;
	if (belongs_to_its_cpu(record->type) &&
	    !selection_has_cpu(&filter->export->session.input.selection, record->cpu))
		return 0;
	return record_put(filter->next, record, payload);
}

static int read_selected(struct export *export, struct record_sink *sink)
{
	struct cpu_filter filter = { { filter_record }, sink, export };

	return input_run(&export->session.input, &filter.sink);
}

static int judge(struct export *export, uint64_t bytes, uint64_t gaps)
{
	struct input *input = &export->session.input;

	if (!bytes && !export->file.error)
		return cli_error("%s holds no trace%s; 'ptwho info' shows what it does hold",
				 input_name(input),
				 input->selection.cpus.count ? " of the chosen CPUs" : "");
	if (gaps) {
		cli_warning(
			"the trace has %" PRIu64
			" gap%s, which other tools will see as OVF packets; 'ptwho report' gives the cause",
			gaps, gaps == 1 ? "" : "s");
		input->lossy = true;
	}
	return 0;
}

int export_perf(struct export *export)
{
	struct perf_export perf;
	int status;

	perf_export_init(&perf, export->file.stream);
	status = read_selected(export, &perf.sink);
	if (!status && perf_export_finish(&perf))
		cli_need(NULL);
	if (!status)
		status = judge(export, perf.trace_bytes, perf.gaps);
	perf_export_done(&perf);
	return status;
}

struct raw_export {
	struct record_sink sink;
	FILE *stream;
	struct packet_feed feed;
	struct ptwho_cpu setup;
	uint32_t cpu, second_cpu;
	uint64_t bytes;
};

static int put_raw(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct raw_export *raw = container_of(sink, struct raw_export, sink);
	int err;

	if (record->type == PTWHO_RECORD_CPU) {
		if (raw->cpu != PTWHO_NO_CPU && raw->cpu != record->cpu) {
			raw->second_cpu = record->cpu;
			return SINK_HAS_ENOUGH;
		}
		raw->cpu = record->cpu;
		record_read(&raw->setup, sizeof(raw->setup), record, payload);
	}
	err = record->cpu == raw->cpu ? packet_feed_put(&raw->feed, record, payload) : 0;
	if (raw->feed.ready)
		raw->bytes += fwrite(raw->feed.bytes, 1, raw->feed.ready, raw->stream);
	packet_feed_drop(&raw->feed);
	return err;
}

/* Lists the options that ptdump and ptxed need for this CPU, as far as the input tells them. */
static void list_libipt_options(struct export *export, const struct ptwho_cpu *setup)
{
	FILE *line = cli_need(fmemopen(export->advice, sizeof(export->advice), "w"));
	struct cpu_model cpu = model_of(setup->signature);

	if (setup->signature)
		fprintf(line, "--cpu %u/%u/%u", cpu.family, cpu.model, cpu.stepping);
	else
		fputs("--cpu none", line);
	if (setup->nonturbo_ratio)
		fprintf(line, " --nom-freq %u", setup->nonturbo_ratio);
	if (setup->rtit_ctl & RTIT_MTC_EN)
		fprintf(line, " --mtc-freq %llu", RTIT_MTC_FREQ(setup->rtit_ctl));
	if (setup->leaf_15[0] && setup->leaf_15[1])
		fprintf(line, " --cpuid-0x15.eax %u --cpuid-0x15.ebx %u", setup->leaf_15[0],
			setup->leaf_15[1]);
	fclose(line);
}

int export_raw(struct export *export)
{
	struct raw_export raw = {
		.sink.put = put_raw,
		.stream = export->file.stream,
		.cpu = PTWHO_NO_CPU,
		.second_cpu = PTWHO_NO_CPU,
	};
	int status = read_selected(export, &raw.sink);

	if (!status && raw.second_cpu != PTWHO_NO_CPU) {
		cli_error(
			"a raw stream is one CPU's, and %s has several; choose one, as with --cpus %u or --cpus %u",
			input_name(&export->session.input), raw.cpu, raw.second_cpu);
		status = EXIT_USAGE;
	}
	/* A truncated last packet does no harm, since the stream ends there. */
	if (!status && !raw.feed.broken && raw.feed.size)
		raw.bytes += fwrite(raw.feed.bytes, 1, raw.feed.size, raw.stream);
	list_libipt_options(export, &raw.setup);
	packet_feed_done(&raw.feed);
	return status ?: judge(export, raw.bytes, raw.feed.gaps);
}
