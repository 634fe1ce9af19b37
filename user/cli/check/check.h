/* SPDX-License-Identifier: MIT */
/* The list that `ptwho check` prints, and the parts that fill it. */
#ifndef CLI_CHECK_CHECK_H
#define CLI_CHECK_CHECK_H

#include <stdbool.h>

#include "cli/common/cli.h"
#include "cli/common/trace_failure.h"

enum verdict {
	VERDICT_OK,
	VERDICT_WARNING, /* recording works, but tells less */
	VERDICT_FAILED,
	VERDICT_SKIPPED,
};

struct finding {
	const char *name;
	enum verdict verdict;
	struct diagnosis text; /* the cause is what was found; the remedy may be empty */
};

struct checklist {
	struct finding *findings;
	size_t count, capacity;
	int status; /* that of the first failure */
};

void checklist_add(struct checklist *list, const char *name, enum verdict verdict,
		   const char *format, ...) printf_like(4);
void checklist_add_diagnosis(struct checklist *list, const char *name, enum verdict verdict,
			     const struct diagnosis *diagnosis);
/* Gives the last finding a remedy. */
void checklist_advise(struct checklist *list, const char *remedy);

void check_prerequisites(struct checklist *list);
/* Traces a known workload and holds the result against it. */
void check_selftest(struct checklist *list);

#endif /* CLI_CHECK_CHECK_H */
