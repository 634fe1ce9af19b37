// SPDX-License-Identifier: MIT
#include "event/record.h"

#include <errno.h>
#include <stdlib.h>

#include "attrib/span.h"
#include "record/schemas.h"
#include "util/sized.h"
#include "util/text.h"
#include "util/util.h"

static const char unknown[] = "unknown";

/* An event and all that it points to, in one allocation. */
struct owned_event {
	struct ptwho_event event;
	struct ptwho_schema schema;
	struct ptwho_thread_context context;
	struct ptwho_stack_trace stack;
	struct ptwho_cpu_sample sample;
	char provider_name[sizeof(((struct ptwho_schema *)0)->provider)];
	char name[sizeof(((struct ptwho_schema *)0)->name)];
	uint64_t rest[]; /* the frames, their symbols, the payload, and the symbols' texts */
};

/*
 * A record's header has the thread that was running. Where the payload is about another thread or
 * process, the event gets those ids instead.
 */
static void find_subject(struct ptwho_event *event, const struct ptwho_record *record,
			 const void *payload)
{
	struct ptwho_event_data data;
	int32_t pid = NO_ID, tid = NO_ID;

	record_read(&data.as, sizeof(data.as), record, payload);
	switch (record->type) {
	case PTWHO_RECORD_THREAD:
	case PTWHO_RECORD_FORK:
	case PTWHO_RECORD_RENAME:
	case PTWHO_RECORD_WAKE:
	case PTWHO_RECORD_MIGRATE:
	case PTWHO_RECORD_ATTRIBUTES:
		pid = data.as.thread.pid; /* these payloads all begin with pid and tid */
		tid = data.as.thread.tid;
		break;
	case PTWHO_RECORD_IMAGE:
		pid = data.as.image.pid;
		break;
	case PTWHO_RECORD_IMAGE_COPY:
		pid = data.as.image_copy.pid;
		break;
	case PTWHO_RECORD_VCPU:
	case PTWHO_RECORD_VCPU_END:
		pid = data.as.vcpu.vm_pid;
		tid = data.as.vcpu.tid ?: NO_ID;
		break;
	case PTWHO_RECORD_VCPU_STATE:
		tid = data.as.vcpu_state.tid;
		break;
	case PTWHO_RECORD_VM:
		pid = data.as.vm.vm_pid;
		break;
	case PTWHO_RECORD_SIDEBAND_LOST:
	case PTWHO_RECORD_SPACE_END:
		break;
	default:
		return;
	}
	event->pid = pid;
	event->tid = tid;
}

void event_init(struct ptwho_event *event, const struct ptwho_record *record, const void *payload,
		const struct ptwho_schema *schema, int64_t realtime_offset)
{
	/* In a record with a CPU, pid 0 is the idle task. Without a CPU it means no thread. */
	bool has_thread = record->pid || record->cpu != PTWHO_NO_CPU;
	unsigned int provider = provider_of(record->type);
	const char *built_in_name = provider_name(provider) ?: unknown;

	*event = (struct ptwho_event){
		.provider = schema ? schema->guid : provider_guid(provider),
		.id = record->type & 0xff,
		.version = record->version,
		.opcode = schema ? schema->opcode : PTWHO_OPCODE_INFO,
		.level = schema ? schema->level : PTWHO_LEVEL_INFO,
		.cpu = record->cpu,
		.pid = has_thread ? record->pid : NO_ID,
		.tid = has_thread ? record->tid : NO_ID,
		.time = record->time,
		.wall_time = realtime_offset ? (int64_t)(record->time + realtime_offset) : 0,
		.payload = payload,
		.payload_size = record->size,
		.provider_name = schema ? schema->provider : built_in_name,
		.name = schema ? schema->name : unknown,
		.schema = schema,
	};
	if (!record->version)
		find_subject(event, record, payload);
}

int ptwho_event_from_record(const struct ptwho_record *record, const void *payload,
			    int64_t realtime_offset, struct ptwho_event **ret)
{
	struct ptwho_event event;

	if (!record || (record->size && !payload))
		return -EINVAL;
	event_init(&event, record, payload, schema_find(record->type, record->version),
		   realtime_offset);
	if (record->type == PTWHO_RECORD_TRACE)
		event.pid = event.tid = NO_ID;
	return ptwho_event_copy(&event, ret);
}

static void *copy_part(void *to, const void *from, size_t size)
{
	return from ? memcpy(to, from, size) : NULL;
}

static size_t text_bytes(const char *text)
{
	return text ? strlen(text) + 1 : 0;
}

static const char *copy_text(char **room, const char *text)
{
	const char *copy = copy_part(*room, text, text_bytes(text));

	*room += text_bytes(text);
	return copy;
}

int ptwho_event_copy(const struct ptwho_event *event, struct ptwho_event **ret)
{
	struct owned_event *owned;
	struct ptwho_event *copy;
	size_t frames, symbols, texts;
	const char **names;
	char *room;

	if (!event || !ret || event->payload_size > UINT32_MAX)
		return -EINVAL;
	frames = event->stack ? event->stack->count : 0;
	symbols = frames && event->stack->symbols ? frames : 0;
	texts = event->sample ? text_bytes(event->sample->symbol) : 0;
	for (size_t i = 0; i < symbols; i++)
		texts += text_bytes(event->stack->symbols[i]);
	owned = calloc(1, sizeof(*owned) + frames * sizeof(uint64_t) + symbols * sizeof(*names) +
				  event->payload_size + texts);
	if (!owned)
		return -ENOMEM;

	copy = &owned->event;
	*copy = *event;
	names = (void *)(owned->rest + frames);
	room = (char *)(names + symbols) + event->payload_size;
	copy->payload = copy_part(names + symbols, event->payload, event->payload_size);
	copy->schema = copy_part(&owned->schema, event->schema, sizeof(owned->schema));
	copy->context = copy_part(&owned->context, event->context, sizeof(owned->context));
	copy->sample = copy_part(&owned->sample, event->sample, sizeof(owned->sample));
	copy->stack = copy_part(&owned->stack, event->stack, sizeof(owned->stack));
	owned->stack.frames =
		copy_part(owned->rest, owned->stack.frames, frames * sizeof(uint64_t));

	for (size_t i = 0; i < symbols; i++)
		names[i] = copy_text(&room, owned->stack.symbols[i]);
	owned->stack.symbols = symbols ? names : NULL;
	owned->sample.symbol = copy_text(&room, owned->sample.symbol);
	text_copy(owned->provider_name, sizeof(owned->provider_name), event->provider_name,
		  strlen(event->provider_name));
	text_copy(owned->name, sizeof(owned->name), event->name, strlen(event->name));
	copy->provider_name = owned->provider_name;
	copy->name = owned->name;
	*ret = copy;
	return 0;
}

void ptwho_event_free(struct ptwho_event *event)
{
	free(event);
}

static unsigned int known_type(const struct ptwho_event *event)
{
	unsigned int provider = event->provider.bytes[sizeof(event->provider.bytes) - 1];
	const struct ptwho_schema *ours = schema_find(provider << 8 | event->id, event->version);

	if (event->id > 0xff || !ours || ours->opcode != event->opcode ||
	    memcmp(&ours->guid, &event->provider, sizeof(ours->guid)) != 0)
		return PTWHO_RECORD_UNKNOWN;
	return ours->type;
}

static const char *text_at(const struct ptwho_event *event, size_t offset)
{
	const char *payload = event->payload;

	if (event->payload_size <= offset ||
	    !memchr(payload + offset, '\0', event->payload_size - offset))
		return NULL;
	return payload + offset;
}

int ptwho_event_decode(const struct ptwho_event *event, struct ptwho_event_data *data)
{
	struct ptwho_event_data ours = { .size = sizeof(ours) };

	if (!event)
		return -EINVAL;
	ours.type = known_type(event);
	if (ours.type && event->payload_size)
		memcpy(&ours.as, event->payload, min_u64(event->payload_size, sizeof(ours.as)));
	if (ours.type == PTWHO_RECORD_IMAGE || ours.type == PTWHO_RECORD_IMAGE_LOAD)
		ours.path = text_at(event, sizeof(struct ptwho_image));
	else if (ours.type == PTWHO_RECORD_EXEC)
		ours.path = text_at(event, offsetof(struct ptwho_exec_details, image));
	else if (ours.type == PTWHO_RECORD_GUEST_IMAGE)
		ours.path = text_at(event, sizeof(struct ptwho_guest_image));
	return sized_write(data, &ours, sizeof(ours), offsetof(struct ptwho_event_data, as));
}
