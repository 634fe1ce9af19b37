/* SPDX-License-Identifier: MIT */
/*
 * Widens a selection of owners to their kin, on whom their rows in a profile depend. A row sums all
 * threads of a process, and a process begins with the stack of the one that forked it. A guest's
 * processes run in the midst of the VMM's, and may share a stack, so all those are kin.
 */
#ifndef FLOW_KIN_H
#define FLOW_KIN_H

#include "flow/trace_index.h"

/* Sets .selected in the kin of each owner that matches. Returns 0 or -ENOMEM. */
int kin_select(struct trace_index *trace_index);

#endif /* FLOW_KIN_H */
