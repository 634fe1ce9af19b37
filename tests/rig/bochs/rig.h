/* SPDX-License-Identifier: MIT */
/*
 * What the files of the adapter share. machine/bochs.py runs Bochs in a folder of the run's own,
 * so files have fixed names there. The RIG_* environment variables carry the rest.
 */
#ifndef RIG_RIG_H
#define RIG_RIG_H

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#define NEED_CPU_REG_SHORTCUTS 1
#include "bochs.h"
#include "cpu/cpu.h"
#include "gui/siminterface.h"
#include "memory/memory-bochs.h"
#include "pc_system.h"

#include "model.h"

/* outcome.cc */
/* Fails the run with this message, but lets it go on. */
void rig_complain(const char *message);
[[noreturn]] void rig_die(const char *format, ...) __attribute__((format(printf, 1, 2)));
[[noreturn]] void rig_exit(unsigned status);
FILE *rig_open(const char *path, const char *mode);
const char *rig_setting(const char *name);

/* snapshot.cc */
bool rig_restored();
void rig_restore_model();
/* At the snapshot point: true if this process exists to take a snapshot, which is then due. */
bool rig_request_snapshot();
/* Between instructions: takes the snapshot and exits, if it is due. */
void rig_snapshot_if_due();

/* loader.cc */
void rig_load();

#endif
