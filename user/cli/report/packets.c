// SPDX-License-Identifier: MIT
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include <ptwho/packet.h>

#include "cli/common/commands.h"
#include "cli/common/json.h"
#include "cli/common/prepass.h"
#include "cli/common/table.h"
#include "record/names.h"
#include "util/util.h"

#define ALL_KINDS ((1ull << PTWHO_PACKET_KINDS) - 1)

struct settings {
	bool count;
	uint64_t kinds; /* a bit each, or 0 for all */
	const struct selection *selection;
	const struct excerpt *excerpt; /* NULL if the selection is of whole CPUs */
};

/* One CPU's trace. */
struct stream {
	struct table *table;
	const struct excerpt *excerpt;
	struct ptwho_decoder *decoder;
	struct ptwho_packet_counter counter;
	uint64_t offset; /* of the byte that would follow without a gap */
	uint32_t cpu;
	uint32_t signature;
	bool in_gap;
};

struct totals {
	uint64_t bytes, skipped_bytes, errors, gaps;
	uint64_t packets[PTWHO_PACKET_KINDS];
};

struct listing {
	struct record_sink sink;
	struct settings settings;
	struct table *table; /* NULL when counting */
	struct totals totals;
	struct stream *streams[PTWHO_MAX_CPUS];
};

static const char *set_kinds(void *field, const char *value)
{
	do {
		size_t length = strcspn(value, ",");
		const char *name;
		int kind = 0;

		while ((name = ptwho_packet_name(kind)) &&
		       (strlen(name) != length || strncasecmp(name, value, length) != 0))
			kind++;
		if (!name)
			return "kinds of packet, such as pip,vmcs";
		*(uint64_t *)field |= 1ull << kind;
		value += length;
	} while (*value++);
	return NULL;
}

static const struct option_spec packets_options[] = {
	{ "count", NULL, "Count the packets of each kind instead", option_flag,
	  offsetof(struct settings, count) },
	{ "kinds", "LIST", "List only these kinds of packet", set_kinds,
	  offsetof(struct settings, kinds) },
	{},
};

static void begin_row(struct table *table, uint32_t cpu, uint64_t offset, const char *kind,
		      size_t size)
{
	char shown[24] = "";

	if (table_format(table) == OUTPUT_TABLE)
		snprintf(shown, sizeof(shown), "%08" PRIx64, offset);
	table_number(table, "cpu", cpu);
	table_quantity(table, "offset", offset, shown);
	table_number(table, "size", size);
	table_text(table, "kind", kind);
}

static bool is_selected(const struct stream *stream, uint64_t offset)
{
	return !stream->excerpt || excerpt_count(stream->excerpt, stream->cpu, offset, 1);
}

/* Prints the row for a decoding error or a gap. */
static int print_loss(const struct stream *stream, uint64_t offset, const char *kind,
		      const char *cause)
{
	char text[64];

	begin_row(stream->table, stream->cpu, offset, kind, 0);
	if (table_format(stream->table) == OUTPUT_JSON) {
		json_text("cause", cause);
	} else {
		snprintf(text, sizeof(text), "cause=%s", cause);
		table_text(stream->table, "fields", text);
	}
	return table_end_row(stream->table);
}

static int print_error(void *user, const struct ptwho_packet_context *context,
		       enum ptwho_packet_error error)
{
	return print_loss(user, context->offset, "error",
			  error == PTWHO_PACKET_BAD_OPCODE ? "bad_opcode" : "bad_payload");
}

static void print_json_fields(const struct ptwho_packet *packet)
{
	struct ptwho_packet_field fields[PTWHO_PACKET_MAX_FIELDS];
	size_t count = ptwho_packet_fields(packet, fields);

	for (const struct ptwho_packet_field *field = fields; field < fields + count; field++) {
		if (field->style == PTWHO_PACKET_FIELD_HEX)
			json_hex(field->name, field->value);
		else if (field->style == PTWHO_PACKET_FIELD_FLAG)
			json_bool(field->name, field->value);
		else
			json_number(field->name, field->value);
	}
	if (packet->kind >= PTWHO_PACKET_TIP && packet->kind <= PTWHO_PACKET_FUP &&
	    packet->ip.form == PTWHO_IP_SUPPRESSED)
		json_null("ip");
}

static int print_packet(void *user, const struct ptwho_packet_context *context,
			const struct ptwho_packet *packet)
{
	const struct stream *stream = user;
	char text[PTWHO_PACKET_TEXT_BYTES];

	if (!is_selected(stream, context->offset))
		return 0;
	begin_row(stream->table, stream->cpu, context->offset, ptwho_packet_name(packet->kind),
		  packet->size);
	if (table_format(stream->table) == OUTPUT_JSON) {
		print_json_fields(packet);
	} else {
		ptwho_packet_format(packet, text);
		table_text(stream->table, "fields", text);
	}
	return table_end_row(stream->table);
}

static int count_packet(void *user, const struct ptwho_packet_context *context,
			const struct ptwho_packet *packet)
{
	struct stream *stream = user;

	stream->counter.packets[packet->kind] += is_selected(stream, context->offset);
	return 0;
}

static int start_decoder(struct stream *stream, const struct settings *settings)
{
	struct ptwho_packet_handler handler = { .size = sizeof(handler), .user = stream };
	struct ptwho_decode_options options = {
		.size = sizeof(options),
		.offset = stream->offset,
		.signature = stream->signature,
	};
	int err = 0;

	if (settings->count && !settings->excerpt) {
		err = ptwho_packet_counter_handler(&stream->counter, &handler);
	} else {
		handler.error = settings->count ? NULL : print_error;
		for (int kind = 0; kind < PTWHO_PACKET_KINDS && !err; kind++)
			if ((settings->kinds ?: ALL_KINDS) >> kind & 1)
				err = ptwho_packet_handler_set(&handler, kind,
							       settings->count ? count_packet :
										 print_packet);
	}
	return err ?: ptwho_decoder_new(&handler, &options, &stream->decoder);
}

/* A loss that goes on is stated at each tick, and counts once. */
static int take_gap(struct listing *listing, struct stream *stream, unsigned int cause)
{
	int err = stream->decoder ? ptwho_decoder_gap(stream->decoder, stream->offset) : 0;

	if (err || stream->in_gap)
		return err;
	stream->in_gap = true;
	listing->totals.gaps++;
	return stream->table ? print_loss(stream, stream->offset, "gap", gap_cause_name(cause)) : 0;
}

static int take_trace(struct listing *listing, struct stream *stream,
		      const struct ptwho_record *record, const void *bytes)
{
	int err = 0;

	if (!stream->decoder) {
		stream->offset = record->offset;
		err = start_decoder(stream, &listing->settings);
	} else if (record->offset != stream->offset) {
		err = take_gap(listing, stream, PTWHO_GAP_DAMAGED);
		if (!err)
			err = ptwho_decoder_gap(stream->decoder, record->offset);
	}
	stream->offset = record->offset + record->size;
	stream->in_gap = false;
	return err ?: ptwho_decoder_feed(stream->decoder, bytes, record->size);
}

static int take_record(struct record_sink *sink, const struct ptwho_record *record,
		       const void *payload)
{
	struct listing *listing = container_of(sink, struct listing, sink);
	struct stream *stream;
	struct ptwho_cpu cpu;
	struct ptwho_gap gap;

	if (record->cpu >= PTWHO_MAX_CPUS ||
	    !selection_has_cpu(listing->settings.selection, record->cpu))
		return 0;
	stream = listing->streams[record->cpu];
	if (!stream) {
		stream = listing->streams[record->cpu] = cli_need(calloc(1, sizeof(*stream)));
		stream->table = listing->table;
		stream->excerpt = listing->settings.excerpt;
		stream->cpu = record->cpu;
	}

	switch (record->type) {
	case PTWHO_RECORD_CPU:
		record_read(&cpu, sizeof(cpu), record, payload);
		stream->signature = cpu.signature;
		return 0;
	case PTWHO_RECORD_GAP:
		record_read(&gap, sizeof(gap), record, payload);
		return take_gap(listing, stream, gap.cause);
	case PTWHO_RECORD_TRACE:
		return take_trace(listing, stream, record, payload);
	default:
		return 0;
	}
}

/* Frees the stream. A decode fails only on standard output, which main() reports. */
static void finish_stream(struct stream *stream, struct totals *totals)
{
	struct ptwho_decode_status status = { .size = sizeof(status) };

	if (stream->decoder) {
		(void)ptwho_decoder_finish(stream->decoder);
		(void)ptwho_decoder_status(stream->decoder, &status);
		ptwho_decoder_free(stream->decoder);
	}
	totals->bytes += status.bytes;
	totals->skipped_bytes += status.skipped_bytes;
	totals->errors += status.errors;
	for (int kind = 0; kind < PTWHO_PACKET_KINDS; kind++)
		totals->packets[kind] += stream->counter.packets[kind];
	free(stream);
}

static void finish_listing(struct table *table, bool succeeded)
{
	if (succeeded && table_needs_header(table)) {
		begin_row(table, 0, 0, "", 0);
		table_text(table, "fields", "");
		table_end_header(table);
	}
	table_finish(table);
}

/* Prints one count: as a member of the JSON object, or as a row of the table. */
static void print_count(struct table *table, const char *item, uint64_t count)
{
	if (table_format(table) == OUTPUT_JSON) {
		json_number(item, count);
		return;
	}
	table_text(table, "item", item);
	table_number(table, "count", count);
	table_end_row(table);
}

static void print_counts(enum output_format format, const struct totals *totals)
{
	struct table *table = table_new(format);

	if (format == OUTPUT_JSON)
		json_open(NULL, '{');
	print_count(table, "bytes", totals->bytes);
	print_count(table, "skipped_bytes", totals->skipped_bytes);
	print_count(table, "errors", totals->errors);
	print_count(table, "gaps", totals->gaps);

	if (format == OUTPUT_JSON)
		json_open("packets", '{');
	for (int kind = 0; kind < PTWHO_PACKET_KINDS; kind++)
		if (totals->packets[kind] || format != OUTPUT_TABLE)
			print_count(table, ptwho_packet_name(kind), totals->packets[kind]);
	if (format == OUTPUT_JSON) {
		json_close('}');
		json_close('}');
	}
	table_finish(table);
}

/* Returns 0, or an exit status if there was nothing to decode. */
static int judge(struct input *input, const struct totals *totals)
{
	const char *name = input_name(input);

	if (totals->bytes == totals->skipped_bytes)
		return cli_error(
			"%s holds no packets on the CPUs read; 'ptwho info' shows what each CPU recorded",
			name);
	if (totals->errors)
		cli_warning("%s has undecodable bytes in %" PRIu64
			    " place%s; decoding went on at the next PSB",
			    name, totals->errors, totals->errors == 1 ? "" : "s");
	if (totals->gaps)
		cli_warning("%s has %" PRIu64 " gap%s in its trace; 'ptwho info' gives the causes",
			    name, totals->gaps, totals->gaps == 1 ? "" : "s");
	input->lossy |= totals->errors || totals->gaps;
	return 0;
}

static int run(int argc, char **argv)
{
	struct listing listing = { .sink.put = take_record };
	enum output_format format = OUTPUT_TABLE;
	struct input input = {};
	const struct option_group groups[] = {
		{ packets_options, &listing.settings },
		{ output_options, &format },
		{ select_options, &input.selection },
		{ input_options, &input },
		{},
	};
	int first = options_parse(&packets_command, groups, argc, argv);
	struct excerpt excerpt;
	int status = 0;

	if (listing.settings.count && listing.settings.kinds)
		cli_usage_error(&packets_command, "--count counts every kind; leave out --kinds");
	input_set_operands(&input, &packets_command, argc - first, argv + first);
	if (!listing.settings.count)
		listing.table = table_new(format);

	listing.settings.selection = &input.selection;
	excerpt_init(&excerpt, &input.selection);
	if (prepass_is_needed(&input.selection)) {
		listing.settings.excerpt = &excerpt;
		status = prepass_run(&input, &excerpt);
	}
	if (!status)
		status = input_run(&input, &listing.sink);
	for (size_t cpu = 0; cpu < ARRAY_SIZE(listing.streams); cpu++)
		if (listing.streams[cpu])
			finish_stream(listing.streams[cpu], &listing.totals);
	excerpt_done(&excerpt);
	if (listing.table)
		finish_listing(listing.table, !status);

	if (!status)
		status = judge(&input, &listing.totals);
	if (!status && listing.settings.count)
		print_counts(format, &listing.totals);
	return status ?: input_status(&input);
}

const struct command packets_command = {
	.name = "packets",
	.summary = "List or count a trace's Intel PT packets",
	.operands = "[FILE|DIRECTORY]...",
	.examples = "  ptwho packets --count trace.ptwho\n"
		    "  ptwho packets --kinds pip,vmcs --cpus 0 trace.ptwho\n",
	.details =
		"The kinds: pad tnt8 tnt64 tip tip.pge tip.pgd fup mode pip vmcs tsc tma mtc cyc\n"
		"cbr psb psbend ovf stop mnt ptw exstop mwait pwre pwrx evd cfe bbp bip bep trig.\n"
		"Errors and gaps are always listed. An offset counts its own CPU's bytes.\n",
	.run = run,
};
