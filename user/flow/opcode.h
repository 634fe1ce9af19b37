/* SPDX-License-Identifier: MIT */
/* Decodes what libipt's block decoder does not tell about the instruction that ends a block. */
#ifndef FLOW_OPCODE_H
#define FLOW_OPCODE_H

#include <stddef.h>

#include "flow/move.h"

#define LONGEST_INSTRUCTION 15

/* The payload of a MODE.Exec packet. With neither bit set, the code is 16-bit. */
#define MODE_64 1
#define MODE_32 2

struct branch {
	enum move_kind kind;
	uint8_t length; /* of a direct branch or a near call */
	bool direct;
	int32_t displacement;
};

/* Each reads no more than @size bytes. */

/* For an instruction that is known to be a branch. */
struct branch opcode_read_branch(const uint8_t *bytes, size_t size, uint8_t mode);

bool opcode_loads_cr3(const uint8_t *bytes, size_t size, uint8_t mode);

#endif /* FLOW_OPCODE_H */
