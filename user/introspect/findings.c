// SPDX-License-Identifier: MIT
#include "introspect/findings.h"

#include <stdlib.h>
#include <string.h>

#include "util/array.h"

struct finding *findings_add(struct findings *findings, uint16_t type, uint64_t time)
{
	struct finding *finding;

	if (array_reserve(&findings->list, &findings->capacity, findings->count + 1))
		return NULL;
	finding = memset(&findings->list[findings->count], 0, sizeof(*finding));
	finding->time = time;
	finding->type = type;
	finding->rank = findings->count++;
	return finding;
}

static int in_order(const void *left, const void *right)
{
	const struct finding *a = left, *b = right;

	if (a->time != b->time)
		return a->time < b->time ? -1 : 1;
	return (a->rank > b->rank) - (a->rank < b->rank);
}

void findings_sort(struct findings *findings)
{
	if (findings->count)
		qsort(findings->list, findings->count, sizeof(*findings->list), in_order);
}
