// SPDX-License-Identifier: MIT
/*
 * Protobuf lets the repeated fields of a message come in any order. So each string, function and
 * location is written when a sample first needs it, and the profile is never held in memory.
 */
#include "export/pprof.h"

#include <inttypes.h>
#include <stdlib.h>

#define ZLIB_CONST
#include <zlib.h>

#include "export/protobuf.h"
#include "flow/debug_info.h"
#include "record/host_time.h"
#include "stats/label.h"
#include "util/string_table.h"
#include "util/text.h"

/* The field numbers of profile.proto. */
enum {
	PROFILE_SAMPLE_TYPE = 1,
	PROFILE_SAMPLE = 2,
	PROFILE_MAPPING = 3,
	PROFILE_LOCATION = 4,
	PROFILE_FUNCTION = 5,
	PROFILE_STRING_TABLE = 6,
	PROFILE_TIME_NANOS = 9,
	PROFILE_DURATION_NANOS = 10,
	PROFILE_DEFAULT_SAMPLE_TYPE = 14,

	VALUE_TYPE_TYPE = 1,
	VALUE_TYPE_UNIT = 2,

	SAMPLE_LOCATION_ID = 1,
	SAMPLE_VALUE = 2,
	SAMPLE_LABEL = 3,

	LABEL_KEY = 1,
	LABEL_STR = 2,

	MAPPING_ID = 1,
	MAPPING_FILENAME = 5,
	MAPPING_HAS_FUNCTIONS = 7,

	LOCATION_ID = 1,
	LOCATION_MAPPING_ID = 2,
	LOCATION_LINE = 4,

	LINE_FUNCTION_ID = 1,
	LINE_LINE = 2,

	FUNCTION_ID = 1,
	FUNCTION_NAME = 2,
	FUNCTION_SYSTEM_NAME = 3,
	FUNCTION_FILENAME = 4,
};

/* There are no more locations than nodes, so an id takes up to 4 bytes. The rest is for labels. */
_Static_assert(MAX_NODES < 1 << 28 && 4 * MAX_SHOWN_FRAMES + 256 <= MESSAGE_BYTES,
	       "a sample must fit");
_Static_assert(16 * MAX_INLINE_DEPTH + 256 <= MESSAGE_BYTES, "a location must fit");

/* For deflateInit2(): the largest window, and a gzip header. */
#define GZIP_WINDOW    (MAX_WBITS + 16)
#define GZIP_MEM_LEVEL 8

struct location_key {
	const struct function *innermost;
	uint64_t rest; /* the id of the location into which it is inlined, or 0 */
};

struct pprof {
	FILE *file;
	struct analysis *analysis;
	z_stream gzip;
	struct string_table strings;
	struct map mappings;  /* the number of a file's name to an id */
	struct map functions; /* the numbers of a name, a symbol and a source file to an id */
	struct map locations; /* struct location_key to an id */
	int error;
};

static void write_bytes(struct pprof *pprof, const void *bytes, size_t size, int flush)
{
	uint8_t packed[16 << 10];

	pprof->gzip.next_in = bytes;
	pprof->gzip.avail_in = size;
	do {
		pprof->gzip.next_out = packed;
		pprof->gzip.avail_out = sizeof(packed);
		deflate(&pprof->gzip, flush);
		fwrite(packed, 1, sizeof(packed) - pprof->gzip.avail_out, pprof->file);
	} while (!pprof->gzip.avail_out);
}

/* Writes a field of the profile itself, which may be longer than a struct message. */
static void write_field(struct pprof *pprof, unsigned int field, const void *bytes, size_t size)
{
	MESSAGE(head);

	message_head(&head, field, size);
	write_bytes(pprof, head.bytes, head.size, Z_NO_FLUSH);
	write_bytes(pprof, bytes, size, Z_NO_FLUSH);
}

static void write_message(struct pprof *pprof, unsigned int field, const struct message *message)
{
	write_field(pprof, field, message->bytes, message->size);
}

/* Protobuf's readers refuse a string that is not UTF-8, and pprof prints names as they are. */
static uint64_t string_number(struct pprof *pprof, const char *text)
{
	size_t size = TEXT_CLEAN_BYTES(strlen(text)), count = pprof->strings.count;
	const struct table_string *string = NULL;
	char *clean = malloc(size);

	if (clean)
		string = string_table_get(&pprof->strings,
					  text_clean(clean, size, text, SIZE_MAX, true));
	free(clean);
	if (!string) {
		pprof->error = -ENOMEM;
		return 0;
	}
	if (string->number == count)
		write_field(pprof, PROFILE_STRING_TABLE, string->text, strlen(string->text));
	return string->number;
}

/* Gives @key an id, from 1 on. Returns whether it is new, and so has yet to be written. */
static bool take_id(struct pprof *pprof, struct map *ids, const void *key, uint64_t *ret)
{
	uint64_t *id = map_get(ids, key);

	if (!id)
		pprof->error = -ENOMEM;
	*ret = id ? *id : 0;
	if (!id || *id)
		return false;
	*ret = *id = map_count(ids);
	return true;
}

/* A mapping only names a file here. It says that it has its symbols, so that pprof seeks none. */
static uint64_t mapping_id(struct pprof *pprof, const char *file)
{
	uint64_t name = string_number(pprof, file ?: ""), id;
	MESSAGE(mapping);

	if (!take_id(pprof, &pprof->mappings, &name, &id))
		return id;
	message_number(&mapping, MAPPING_ID, id);
	message_number(&mapping, MAPPING_FILENAME, name);
	message_number(&mapping, MAPPING_HAS_FUNCTIONS, true);
	write_message(pprof, PROFILE_MAPPING, &mapping);
	return id;
}

static uint64_t function_id(struct pprof *pprof, const struct function *function)
{
	char *name = function_name(function);
	uint64_t strings[3] = {}, id;
	MESSAGE(message);

	if (name)
		strings[0] = string_number(pprof, name);
	else
		pprof->error = -ENOMEM;
	free(name);
	strings[1] = string_number(pprof, function->symbol);
	strings[2] = string_number(pprof, function->source ?: "");
	if (!take_id(pprof, &pprof->functions, strings, &id))
		return id;
	message_number(&message, FUNCTION_ID, id);
	message_number(&message, FUNCTION_NAME, strings[0]);
	message_number(&message, FUNCTION_SYSTEM_NAME, strings[1]);
	message_number(&message, FUNCTION_FILENAME, strings[2]);
	write_message(pprof, PROFILE_FUNCTION, &message);
	return id;
}

/*
 * Whether @node is inlined in its parent, and so is a part of the same location. At the greatest
 * depth, frames between the two may be missing.
 */
static bool joins_parent(const struct node *node)
{
	return node->function->inlined && node->depth < MAX_SHOWN_FRAMES;
}

/* @parent_id is the location of the node's parent. */
static uint64_t location_id(struct pprof *pprof, const struct node *node, uint64_t parent_id)
{
	struct location_key key = { node->function, joins_parent(node) ? parent_id : 0 };
	uint64_t id;
	MESSAGE(location);
	MESSAGE(line);

	if (!take_id(pprof, &pprof->locations, &key, &id))
		return id;
	message_number(&location, LOCATION_ID, id);
	message_number(&location, LOCATION_MAPPING_ID, mapping_id(pprof, node->function->file));
	for (bool more = true; more; node = node->parent) {
		message_number(&line, LINE_FUNCTION_ID, function_id(pprof, node->function));
		message_number(&line, LINE_LINE, node->function->line);
		message_nest(&location, LOCATION_LINE, &line);
		more = joins_parent(node);
	}
	write_message(pprof, PROFILE_LOCATION, &location);
	return id;
}

static void add_label(struct pprof *pprof, struct message *labels, const char *key,
		      const char *value)
{
	MESSAGE(label);

	if (!value || !*value)
		return;
	message_number(&label, LABEL_KEY, string_number(pprof, key));
	message_number(&label, LABEL_STR, string_number(pprof, value));
	message_nest(labels, SAMPLE_LABEL, &label);
}

/* Numbers are text too, since pprof draws a numeric label as if it were a size. */
static void add_labels(struct pprof *pprof, struct message *labels, const struct identity *who)
{
	const char *process = *who->process_comm ? who->process_comm : who->comm;
	char number[32];

	if (!who->pid && who->flags & IDENTITY_IDLE)
		process = "idle";
	add_label(pprof, labels, "where", who->where == WHERE_GUEST ? "guest" : "host");
	add_label(pprof, labels, "vm", label_vm_name(who).text);
	add_label(pprof, labels, "process", process);
	add_label(pprof, labels, "thread", who->comm);
	add_label(pprof, labels, "cgroup",
		  cgroups_path(analysis_cgroups(pprof->analysis), who->cgroup));
	if (who->pid != NO_ID) {
		snprintf(number, sizeof(number), "%d", who->pid);
		add_label(pprof, labels, "pid", number);
	} else if (who->cr3 != NO_ADDRESS) {
		snprintf(number, sizeof(number), "0x%" PRIx64, who->cr3);
		add_label(pprof, labels, "cr3", number);
	}
	if (who->flags & IDENTITY_MIXED)
		add_label(pprof, labels, "includes", MIXED_WITH);
	if (who->flags & IDENTITY_ESTIMATED)
		add_label(pprof, labels, "owner_estimated", "true");
}

/* @path has the ids of the locations of @node and of its callers, by their depth. */
static void write_sample(struct pprof *pprof, const struct node *node, const uint64_t *path,
			 const struct message *labels)
{
	const struct function_counts *counts = &node->counts;
	MESSAGE(sample);
	MESSAGE(list);

	if (!counts->self && !counts->instructions && !counts->calls)
		return;
	for (; node->depth; node = node->parent) {
		message_varint(&list, path[node->depth]);
		while (joins_parent(node))
			node = node->parent;
	}
	message_nest(&sample, SAMPLE_LOCATION_ID, &list);
	message_varint(&list, host_time_to_ns(analysis_host(pprof->analysis), counts->self));
	message_varint(&list, counts->instructions);
	message_varint(&list, counts->calls);
	message_nest(&sample, SAMPLE_VALUE, &list);
	memcpy(sample.bytes + sample.size, labels->bytes, labels->size);
	sample.size += labels->size;
	write_message(pprof, PROFILE_SAMPLE, &sample);
}

static void write_owner(struct pprof *pprof, const struct owner *owner)
{
	const struct node *node = owner->root;
	uint64_t path[MAX_SHOWN_FRAMES + 1] = {};
	MESSAGE(labels);

	add_labels(pprof, &labels, &owner->who);
	while (!ferror(pprof->file) && (node = node_next(node, owner->root))) {
		path[node->depth] = location_id(pprof, node, path[node->depth - 1]);
		write_sample(pprof, node, path, &labels);
	}
}

static void write_sample_type(struct pprof *pprof, const char *type, const char *unit)
{
	MESSAGE(message);

	message_number(&message, VALUE_TYPE_TYPE, string_number(pprof, type));
	message_number(&message, VALUE_TYPE_UNIT, string_number(pprof, unit));
	write_message(pprof, PROFILE_SAMPLE_TYPE, &message);
}

static void write_head(struct pprof *pprof, uint64_t start, uint64_t end)
{
	const struct ptwho_host *host = analysis_host(pprof->analysis);
	bool has_clock = host->flags & PTWHO_HOST_HAS_CLOCK, in_ns = host_time_has_ns(host);
	MESSAGE(fields);

	/* The format demands that string 0 is empty. */
	string_number(pprof, "");
	/* pprof heads its output with the first mapping's file, but ours is no one program's. */
	mapping_id(pprof, NULL);
	write_sample_type(pprof, "cpu", in_ns ? "nanoseconds" : "ticks");
	write_sample_type(pprof, "instructions", "count");
	write_sample_type(pprof, "calls", "count");
	message_number(&fields, PROFILE_DEFAULT_SAMPLE_TYPE, string_number(pprof, "cpu"));
	if (has_clock && host->realtime_offset)
		message_number(&fields, PROFILE_TIME_NANOS, start + host->realtime_offset);
	if (in_ns)
		message_number(&fields, PROFILE_DURATION_NANOS, host_time_to_ns(host, end - start));
	write_bytes(pprof, fields.bytes, fields.size, Z_NO_FLUSH);
}

int pprof_write(FILE *file, const struct flow *flow, struct analysis *analysis, uint64_t start,
		uint64_t end)
{
	struct pprof pprof = { file, analysis, .mappings = MAP_OF(uint64_t, uint64_t),
			       .functions = MAP_OF(uint64_t[3], uint64_t),
			       .locations = MAP_OF(struct location_key, uint64_t) };
	const struct owner *owner = NULL;

	if (deflateInit2(&pprof.gzip, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW, GZIP_MEM_LEVEL,
			 Z_DEFAULT_STRATEGY) != Z_OK)
		return -ENOMEM;
	write_head(&pprof, start, end);
	while (!pprof.error && (owner = flow_next_owner(flow, owner)))
		write_owner(&pprof, owner);
	write_bytes(&pprof, NULL, 0, Z_FINISH);

	deflateEnd(&pprof.gzip);
	string_table_done(&pprof.strings);
	map_clear(&pprof.mappings);
	map_clear(&pprof.functions);
	map_clear(&pprof.locations);
	return pprof.error;
}
