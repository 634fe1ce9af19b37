/* SPDX-License-Identifier: MIT */
/*
 * Adds to a snapshot the code that its branch trace needs. That is read only when the snapshot is
 * taken, so a recorder that runs for months holds no code and keeps no file open.
 */
#ifndef SERVICE_SNAPSHOT_CODE_H
#define SERVICE_SNAPSHOT_CODE_H

#include "service/snapshot.h"

/*
 * Sets .code of a packed @snapshot, as its .wanted_code says. The trace is worth keeping without
 * code, so this does not fail: what is missing is told in a NOTICE_CODE.
 */
void snapshot_add_code(struct snapshot *snapshot, notice_handler *notify);

#endif /* SERVICE_SNAPSHOT_CODE_H */
