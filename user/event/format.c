// SPDX-License-Identifier: MIT
#include "event/format.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "util/text.h"
#include "util/util.h"

/* Longer than any text that the recorder stores. A text that exceeds it is truncated. */
#define MAX_TEXT_BYTES 2048

struct line {
	char *buffer;
	size_t size;
	size_t length; /* what it would be if the buffer were large enough */
};

static struct line begin_line(char *buffer, size_t size)
{
	if (size)
		*buffer = '\0';
	return (struct line){ buffer, size };
}

static __attribute__((format(printf, 2, 3))) void add(struct line *line, const char *format, ...)
{
	size_t room = line->size - min_u64(line->length, line->size);
	va_list arguments;

	va_start(arguments, format);
	line->length +=
		vsnprintf(room ? line->buffer + line->length : NULL, room, format, arguments);
	va_end(arguments);
}

static void add_bytes(struct line *line, const uint8_t *bytes, size_t count)
{
	for (size_t i = 0; i < count; i++)
		add(line, "%02x", bytes[i]);
}

/* Text is quoted, so that a name with spaces and '=' cannot look like further fields. */
static void add_text(struct line *line, const char *text, size_t length)
{
	char clean[TEXT_CLEAN_BYTES(MAX_TEXT_BYTES)];
	const char *rest = text_clean(clean, sizeof(clean), text, length, true);

	add(line, "\"");
	while (*rest) {
		int plain = (int)strcspn(rest, "\"");

		add(line, "%.*s%s", plain, rest, rest[plain] ? "\\x22" : "");
		rest += plain + !!rest[plain];
	}
	add(line, "\"");
}

static void add_words(struct line *line, const char *words, size_t length)
{
	add(line, "[");
	for (size_t at = 0; at < length; at += strnlen(words + at, length - at) + 1) {
		add(line, "%s", at ? " " : "");
		add_text(line, words + at, length - at);
	}
	add(line, "]");
}

static void add_value(struct line *line, const struct ptwho_field *field)
{
	if (field->label) {
		add(line, "%s", field->label);
		return;
	}
	switch (field->type) {
	case PTWHO_FIELD_UNSIGNED:
		add(line, "%" PRIu64, field->number);
		break;
	case PTWHO_FIELD_SIGNED:
		add(line, "%" PRId64, (int64_t)field->number);
		break;
	case PTWHO_FIELD_HEX:
		add(line, "0x%" PRIx64, field->number);
		break;
	case PTWHO_FIELD_BOOL:
		add(line, "%s", field->number ? "yes" : "no");
		break;
	case PTWHO_FIELD_TEXT:
		add_text(line, field->bytes, field->length);
		break;
	case PTWHO_FIELD_WORDS:
		add_words(line, field->bytes, field->length);
		break;
	default:
		add_bytes(line, field->bytes, field->length);
	}
}

static void add_unknown(struct line *line, const struct ptwho_event *event)
{
	char guid[PTWHO_GUID_TEXT_BYTES];

	add(line, "guid=%s id=%u version=%u payload=", ptwho_guid_format(&event->provider, guid),
	    event->id, event->version);
	add_bytes(line, event->payload, event->payload_size);
}

static void add_context(struct line *line, const struct ptwho_thread_context *context)
{
	add(line, " | %s", place_name(context->where) ?: "unknown");
	if (*context->vm) {
		add(line, " vm=");
		add_text(line, context->vm, sizeof(context->vm));
	}
	if (context->vcpu >= 0)
		add(line, " vcpu=%d", context->vcpu);
	if (context->where == PTWHO_PLACE_GUEST && context->cr3 != PTWHO_UNKNOWN)
		add(line, " cr3=0x%" PRIx64, context->cr3);
	if (context->where == PTWHO_PLACE_GUEST && context->pid >= 0)
		add(line, " pid=%d", context->pid);
	if (*context->comm) {
		add(line, " comm=");
		add_text(line, context->comm, sizeof(context->comm));
	}
}

static void add_additions(struct line *line, const struct ptwho_event *event)
{
	const struct ptwho_cpu_sample *sample = event->sample;
	const struct ptwho_stack_trace *stack = event->stack;

	if (event->context)
		add_context(line, event->context);
	if (sample && sample->khz)
		add(line, " | %u MHz", sample->khz / 1000);
	if (sample && sample->ip != PTWHO_UNKNOWN)
		add(line, " | ip 0x%" PRIx64, sample->ip);
	if (sample && sample->symbol) {
		add(line, sample->ip != PTWHO_UNKNOWN ? " in " : " | in ");
		add_text(line, sample->symbol, strlen(sample->symbol));
	}
	for (uint32_t i = 0; stack && i < stack->count; i++) {
		add(line, "%s ", i ? "" : " | stack");
		if (stack->symbols)
			add_text(line, stack->symbols[i], strlen(stack->symbols[i]));
		else
			add(line, "0x%" PRIx64, stack->frames[i]);
	}
}

static void add_details(struct line *line, const struct ptwho_event *event)
{
	struct ptwho_field fields[PTWHO_SCHEMA_FIELDS];
	size_t count = ptwho_event_fields(event, fields);

	if (!count)
		add_unknown(line, event);
	for (size_t i = 0; i < count; i++) {
		add(line, "%s%s=", i ? " " : "", fields[i].name);
		add_value(line, &fields[i]);
	}
	add_additions(line, event);
}

size_t event_format_details(const struct ptwho_event *event, char *buffer, size_t size)
{
	struct line line = begin_line(buffer, size);

	add_details(&line, event);
	return line.length;
}

size_t format_hex_bytes(const void *bytes, size_t count, char *buffer, size_t size)
{
	struct line line = begin_line(buffer, size);

	add_bytes(&line, bytes, count);
	return line.length;
}

static void add_id(struct line *line, int width, int32_t id)
{
	if (id < 0)
		add(line, " %*s", width, "-");
	else
		add(line, " %*d", width, id);
}

static void add_all_but_time(struct line *line, const struct ptwho_event *event)
{
	add_id(line, 3, (int32_t)event->cpu);
	add_id(line, 7, event->pid);
	add_id(line, 7, event->tid);
	add(line, "  %-8s %-17s ", event->provider_name, event->name);
	add_details(line, event);
}

size_t event_format_after_time(const struct ptwho_event *event, char *buffer, size_t size)
{
	struct line line = begin_line(buffer, size);

	add_all_but_time(&line, event);
	return line.length;
}

size_t ptwho_event_format(const struct ptwho_event *event, char *buffer, size_t size)
{
	struct line line = begin_line(buffer, size);

	if (event->flags & PTWHO_EVENT_TSC)
		add(&line, "%17" PRIu64, event->time);
	else
		add(&line, "%7llu.%09llu", event->time / NSEC_PER_SEC, event->time % NSEC_PER_SEC);
	add_all_but_time(&line, event);
	return line.length;
}

char *ptwho_guid_format(const struct ptwho_guid *guid, char text[PTWHO_GUID_TEXT_BYTES])
{
	static const char digits[] = "0123456789abcdef";
	char *next = text;

	for (size_t i = 0; i < sizeof(guid->bytes); i++) {
		if (i == 4 || i == 6 || i == 8 || i == 10)
			*next++ = '-';
		*next++ = digits[guid->bytes[i] >> 4];
		*next++ = digits[guid->bytes[i] & 0xf];
	}
	*next = '\0';
	return text;
}

const char *level_name(unsigned int level)
{
	static const char *const names[] = {
		[PTWHO_LEVEL_ERROR] = "error",
		[PTWHO_LEVEL_WARNING] = "warning",
		[PTWHO_LEVEL_INFO] = "info",
		[PTWHO_LEVEL_VERBOSE] = "verbose",
	};

	return level < ARRAY_SIZE(names) ? names[level] : NULL;
}

const char *opcode_name(unsigned int opcode)
{
	static const char *const names[] = { "info", "start", "stop", "present" };

	return opcode < ARRAY_SIZE(names) ? names[opcode] : NULL;
}

const char *place_name(unsigned int place)
{
	static const char *const names[] = { "unknown", "host", "guest" };

	return place < ARRAY_SIZE(names) ? names[place] : NULL;
}
