/* SPDX-License-Identifier: MIT */
/* What `ptwho history` was asked, and the rows that it makes of a source's sums. */
#ifndef CLI_HISTORY_ANSWER_H
#define CLI_HISTORY_ANSWER_H

#include "attrib/selection.h"
#include "cli/common/table.h"
#include "history/rowset.h"
#include "history/source.h"

/* Of one trend, and of all trends together. */
#define MAX_STEPS  10000
#define MAX_POINTS 1000000

struct question {
	enum subject_kind kind;
	enum measure sort;
	struct selection selection;
	struct name_list hosts;
	uint64_t limit;		/* 0 for all rows */
	uint64_t step, compare; /* or 0 */
	uint64_t min_stall;
	enum output_format format;
	const char *html;
};

/* A row of the output: all subjects that people take for the same. */
struct line {
	struct subject
		who;  /* its latest names. It has a pid only if all of its time had that one */
	int64_t last; /* the date of those */
	struct measures sum, previous;
	uint64_t selected;
	bool is_selected, is_seen;
	const char **hosts; /* on which it ran */
	size_t host_count, host_capacity;
	struct measures *steps; /* of a line that is shown */
};

struct found_stall {
	struct stall_row row;
	char boot_id[sizeof((struct boot){}.id)];
	char *capture; /* the file that holds it, or NULL */
};

struct answer {
	const struct question *question;
	struct history_range range, before;
	struct map texts;   /* the pool of all subjects here */
	struct map matches; /* see select.h */
	struct map vm_ids;  /* from a VM's name to its id, or to NULL if it has been seen with
			       several */

	struct measures host; /* the sum of all hosts */
	struct rowset losses;
	struct map lines;
	struct line **shown; /* in their order */
	size_t shown_count, selected_count;

	int64_t first_step; /* its date */
	size_t step_count;
	struct measures
		*others; /* for each step, the sum of the lines that the limit has left out */

	struct found_stall *stalls; /* longest first */
	size_t stall_count, stall_capacity;
	struct map places;
};

void answer_init(struct answer *answer, const struct question *question);
void answer_done(struct answer *answer);

/*
 * Call it with .range set. Returns 0, an error of the source, -ENODATA if the range has no data, or
 * -E2BIG for too many steps.
 */
int answer_find(struct answer *answer, struct history_source *source);

/* All CPU time in the measures of a host: busy, idle and unknown. */
static inline uint64_t cpu_time_of(const struct measures *host)
{
	return host->of[MEASURE_TIME] + host->of[MEASURE_IDLE_TIME] +
	       host->of[MEASURE_UNATTRIBUTED];
}

/* The CPU time of all hosts. */
static inline uint64_t answer_total(const struct answer *answer)
{
	return cpu_time_of(&answer->host);
}

/* The date at which a step begins. */
static inline int64_t answer_step_date(const struct answer *answer, size_t step)
{
	return answer->first_step + (int64_t)step * answer->range.step;
}

/* Whether it applies to the rows, and was recorded. */
bool answer_has_measure(const struct answer *answer, enum measure measure);

/* In stalls.c */
int answer_find_stalls(struct answer *answer, struct history_source *source);

#endif /* CLI_HISTORY_ANSWER_H */
