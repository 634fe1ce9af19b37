/* SPDX-License-Identifier: MIT */
/* A stretch of the flight recorder on its way to a capture file. Errors are negative errno. */
#ifndef SERVICE_SNAPSHOT_H
#define SERVICE_SNAPSHOT_H

#include "record/batch.h"
#include "service/config.h"

/* The batches are held, so the recorder may forget them meanwhile. Zero is an empty snapshot. */
struct snapshot {
	struct batch **batches; /* the first begins a part */
	size_t count;
	struct ptwho_host host;
	struct code_writer_config wanted_code;
	struct batch *code; /* packed, or NULL: see snapshot_code.h */
	bool triggered;	    /* its file is marked as one that the triggers' budget may delete */
};

/* Makes each part one packed batch. The calls below need that. */
int snapshot_pack(struct snapshot *snapshot);

/* The size of its file. */
uint64_t snapshot_bytes(const struct snapshot *snapshot);

/*
 * Drops the oldest parts until the file is no larger than @bytes. Returns -E2BIG, and drops none,
 * if that would take the part that holds @time.
 */
int snapshot_shorten(struct snapshot *snapshot, uint64_t bytes, uint64_t time);

/* Fills in all of @ret but its path. */
int snapshot_write(const struct snapshot *snapshot, int fd, struct snapshot_file *ret);

void snapshot_drop_code(struct snapshot *snapshot);
void snapshot_done(struct snapshot *snapshot);

#endif /* SERVICE_SNAPSHOT_H */
