/* SPDX-License-Identifier: MIT */
/* One line of the selftest, for any number of CPUs: the worst of them decides it. */
#ifndef CLI_CHECK_SELFTEST_LINE_H
#define CLI_CHECK_SELFTEST_LINE_H

#include "cli/check/check.h"

#define MAX_NAMED_CPUS 4

/* Start with the name and zeros. */
struct selftest_line {
	const char *name;
	enum verdict verdict;
	/* The CPUs that have this verdict, and what is wrong with the first. */
	unsigned int count;
	unsigned int cpus[MAX_NAMED_CPUS];
	char complaint[128];
};

/* Gives a CPU VERDICT_WARNING or VERDICT_FAILED. Call it at most once for each CPU. */
void line_blame(struct selftest_line *line, unsigned int cpu, enum verdict verdict,
		const char *format, ...) printf_like(4);
/* Adds the line to the list: the CPUs that were blamed and why, and then this summary of all. */
void line_finish(const struct selftest_line *line, struct checklist *list, const char *format, ...)
	printf_like(3);

#endif /* CLI_CHECK_SELFTEST_LINE_H */
