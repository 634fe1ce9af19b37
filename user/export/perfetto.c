// SPDX-License-Identifier: MIT
#include <errno.h>

#include "export/perfetto.h"
#include "export/protobuf.h"
#include "record/host_time.h"
#include "util/text.h"
#include "util/util.h"

/*
 * Bounds memory: past this many tracks or interned names we forget them, and declare again those
 * that are used later.
 */
#define MAX_REMEMBERED 32768

#define OUR_SEQUENCE 1

/* A packet holds one name or one event's arguments, and a few numbers of up to 11 bytes each. */
_Static_assert(TEXT_CLEAN_BYTES(LABEL_BYTES) + 16 * 11 <= MESSAGE_BYTES &&
		       (3 * PERFETTO_MAX_ARGS + 16) * 11 <= MESSAGE_BYTES,
	       "every message must fit");

/* Field numbers and values from Perfetto's perfetto_trace.proto. */
enum {
	TRACE_PACKET = 1
};
enum {
	PACKET_CLOCK_SNAPSHOT = 6,
	PACKET_TIMESTAMP = 8,
	PACKET_SEQUENCE_ID = 10,
	PACKET_TRACK_EVENT = 11,
	PACKET_INTERNED_DATA = 12,
	PACKET_SEQUENCE_FLAGS = 13,
	PACKET_DEFAULTS = 59,
	PACKET_TRACK_DESCRIPTOR = 60,
};
enum {
	STATE_CLEARED = 1,
	NEEDS_STATE = 2
};
enum {
	DEFAULT_CLOCK_ID = 58
};
enum {
	SNAPSHOT_CLOCKS = 1,
	SNAPSHOT_PRIMARY = 2
};
enum {
	CLOCK_ID = 1,
	CLOCK_TIMESTAMP = 2
};
enum {
	BUILTIN_REALTIME = 1,
	BUILTIN_MONOTONIC = 3
};
enum {
	TRACK_UUID = 1,
	TRACK_NAME = 2,
	TRACK_PARENT = 5,
	TRACK_ORDERING = 11,
	TRACK_RANK = 12
};
enum {
	ORDER_EXPLICIT = 3
};
enum {
	EVENT_CATEGORY = 3,
	EVENT_ARG = 4,
	EVENT_TYPE = 9,
	EVENT_NAME = 10,
	EVENT_TRACK = 11
};
enum {
	SLICE_BEGIN = 1,
	SLICE_END = 2
};
enum {
	ARG_NAME = 1,
	ARG_BOOL = 2,
	ARG_INT = 4,
	ARG_POINTER = 7
};
enum {
	INTERNED_CATEGORY = 1,
	INTERNED_NAME = 2,
	INTERNED_ARG_NAME = 3
};
enum {
	WORD_ID = 1,
	WORD_TEXT = 2
};

struct key {
	uint64_t scope, id;
	struct label name;
};

struct literal {
	uint64_t table;
	const char *address;
};

static struct key make_key(uint64_t scope, uint64_t id, const char *name)
{
	struct key key = { scope, id };

	memcpy(key.name.text, name, strnlen(name, LABEL_BYTES));
	return key;
}

static void add_name(struct message *message, unsigned int field, const char *name)
{
	char clean[TEXT_CLEAN_BYTES(LABEL_BYTES)];

	text_clean(clean, sizeof(clean), name, LABEL_BYTES, true);
	message_bytes(message, field, clean, strlen(clean));
}

static void write_packet(struct perfetto *writer, struct message *packet, unsigned int flags)
{
	MESSAGE(trace);

	message_number(packet, PACKET_SEQUENCE_ID, OUR_SEQUENCE);
	if (flags)
		message_number(packet, PACKET_SEQUENCE_FLAGS, flags);
	message_nest(&trace, TRACE_PACKET, packet);
	fwrite_unlocked(trace.bytes, 1, trace.size, writer->file);
}

static bool has_clock(const struct perfetto *writer)
{
	return writer->host->flags & PTWHO_HOST_HAS_CLOCK;
}

/* Writes a clock snapshot, so the viewer can show dates and align other traces of the host. */
static void write_clocks(struct perfetto *writer, uint64_t time)
{
	MESSAGE(packet);
	MESSAGE(snapshot);
	MESSAGE(clock);

	message_number(&clock, CLOCK_ID, BUILTIN_MONOTONIC);
	message_number(&clock, CLOCK_TIMESTAMP, time);
	message_nest(&snapshot, SNAPSHOT_CLOCKS, &clock);
	message_number(&clock, CLOCK_ID, BUILTIN_REALTIME);
	message_number(&clock, CLOCK_TIMESTAMP, time + writer->host->realtime_offset);
	message_nest(&snapshot, SNAPSHOT_CLOCKS, &clock);
	message_number(&snapshot, SNAPSHOT_PRIMARY, BUILTIN_MONOTONIC);
	message_nest(&packet, PACKET_CLOCK_SNAPSHOT, &snapshot);
	write_packet(writer, &packet, 0);
}

static void clear_interned(struct perfetto *writer)
{
	MESSAGE(packet);
	MESSAGE(defaults);

	if (has_clock(writer)) {
		message_number(&defaults, DEFAULT_CLOCK_ID, BUILTIN_MONOTONIC);
		message_nest(&packet, PACKET_DEFAULTS, &defaults);
	}
	write_packet(writer, &packet, STATE_CLEARED);
	map_clear(&writer->names);
	map_clear(&writer->literals);
}

/* Returns the id of @text, first writing its InternedData if it is new. 0 if memory ran out. */
static uint64_t intern(struct perfetto *writer, unsigned int table, const char *text)
{
	uint64_t *id;

	if (table == INTERNED_NAME)
		id = map_get(&writer->names, make_key(0, 0, text).name.text);
	else
		id = map_get(&writer->literals, &(struct literal){ table, text });

	if (id && !*id) {
		MESSAGE(packet);
		MESSAGE(interned);
		MESSAGE(word);

		*id = map_count(&writer->names) + map_count(&writer->literals);
		message_number(&word, WORD_ID, *id);
		add_name(&word, WORD_TEXT, text);
		message_nest(&interned, table, &word);
		message_nest(&packet, PACKET_INTERNED_DATA, &interned);
		write_packet(writer, &packet, NEEDS_STATE);
	}
	return id ? *id : 0;
}

static struct perfetto_track *declare(struct perfetto *writer, struct map *map, uint64_t parent,
				      const char *name, uint64_t id)
{
	struct key key = make_key(parent, id, name);
	struct perfetto_track *track = map_get(map, &key);

	MESSAGE(packet);
	MESSAGE(descriptor);

	if (!track || track->uuid)
		return track;
	track->uuid = ++writer->last_uuid;
	message_number(&descriptor, TRACK_UUID, track->uuid);
	add_name(&descriptor, TRACK_NAME, name);
	if (parent) {
		message_number(&descriptor, TRACK_PARENT, parent);
		message_number(&descriptor, TRACK_RANK, min_u64(id, INT32_MAX));
	}
	if (map == &writer->groups)
		message_number(&descriptor, TRACK_ORDERING, ORDER_EXPLICIT);
	message_nest(&packet, PACKET_TRACK_DESCRIPTOR, &descriptor);
	write_packet(writer, &packet, 0);
	return track;
}

uint64_t perfetto_group(struct perfetto *writer, uint64_t parent, const char *name, uint64_t id)
{
	const struct perfetto_track *group = declare(writer, &writer->groups, parent, name, id);

	return group ? group->uuid : 0;
}

struct perfetto_track *perfetto_track(struct perfetto *writer, uint64_t group, const char *name,
				      uint64_t id)
{
	struct perfetto_track *track;

	if (writer->last_uuid >= writer->next_sweep) {
		map_for_each(&writer->tracks, track) {
			if (!track->depth)
				map_remove(&writer->tracks, track);
		}
		writer->next_sweep = writer->last_uuid + MAX_REMEMBERED;
	}
	return group ? declare(writer, &writer->tracks, group, name, id) : NULL;
}

static void write_event(struct perfetto *writer, struct perfetto_track *track, uint64_t time,
			unsigned int type, struct message *event)
{
	MESSAGE(packet);

	track->time = max_u64(track->time, time);
	message_number(event, EVENT_TYPE, type);
	message_number(event, EVENT_TRACK, track->uuid);
	message_number(&packet, PACKET_TIMESTAMP, host_time_to_ns(writer->host, track->time));
	message_nest(&packet, PACKET_TRACK_EVENT, event);
	write_packet(writer, &packet, NEEDS_STATE);
}

static int add_interned(struct perfetto *writer, struct message *message, unsigned int field,
			unsigned int table, const char *text)
{
	uint64_t id = intern(writer, table, text);

	message_number(message, field, id);
	return id ? 0 : -ENOMEM;
}

static int add_arg(struct perfetto *writer, struct message *event, const struct perfetto_arg *arg)
{
	static const unsigned int fields[] = {
		[ARG_ID] = ARG_INT,
		[ARG_ADDRESS] = ARG_POINTER,
		[ARG_FLAG] = ARG_BOOL,
	};
	int err;

	MESSAGE(annotation);

	if (arg->value == (arg->kind == ARG_FLAG ? 0 : NO_ID))
		return 0;
	err = add_interned(writer, &annotation, ARG_NAME, INTERNED_ARG_NAME, arg->name);
	message_number(&annotation, fields[arg->kind], arg->value);
	message_nest(event, EVENT_ARG, &annotation);
	return err;
}

int perfetto_begin(struct perfetto *writer, struct perfetto_track *track, uint64_t time,
		   const struct perfetto_slice *slice)
{
	int err;

	MESSAGE(event);

	if (!track)
		return -ENOMEM;
	if (!writer->slices && has_clock(writer))
		write_clocks(writer, time);
	if (!writer->slices++ || map_count(&writer->names) >= MAX_REMEMBERED)
		clear_interned(writer);

	err = add_interned(writer, &event, EVENT_CATEGORY, INTERNED_CATEGORY, slice->category);
	if (!err)
		err = add_interned(writer, &event, EVENT_NAME, INTERNED_NAME, slice->name);
	for (size_t i = 0; !err && i < PERFETTO_MAX_ARGS && slice->args[i].name; i++)
		err = add_arg(writer, &event, &slice->args[i]);
	if (err)
		return err;
	write_event(writer, track, time, SLICE_BEGIN, &event);
	track->depth++;
	return 0;
}

void perfetto_end(struct perfetto *writer, struct perfetto_track *track, uint64_t time)
{
	MESSAGE(event);

	if (!track || !track->depth)
		return;
	write_event(writer, track, time, SLICE_END, &event);
	track->depth--;
}

int perfetto_slice(struct perfetto *writer, struct perfetto_track *track, uint64_t start,
		   uint64_t end, const struct perfetto_slice *slice)
{
	int err = perfetto_begin(writer, track, start, slice);

	if (!err)
		perfetto_end(writer, track, end);
	return err;
}

void perfetto_init(struct perfetto *writer, FILE *file, const struct ptwho_host *host)
{
	*writer = (struct perfetto){
		.file = file,
		.host = host,
		.groups = MAP_OF(struct key, struct perfetto_track),
		.tracks = MAP_OF(struct key, struct perfetto_track),
		.names = MAP_OF(struct label, uint64_t),
		.literals = MAP_OF(struct literal, uint64_t),
	};
}

void perfetto_finish(struct perfetto *writer)
{
	struct perfetto_track *track;

	map_for_each(&writer->tracks, track) {
		while (track->depth)
			perfetto_end(writer, track, 0);
	}
}

void perfetto_done(struct perfetto *writer)
{
	map_clear(&writer->groups);
	map_clear(&writer->tracks);
	map_clear(&writer->names);
	map_clear(&writer->literals);
}
