// SPDX-License-Identifier: MIT
#include "cli/report/events_output.h"

#include <errno.h>
#include <stdio.h>

#include "cli/common/json.h"
#include "cli/common/moment.h"
#include "event/format.h"
#include "util/array.h"

#define TIME_WIDTH 18 /* of "start-0.000000001s" */

typedef size_t event_formatter(const struct ptwho_event *event, char *buffer, size_t size);

/*
 * This function and the next three return the same buffer, so each call overwrites the last result.
 */
static char *room_for(struct event_output *output, size_t length)
{
	if (array_reserve(&output->text, &output->capacity, length + 1))
		cli_need(NULL);
	return output->text;
}

static const char *as_text(struct event_output *output, event_formatter *format,
			   const struct ptwho_event *event)
{
	size_t length = format(event, output->text, output->capacity);

	if (length >= output->capacity)
		format(event, room_for(output, length), length + 1);
	return output->text;
}

static const char *as_hex(struct event_output *output, const void *bytes, size_t count)
{
	format_hex_bytes(bytes, count, room_for(output, 2 * count), 2 * count + 1);
	return output->text;
}

static const char *terminated(struct event_output *output, const void *text, size_t length)
{
	text_copy(room_for(output, length), length + 1, text, length);
	return output->text;
}

static const char *clock_name(const struct ptwho_event *event)
{
	return event->flags & PTWHO_EVENT_TSC ? "tsc" : "monotonic";
}

static const struct ptwho_host *host_of(const struct event_output *output)
{
	return analysis_host(output->session->analysis);
}

static void json_date(const struct event_output *output, uint64_t time)
{
	struct date_text date = format_moment_date(&output->session->input, host_of(output), time);

	json_text("date", *date.text ? date.text : NULL);
}

static void json_id(const char *key, int32_t id)
{
	if (id < 0)
		json_null(key);
	else
		json_number(key, id);
}

static void json_address(const char *key, uint64_t address)
{
	if (address == PTWHO_UNKNOWN)
		json_null(key);
	else
		json_hex(key, address);
}

static void json_words(struct event_output *output, const struct ptwho_field *field)
{
	json_open(field->name, '[');
	for (size_t at = 0; at < field->length;) {
		const char *word = (const char *)field->bytes + at;
		size_t length = strnlen(word, field->length - at);

		json_text(NULL, terminated(output, word, length));
		at += length + 1;
	}
	json_close(']');
}

static void json_field(struct event_output *output, const struct ptwho_field *field)
{
	if (field->label)
		json_text(field->name, field->label);
	else if (field->type == PTWHO_FIELD_UNSIGNED)
		json_number(field->name, field->number);
	else if (field->type == PTWHO_FIELD_SIGNED)
		json_signed(field->name, (int64_t)field->number);
	else if (field->type == PTWHO_FIELD_HEX)
		json_hex(field->name, field->number);
	else if (field->type == PTWHO_FIELD_BOOL)
		json_bool(field->name, field->number);
	else if (field->type == PTWHO_FIELD_TEXT)
		json_text(field->name, terminated(output, field->bytes, field->length));
	else if (field->type == PTWHO_FIELD_WORDS)
		json_words(output, field);
	else
		json_text(field->name,
			  field->length ? as_hex(output, field->bytes, field->length) : NULL);
}

static void json_payload(struct event_output *output, const struct ptwho_event *event)
{
	struct ptwho_event_data data = { .size = sizeof(data) };
	struct ptwho_field fields[PTWHO_SCHEMA_FIELDS];
	size_t count = ptwho_event_fields(event, fields);

	json_open("fields", '{');
	for (size_t i = 0; i < count; i++)
		json_field(output, &fields[i]);
	json_close('}');
	if (ptwho_event_decode(event, &data) || data.type == PTWHO_RECORD_UNKNOWN)
		json_text("payload", as_hex(output, event->payload, event->payload_size));
}

static void json_context(const struct ptwho_thread_context *context)
{
	json_open("context", '{');
	json_text("where", place_name(context->where));
	json_address("cr3", context->cr3);
	json_address("vmcs", context->vmcs);
	json_text("vm", *context->vm ? context->vm : NULL);
	json_id("vm_pid", context->vm_pid);
	json_id("vcpu", context->vcpu);
	json_id("pid", context->pid);
	json_id("tid", context->tid);
	json_text("comm", *context->comm ? context->comm : NULL);
	json_text("process_comm", *context->process_comm ? context->process_comm : NULL);
	json_close('}');
}

static void json_additions(const struct ptwho_event *event)
{
	if (event->context)
		json_context(event->context);
	if (event->stack) {
		json_open("stack", '[');
		for (uint32_t i = 0; i < event->stack->count; i++)
			json_address(NULL, event->stack->frames[i]);
		json_close(']');
	}
	if (event->stack && event->stack->symbols) {
		json_open("symbols", '[');
		for (uint32_t i = 0; i < event->stack->count; i++)
			json_text(NULL, event->stack->symbols[i]);
		json_close(']');
	}
	if (event->sample) {
		json_open("sample", '{');
		json_number("cpu", event->sample->cpu);
		json_id("khz", (int32_t)event->sample->khz ?: NO_ID);
		json_address("ip", event->sample->ip);
		json_text("symbol", event->sample->symbol);
		json_close('}');
	}
}

static void print_json(struct event_output *output, const struct ptwho_event *event)
{
	char guid[PTWHO_GUID_TEXT_BYTES];

	json_open(NULL, '{');
	json_number("time", event->time);
	json_text("clock", clock_name(event));
	if (event->wall_time)
		json_signed("wall_time", event->wall_time);
	else
		json_null("wall_time");
	if (output->session->input.dates)
		json_date(output, event->time);
	json_bool("estimated", event->flags & PTWHO_EVENT_ESTIMATED);
	json_id("cpu", (int32_t)event->cpu);
	json_id("pid", event->pid);
	json_id("tid", event->tid);
	json_text("provider", event->provider_name);
	json_text("name", event->name);
	json_text("guid", ptwho_guid_format(&event->provider, guid));
	json_number("id", event->id);
	json_number("version", event->version);
	json_text("opcode", opcode_name(event->opcode));
	json_text("level", level_name(event->level));
	json_payload(output, event);
	json_additions(event);
	json_close('}');
}

static void csv_cells(struct event_output *output, const struct ptwho_event *event)
{
	struct table *table = output->csv;

	table_number(table, "time", event->time);
	table_text(table, "clock", clock_name(event));
	table_id(table, "wall_time", event->wall_time ?: NO_ID);
	table_id(table, "cpu", (int32_t)event->cpu);
	table_id(table, "pid", event->pid);
	table_id(table, "tid", event->tid);
	table_text(table, "provider", event->provider_name);
	table_text(table, "name", event->name);
	table_text(table, "level", level_name(event->level));
	table_text(table, "details", as_text(output, event_format_details, event));
	if (output->session->input.dates)
		date_cell(table, &output->session->input, host_of(output), event->time);
}

static void print_line(struct event_output *output, const struct ptwho_event *event)
{
	const struct input *input = &output->session->input;
	struct date_text time = format_moment(input, host_of(output), event->time);
	bool in_ticks = event->flags & PTWHO_EVENT_TSC;
	int width = input->dates && !in_ticks ? (int)strlen(time.text) : TIME_WIDTH;

	if (!output->has_heading)
		printf("%*s CPU     PID     TID  PROVIDER EVENT             DETAILS\n", width,
		       in_ticks ? "TIME (ticks)" : "TIME");
	output->has_heading = true;
	printf("%*s%s\n", width, time.text, as_text(output, event_format_after_time, event));
}

int event_output_put(void *user, const struct ptwho_event *event)
{
	struct event_output *output = user;

	if (output->csv) {
		csv_cells(output, event);
		return table_end_row(output->csv);
	}
	if (output->session->format == OUTPUT_JSON)
		print_json(output, event);
	else
		print_line(output, event);
	return ferror(stdout) ? -EIO : 0;
}

void event_output_init(struct event_output *output, const struct session *session)
{
	*output = (struct event_output){ session };
	if (session->format == OUTPUT_CSV)
		output->csv = table_new(OUTPUT_CSV);
}

void event_output_finish(struct event_output *output, bool succeeded)
{
	if (output->csv && succeeded && table_needs_header(output->csv)) {
		csv_cells(output, &(struct ptwho_event){});
		table_end_header(output->csv);
	}
	if (output->csv)
		table_finish(output->csv);
	free(output->text);
}
