/* SPDX-License-Identifier: MIT */
/* The little that the block decoder does not say of a branch instruction. */
#ifndef FLOW_OPCODE_H
#define FLOW_OPCODE_H

#include <stddef.h>

#include "flow/move.h"

/* Each reads no more than @size bytes. */

/* For a branch with a TIP that is neither a near call nor a near return. */
enum move_kind opcode_branch_kind(const uint8_t *bytes, size_t size);

/* Of a near call in 32-bit or 64-bit code. 0 for anything else. */
size_t opcode_call_length(const uint8_t *bytes, size_t size);

#endif /* FLOW_OPCODE_H */
