// SPDX-License-Identifier: MIT
/* Lists a payload's fields by its schema. Both may come from a file, so neither is trusted. */
#include <string.h>

#include <ptwho/event.h>

#include "attrib/vm_exits.h"
#include "record/names.h"
#include "util/util.h"

#define PICK(number, ...)                                            \
	({                                                           \
		static const char *const words[] = { __VA_ARGS__ };  \
                                                                     \
		(number) < ARRAY_SIZE(words) ? words[number] : NULL; \
	})

static const char *label_of(unsigned int labels, uint64_t number)
{
	switch (labels) {
	case PTWHO_LABELS_GAP:
		return number < PTWHO_GAP_CAUSES ? gap_cause_name(number) : NULL;
	case PTWHO_LABELS_LEAVE:
		return PICK(number, "preempted", "blocked", "dead");
	case PTWHO_LABELS_POLICY:
		return PICK(number, "normal", "fifo", "rr", "batch", NULL, "idle", "deadline",
			    "ext");
	case PTWHO_LABELS_VM_EXIT:
		return number <= UINT16_MAX ? vm_exit_label(number) : NULL;
	case PTWHO_LABELS_RUN_STATE:
		return PICK(number, "unknown", "running", "ready", "halted", "blocked");
	case PTWHO_LABELS_POWER:
		return PICK(number, "mwait", "entry", "stop", "exit");
	case PTWHO_LABELS_TASK_SOURCE:
		return PICK(number, "scheduler", "markers");
	case PTWHO_LABELS_TASK_STATE:
		return PICK(number, "spawned", "waiting", "running", "idle", "ended");
	case PTWHO_LABELS_TASK_FLAGS:
		return PICK(number, "none", "inferred", "late", "inferred,late");
	default:
		return NULL;
	}
}

static void read_number(struct ptwho_field *field)
{
	unsigned int spare_bits = 64 - 8 * field->length;

	memcpy(&field->number, field->bytes, field->length);
	if (field->type == PTWHO_FIELD_SIGNED)
		field->number = (int64_t)(field->number << spare_bits) >> spare_bits;
}

static void read_counted(struct ptwho_field *field)
{
	uint32_t count;

	field->type = PTWHO_FIELD_BYTES;
	if (field->length < sizeof(count))
		return;
	memcpy(&count, field->bytes, sizeof(count));
	field->bytes = (const char *)field->bytes + sizeof(count);
	field->length = min_u64(field->length - sizeof(count), count);
}

static void read_value(struct ptwho_field *field, unsigned int labels)
{
	const char *bytes = field->bytes;

	if (field->type >= PTWHO_FIELD_UNSIGNED && field->type <= PTWHO_FIELD_BOOL &&
	    field->length <= sizeof(field->number)) {
		read_number(field);
		field->label = label_of(labels, field->number);
	} else if (field->type == PTWHO_FIELD_TEXT) {
		field->length = strnlen(bytes, field->length);
	} else if (field->type == PTWHO_FIELD_WORDS) {
		while (field->length && !bytes[field->length - 1])
			field->length--;
	} else if (field->type == PTWHO_FIELD_COUNTED_BYTES) {
		read_counted(field);
	} else {
		field->type = PTWHO_FIELD_BYTES;
	}
}

size_t ptwho_event_fields(const struct ptwho_event *event,
			  struct ptwho_field fields[PTWHO_SCHEMA_FIELDS])
{
	const struct ptwho_schema *schema = event->schema;
	size_t count = 0;

	for (size_t i = 0; schema && i < min_u64(schema->field_count, PTWHO_SCHEMA_FIELDS); i++) {
		const struct ptwho_schema_field *layout = &schema->fields[i];

		if ((size_t)layout->offset + (layout->size ?: 1) > event->payload_size)
			continue;
		fields[count] = (struct ptwho_field){
			.name = layout->name,
			.bytes = (const char *)event->payload + layout->offset,
			.length = layout->size ?: event->payload_size - layout->offset,
			.type = layout->type,
		};
		read_value(&fields[count++], layout->labels);
	}
	return count;
}
