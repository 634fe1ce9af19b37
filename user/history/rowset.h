/* SPDX-License-Identifier: MIT */
/* Subjects with their measures, and stalls, in memory. A rowset has its own copy of each text. */
#ifndef HISTORY_ROWSET_H
#define HISTORY_ROWSET_H

#include "history/subject.h"
#include "util/map.h"

/* Keeps one copy of each text, so that equal texts have equal addresses. */
#define TEXT_POOL MAP_OF(uint64_t, char *)

/* The pool's copy of @text, or NULL if memory ran out. */
const char *text_pool_get(struct map *pool, const char *text);
/* Makes the texts of @subject those of @pool. It can then be a map's key. 0 or -ENOMEM. */
int text_pool_adopt(struct map *pool, struct subject *subject);
void text_pool_clear(struct map *pool);

struct rowset {
	struct map texts;
	struct map rows; /* from struct subject to struct measures */
	struct stall_row *stalls;
	size_t stall_count, stall_capacity;
};

#define EMPTY_ROWSET ((struct rowset){ TEXT_POOL, MAP_OF(struct subject, struct measures) })

static inline const struct subject *rowset_subject(const struct rowset *set,
						   const struct measures *row)
{
	return map_key(&set->rows, row);
}

/* Leaves it empty. */
void rowset_done(struct rowset *set);

/* The rest return 0 or -ENOMEM. */
int rowset_add(struct rowset *set, const struct subject *subject, const struct measures *measures);
int rowset_add_stall(struct rowset *set, const struct stall_row *stall);

/*
 * Brings it down to what one interval keeps, so that no churn can swell the history. Rows lose
 * their pids or are joined as WHAT_OTHERS, so the sums of each VM stay the same. Of the stalls, the
 * longest stay, and the longest of each VM.
 */
int rowset_trim(struct rowset *set);

#endif /* HISTORY_ROWSET_H */
