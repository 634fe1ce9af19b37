/* SPDX-License-Identifier: MIT */
/* What the formats of `export` share. To add one, give it a line in export.c's table. */
#ifndef CLI_EXPORT_EXPORT_H
#define CLI_EXPORT_EXPORT_H

#include "cli/common/session.h"
#include "cli/common/export_file.h"

struct export
{
	struct session session;
	struct export_file file;
	const struct export_format *format;
	const char *path;
	bool no_calls;
	uint64_t min_call; /* in ns */
	char advice[256];  /* a line for standard output once the file is there, or "" */
};

/* Each writes to .file.stream, and returns 0 or an exit status after saying what went wrong. */
int export_perfetto(struct export *export);
int export_perf(struct export *export);
int export_raw(struct export *export);
int export_folded(struct export *export);
int export_pprof(struct export *export);

#endif /* CLI_EXPORT_EXPORT_H */
