/* SPDX-License-Identifier: MIT */
/*
 * The directory of snapshots: their names, and the budget of those that triggers wrote.
 *
 * All snapshots are named alike. A triggered one is known by a flag inside it, which outlives the
 * process and cannot come apart from the file.
 */
#ifndef SERVICE_SNAPSHOT_DIR_H
#define SERVICE_SNAPSHOT_DIR_H

#include "service/snapshot.h"

struct snapshot_limits {
	uint64_t budget;     /* for all triggered snapshots */
	uint64_t free_bytes; /* of the disk */
};

/*
 * Writes a packed snapshot to a new file. Only a triggered one has @limits, and the oldest of its
 * kind are first deleted to keep to them. If deleting all would not free enough of the disk, none
 * is deleted, and the result is CAPTURE_DIR_BELOW_FLOOR. Returns 0 or a negative errno, and leaves
 * no file after an error.
 */
int snapshot_dir_save(const struct snapshot_place *place, const struct snapshot *snapshot,
		      const struct snapshot_limits *limits, struct snapshot_file *ret);

#endif /* SERVICE_SNAPSHOT_DIR_H */
