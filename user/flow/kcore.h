/* SPDX-License-Identifier: MIT */
/* Binaries from a running kernel, as it has patched itself: its text, modules and BPF programs. */
#ifndef FLOW_KCORE_H
#define FLOW_KCORE_H

#include "flow/binary.h"

/*
 * @folder holds kcore and kallsyms: it is /proc, or a copy such as perf makes. Returns 0, the
 * sink's error, that of a read, -EPERM if the addresses are hidden, or -ENOEXEC.
 */
int kcore_read(const char *folder, struct binary_sink *sink);

#endif /* FLOW_KCORE_H */
