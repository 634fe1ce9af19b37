// SPDX-License-Identifier: MIT
/* Adds findings to the list that `ptwho check` prints. */
#include <stdio.h>

#include "cli/check/check.h"
#include "util/array.h"

void checklist_add_diagnosis(struct checklist *list, const char *name, enum verdict verdict,
			     const struct diagnosis *diagnosis)
{
	if (array_reserve(&list->findings, &list->capacity, list->count + 1))
		cli_need(NULL);
	list->findings[list->count++] = (struct finding){ name, verdict, *diagnosis };
	if (verdict == VERDICT_FAILED && !list->status)
		list->status = diagnosis->status;
}

void checklist_add(struct checklist *list, const char *name, enum verdict verdict,
		   const char *format, ...)
{
	struct diagnosis diagnosis = { .status = EXIT_FAILURE };
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(diagnosis.cause, sizeof(diagnosis.cause), format, arguments);
	va_end(arguments);
	checklist_add_diagnosis(list, name, verdict, &diagnosis);
}

void checklist_advise(struct checklist *list, const char *remedy)
{
	struct diagnosis *text = &list->findings[list->count - 1].text;

	snprintf(text->remedy, sizeof(text->remedy), "%s", remedy);
}
