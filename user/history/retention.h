/* SPDX-License-Identifier: MIT */
/* What a history's files hold and take, and which of them have to go. */
#ifndef HISTORY_RETENTION_H
#define HISTORY_RETENTION_H

#include "history/directory.h"

struct retention {
	/*
	 * Of recorded time, and not of age. So a wall clock that jumps years ahead expires nothing.
	 */
	uint64_t ns[TIERS];
	uint64_t budget_bytes;
};

#define HOUR_NS 3600000000000ull
#define DEFAULT_RETENTION                                                          \
	{                                                                          \
		{ 4 * HOUR_NS, 14 * 24 * HOUR_NS, 400 * 24 * HOUR_NS }, 5ull << 30 \
	}

struct kept_file {
	struct file_name name;
	uint64_t ns; /* the length of its intervals */
	uint64_t bytes;
	bool is_needed; /* a coarser tier has yet to sum some of its intervals */
};

/* Returns the next file to delete, or NULL. @now is the wall clock. */
struct kept_file *retention_victim(const struct retention *retention, struct kept_file *files,
				   size_t count, int64_t now);

#endif /* HISTORY_RETENTION_H */
