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

/*
 * Writes a packed snapshot to a new file. For a triggered one, it first deletes the oldest of its
 * kind until all fit in @budget. Returns 0 or a negative errno, and leaves no file after an error.
 */
int snapshot_dir_save(const struct snapshot_place *place, const struct snapshot *snapshot,
		      uint64_t budget, struct snapshot_file *ret);

#endif /* SERVICE_SNAPSHOT_DIR_H */
