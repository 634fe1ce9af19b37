// SPDX-License-Identifier: MIT
#include "cli/check/selftest_line.h"

#include <stdarg.h>
#include <stdio.h>

void line_blame(struct selftest_line *line, unsigned int cpu, enum verdict verdict,
		const char *format, ...)
{
	va_list arguments;

	if (verdict < line->verdict)
		return;
	if (verdict > line->verdict) {
		line->verdict = verdict;
		line->count = 0;
		va_start(arguments, format);
		vsnprintf(line->complaint, sizeof(line->complaint), format, arguments);
		va_end(arguments);
	}
	if (line->count < MAX_NAMED_CPUS)
		line->cpus[line->count] = cpu;
	line->count++;
}

/* Gives " (also 3, 4, 7 and 20 more)", or "" if only one CPU was blamed. */
static void name_other_cpus(const struct selftest_line *line, char *text, size_t size)
{
	size_t used = 0;

	text[0] = '\0';
	for (unsigned int i = 1; i < line->count && i < MAX_NAMED_CPUS; i++)
		used += snprintf(text + used, size - used, "%s %u", i == 1 ? " (also" : ",",
				 line->cpus[i]);
	if (line->count > MAX_NAMED_CPUS)
		snprintf(text + used, size - used, " and %u more)", line->count - MAX_NAMED_CPUS);
	else if (used)
		snprintf(text + used, size - used, ")");
}

void line_finish(const struct selftest_line *line, struct checklist *list, const char *format, ...)
{
	char summary[sizeof(list->findings->text.cause)], others[64];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(summary, sizeof(summary), format, arguments);
	va_end(arguments);
	if (!line->count) {
		checklist_add(list, line->name, VERDICT_OK, "%s", summary);
		return;
	}
	name_other_cpus(line, others, sizeof(others));
	checklist_add(list, line->name, line->verdict, "CPU %u%s: %s; %s", line->cpus[0], others,
		      line->complaint, summary);
}
