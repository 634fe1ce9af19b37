/* SPDX-License-Identifier: MIT */
/* Binaries from a running kernel, as it has patched itself: its text, modules and BPF programs. */
#ifndef FLOW_KCORE_H
#define FLOW_KCORE_H

#include "flow/binary.h"

#define KERNEL_NAME "[kernel]"

/* Adds a symbol of kallsyms, if it names code. Returns 0 or -ENOMEM. */
int kernel_symbol_add(struct symbol_list *list, uint64_t address, char type, const char *name);

/*
 * @folder holds kcore and kallsyms: it is /proc, or a copy such as perf makes. Returns 0, the
 * sink's error, that of a read, -EPERM if the addresses are hidden, or -ENOEXEC.
 */
int kcore_read(const char *folder, struct binary_sink *sink);

#endif /* FLOW_KCORE_H */
