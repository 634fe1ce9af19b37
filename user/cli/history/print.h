/* SPDX-License-Identifier: MIT */
#ifndef CLI_HISTORY_PRINT_H
#define CLI_HISTORY_PRINT_H

#include "attrib/stall.h"
#include "cli/history/answer.h"

/* As a table, JSON or CSV. */
void print_answer(const struct answer *answer);

/* Writes the page of --html. Returns 0 or an exit status. */
int print_page(const struct answer *answer);

/* In print_stalls.c. Its times are dates, and its cgroups are left out. */
struct stall stall_for_people(const struct answer *answer, const struct stall_row *row);
void print_stalls(const struct answer *answer, struct table *table);

#endif /* CLI_HISTORY_PRINT_H */
