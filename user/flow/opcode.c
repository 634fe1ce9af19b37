// SPDX-License-Identifier: MIT
#include "flow/opcode.h"

#include <string.h>

#include "util/util.h"

struct instruction {
	uint8_t prefixes;
	bool short_operand;
	uint8_t bytes[6]; /* from the opcode on */
};

static struct instruction read_instruction(const uint8_t *bytes, size_t size, uint8_t mode)
{
	static const uint8_t legacy[] = {
		0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x66, 0x67, 0xf2, 0xf3
	};
	struct instruction out = {};
	size_t count = 0;

	size = min_u64(size, LONGEST_INSTRUCTION);
	while (count < size && ((mode & MODE_64 && bytes[count] >> 4 == 4) ||
				memchr(legacy, bytes[count], sizeof(legacy))))
		count++;
	out.prefixes = count;
	out.short_operand = !(mode & MODE_64) && !(mode & MODE_32) == !memchr(bytes, 0x66, count);
	memcpy(out.bytes, bytes + count, min_u64(size - count, sizeof(out.bytes)));
	return out;
}

static struct branch direct(const struct instruction *instruction, enum move_kind kind,
			    size_t opcode_bytes, bool is_near)
{
	const uint8_t *operand = instruction->bytes + opcode_bytes;
	size_t size = !is_near ? 1 : instruction->short_operand ? 2 : 4;
	int32_t displacement;

	memcpy(&displacement, operand, sizeof(displacement));
	if (size < sizeof(displacement))
		displacement = size == 1 ? (int8_t)displacement : (int16_t)displacement;
	return (struct branch){ kind, instruction->prefixes + opcode_bytes + size, true,
				displacement };
}

/* The length is right for 32-bit and 64-bit addressing. */
static struct branch indirect_call(const struct instruction *instruction)
{
	unsigned int mod = instruction->bytes[1] >> 6, base = instruction->bytes[1] & 7;
	bool has_sib = mod != 3 && base == 4;

	if (has_sib)
		base = instruction->bytes[2] & 7;
	return (struct branch){ MOVE_CALL, instruction->prefixes + 2 + has_sib +
						   (mod == 1			    ? 1 :
						    mod == 2 || (!mod && base == 5) ? 4 :
										      0) };
}

struct branch opcode_read_branch(const uint8_t *bytes, size_t size, uint8_t mode)
{
	const struct instruction instruction = read_instruction(bytes, size, mode);
	uint8_t second = instruction.bytes[1];

	switch (instruction.bytes[0]) {
	case 0x70 ... 0x7f: /* Jcc */
	case 0xe0 ... 0xe3: /* LOOP and JCXZ */
	case 0xeb:
		return direct(&instruction, MOVE_JUMP, 1, false);
	case 0xe9:
		return direct(&instruction, MOVE_JUMP, 1, true);
	case 0xe8:
		return direct(&instruction, MOVE_CALL, 1, true);
	case 0xc2:
	case 0xc3:
		return (struct branch){ MOVE_RETURN };
	case 0xff: /* CALL, CALL FAR or JMP */
		if ((second >> 3 & 7) == 2)
			return indirect_call(&instruction);
		return (struct branch){ (second >> 3 & 7) == 3 ? MOVE_INTERRUPT :
								 MOVE_INDIRECT_JUMP };
	case 0xea: /* JMP FAR */
		return (struct branch){ MOVE_INDIRECT_JUMP };
	case 0x9a: /* CALL FAR */
	case 0xcc: /* INT3 */
	case 0xcd: /* INT */
	case 0xce: /* INTO */
	case 0xf1: /* INT1 */
		return (struct branch){ MOVE_INTERRUPT };
	case 0x0f: /* Jcc; SYSCALL and SYSENTER; or SYSRET, SYSEXIT and the like */
		if (second >> 4 == 8)
			return direct(&instruction, MOVE_JUMP, 2, true);
		return (struct branch){ second == 0x05 || second == 0x34 ? MOVE_INTERRUPT :
									   MOVE_FAR_RETURN };
	default:
		return (struct branch){ MOVE_FAR_RETURN };
	}
}

bool opcode_loads_cr3(const uint8_t *bytes, size_t size, uint8_t mode)
{
	const struct instruction instruction = read_instruction(bytes, size, mode);

	return instruction.bytes[0] == 0x0f && instruction.bytes[1] == 0x22 &&
	       (instruction.bytes[2] >> 3 & 7) == 3;
}
