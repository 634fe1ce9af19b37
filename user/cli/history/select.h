/* SPDX-License-Identifier: MIT */
/*
 * The selection options, for subjects. A VM's subject does not say which processes ran in it, nor a
 * cgroup's which VMs, so those links are first looked up in the subjects of other kinds.
 */
#ifndef CLI_HISTORY_SELECT_H
#define CLI_HISTORY_SELECT_H

#include "cli/history/answer.h"

/* Call it after the source's .plan(). Returns 0 or its error. */
int select_find_links(struct answer *answer, struct history_source *source);

bool select_has_host(const struct question *question, const char *host);
/* @subject must have been adopted. */
bool select_has(const struct answer *answer, const struct subject *subject);

#endif /* CLI_HISTORY_SELECT_H */
