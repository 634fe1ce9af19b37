/* SPDX-License-Identifier: MIT */
/* Writes the call trees as a gzipped Profile message of pprof's profile.proto. */
#ifndef EXPORT_PPROF_H
#define EXPORT_PPROF_H

#include <stdio.h>

#include "flow/flow.h"

/*
 * Call it after flow_decode(). @start and @end are those of the selected time. Returns 0 or
 * -ENOMEM; a failed write shows in ferror().
 */
int pprof_write(FILE *file, const struct flow *flow, struct analysis *analysis, uint64_t start,
		uint64_t end);

#endif /* EXPORT_PPROF_H */
