/* SPDX-License-Identifier: MIT */
/* Subjects and measures as the output shows them. Labels may hold any bytes. */
#ifndef CLI_HISTORY_NAMES_H
#define CLI_HISTORY_NAMES_H

#include "cli/history/answer.h"
#include "stats/label.h"
#include "util/text.h"

bool is_uuid(const char *id);

/* Makes the subject's texts last as long as the answer, and notes its VMs. */
void adopt_names(struct answer *answer, struct subject *subject);

/* Of a holder's subject, it is the VM that waited. The cgroup is left out. */
struct identity identity_of_subject(const struct subject *subject);
/* The same, but the name of a VM that has a namesake ends in a part of its id. */
struct identity identity_for_people(const struct answer *answer, const struct subject *subject);

/* "web01", "web01 vCPU 0", "nginx in web01", "nginx.service"; of a holder's line, the VM that
 * waited. */
struct label label_line(const struct answer *answer, const struct line *line);
struct label label_line_holder(const struct answer *answer, const struct line *line);

bool measure_is_time(enum measure measure);
struct short_text format_measure(enum measure measure, uint64_t value);
/* "+12.5%", or "new" */
struct short_text format_change(uint64_t before, uint64_t now);

#endif /* CLI_HISTORY_NAMES_H */
