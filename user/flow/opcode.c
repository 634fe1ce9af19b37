// SPDX-License-Identifier: MIT
#include "flow/opcode.h"

#include <string.h>

#include "util/util.h"

#define LONGEST_INSTRUCTION 15

/* Copies the opcode and the two bytes after it. Returns the number of prefixes before them. */
static size_t read_opcode(const uint8_t *bytes, size_t size, uint8_t opcode[3])
{
	static const uint8_t legacy[] = {
		0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x66, 0x67, 0xf2, 0xf3
	};
	size_t count = 0;

	size = min_u64(size, LONGEST_INSTRUCTION);
	while (count < size &&
	       (bytes[count] >> 4 == 4 || memchr(legacy, bytes[count], sizeof(legacy))))
		count++;
	for (size_t i = 0; i < 3; i++)
		opcode[i] = count + i < size ? bytes[count + i] : 0;
	return count;
}

enum move_kind opcode_branch_kind(const uint8_t *bytes, size_t size)
{
	uint8_t opcode[3];

	read_opcode(bytes, size, opcode);
	switch (opcode[0]) {
	case 0xff: /* CALL FAR or JMP */
		return (opcode[1] >> 3 & 7) == 3 ? MOVE_INTERRUPT : MOVE_INDIRECT_JUMP;
	case 0xea: /* JMP FAR */
		return MOVE_INDIRECT_JUMP;
	case 0x9a: /* CALL FAR */
	case 0xcc: /* INT3 */
	case 0xcd: /* INT */
	case 0xce: /* INTO */
	case 0xf1: /* INT1 */
		return MOVE_INTERRUPT;
	case 0x0f: /* SYSCALL and SYSENTER, or the ways back */
		return opcode[1] == 0x05 || opcode[1] == 0x34 ? MOVE_INTERRUPT : MOVE_FAR_RETURN;
	default:
		return MOVE_FAR_RETURN;
	}
}

size_t opcode_call_length(const uint8_t *bytes, size_t size)
{
	uint8_t opcode[3];
	size_t prefixes = read_opcode(bytes, size, opcode);
	unsigned int mod = opcode[1] >> 6, base = opcode[1] & 7;
	bool has_sib = mod != 3 && base == 4;

	if (opcode[0] == 0xe8)
		return prefixes + 5;
	if (opcode[0] != 0xff)
		return 0;
	if (has_sib)
		base = opcode[2] & 7;
	return prefixes + 2 + has_sib + (mod == 1 ? 1 : mod == 2 || (!mod && base == 5) ? 4 : 0);
}
