/* SPDX-License-Identifier: MIT */
/* Streams tracks and slices in Perfetto's protobuf format. Names may be any bytes. */
#ifndef EXPORT_PERFETTO_H
#define EXPORT_PERFETTO_H

#include <stdio.h>

#include <ptwho/record.h>

#include "stats/label.h"
#include "util/map.h"

#define PERFETTO_MAX_ARGS 10

struct perfetto_track {
	uint64_t uuid;
	uint64_t time;	/* of its last event; an event with an earlier time is moved up to this */
	uint32_t depth; /* slices that are open */
};

enum perfetto_arg_kind {
	ARG_ID,	     /* left out if it is NO_ID */
	ARG_ADDRESS, /* left out if it is NO_ADDRESS */
	ARG_FLAG,    /* left out if it is 0 */
};

struct perfetto_arg {
	const char *name; /* a string literal */
	enum perfetto_arg_kind kind;
	int64_t value;
};

struct perfetto_slice {
	const char *category; /* a string literal */
	const char *name;
	struct perfetto_arg args[PERFETTO_MAX_ARGS]; /* up to the first without a name */
};

/* The caller checks .file for write errors with ferror(). */
struct perfetto {
	FILE *file;
	const struct ptwho_host *host;
	struct map groups, tracks, names, literals;
	uint64_t last_uuid, next_sweep;
	uint64_t slices;
};

/* @host says which clock the times are on. It is not read here, so it may be filled in later. */
void perfetto_init(struct perfetto *writer, FILE *file, const struct ptwho_host *host);

/* Ends each slice that is still open, at its track's last event. */
void perfetto_finish(struct perfetto *writer);
void perfetto_done(struct perfetto *writer);

/*
 * Finds or adds a group of tracks. Groups with the same name and parent are told apart by @id,
 * which also sorts them. A @parent of 0 is the top level. Returns the group's uuid, or 0 if memory
 * ran out.
 */
uint64_t perfetto_group(struct perfetto *writer, uint64_t parent, const char *name, uint64_t id);

/*
 * Finds or adds a track in the same way. Perfetto's viewer draws tracks with the same name and
 * parent as one. The pointer is valid until the next call, or while a slice is open on the track.
 * Returns NULL if memory ran out, or @group is 0.
 */
struct perfetto_track *perfetto_track(struct perfetto *writer, uint64_t group, const char *name,
				      uint64_t id);

/* Slices nest. These return 0 or -ENOMEM; a NULL @track gives -ENOMEM too. */
int perfetto_begin(struct perfetto *writer, struct perfetto_track *track, uint64_t time,
		   const struct perfetto_slice *slice);
int perfetto_slice(struct perfetto *writer, struct perfetto_track *track, uint64_t start,
		   uint64_t end, const struct perfetto_slice *slice);

/* Does nothing if no slice is open. */
void perfetto_end(struct perfetto *writer, struct perfetto_track *track, uint64_t time);

#endif /* EXPORT_PERFETTO_H */
