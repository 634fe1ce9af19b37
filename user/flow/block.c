// SPDX-License-Identifier: MIT
#include "flow/block.h"

#include <stdlib.h>
#include <string.h>

#include <intel-pt.h>

#include "util/util.h"

/*
 * Longer blocks are split. An interrupt makes us decode its block again, to count the instructions
 * that ran, and this bounds the cost.
 */
#define MAX_BLOCK_BYTES 1024

/* The synthetic trace that libipt decodes: a PSB+ with the block's mode and IP, and one TNT. */
struct __attribute__((packed)) prelude {
	uint8_t psb[16];
	uint8_t mode_opcode, mode;
	uint8_t fup_opcode;
	uint64_t ip;
	uint8_t psbend[2];
	uint8_t tnt;
};

struct block_reader {
	struct pt_block_decoder *decoder;
	struct prelude trace;
	struct block_source source;
	uint64_t refused; /* the offset at which read_code() refused an instruction, or 0 */
	bool loads_cr3;	  /* the last instruction that libipt was given writes CR3 */
};

/*
 * libipt's callback for memory. It asks for each instruction in turn, so refusing one ends the
 * block there.
 */
static int read_code(uint8_t *to, size_t size, const struct pt_asid *asid, uint64_t ip, void *user)
{
	struct block_reader *reader = user;
	const struct block_source *source = &reader->source;
	uint64_t offset = ip - reader->trace.ip;

	if (offset >= source->size || reader->loads_cr3) {
		reader->refused = offset;
		return -pte_nomap;
	}
	size = min_u64(size, source->readable - offset);
	memcpy(to, source->bytes + offset, size);
	reader->loads_cr3 = opcode_loads_cr3(to, size, reader->trace.mode);
	return (int)size;
}

static void decode(struct block_reader *reader, struct pt_block *found)
{
	int status = pt_blk_sync_set(reader->decoder, 0);
	struct pt_event event;

	while (status >= 0 && status & pts_event_pending)
		status = pt_blk_event(reader->decoder, &event, sizeof(event));
	if (status >= 0)
		(void)pt_blk_next(reader->decoder, found, sizeof(*found));
}

static void read_branch(const struct block_source *source, bool conditional, struct block *block)
{
	uint64_t offset = block->last_ip - block->ip;
	struct branch branch =
		opcode_read_branch(source->bytes + offset, source->readable - offset, block->mode);

	block->kind = branch.kind;
	block->next_ip = block->last_ip + branch.length;
	block->target = block->next_ip + branch.displacement;
	if (branch.direct)
		block->exit = conditional ? EXIT_CONDITIONAL : EXIT_DIRECT;
	else
		block->exit = branch.kind == MOVE_RETURN ? EXIT_RETURN : EXIT_INDIRECT;
}

static enum sprint_step step_of(const struct block *block)
{
	switch (block->exit) {
	case EXIT_CONDITIONAL:
		return SPRINT_CONDITIONAL;
	case EXIT_RETURN:
		return SPRINT_RETURN;
	case EXIT_DIRECT:
		if (block->kind != MOVE_CALL)
			return SPRINT_JUMP;
		return block->target == block->next_ip ? SPRINT_NONE : SPRINT_CALL;
	case EXIT_INDIRECT:
		if (block->kind == MOVE_CALL)
			return SPRINT_INDIRECT_CALL;
		return block->kind == MOVE_INDIRECT_JUMP ? SPRINT_INDIRECT_JUMP : SPRINT_NONE;
	default:
		return SPRINT_NONE;
	}
}

void block_read(struct block_reader *reader, const struct block_source *source, struct block *block)
{
	struct pt_block found = {};

	reader->source = *source;
	reader->source.size = min_u64(source->size, MAX_BLOCK_BYTES);
	reader->trace.mode = block->mode;
	reader->trace.ip = block->ip;
	reader->refused = 0;
	reader->loads_cr3 = false;
	decode(reader, &found);

	block->instructions = found.ninsn;
	block->last_ip = found.ninsn ? found.end_ip : block->ip;
	block->kind = MOVE_ON;
	block->exit = EXIT_BROKEN;
	block->step = SPRINT_NONE;
	if (!found.ninsn || block->last_ip - block->ip >= source->size)
		return;
	if (found.iclass != ptic_error && found.iclass != ptic_other &&
	    found.iclass != ptic_ptwrite) {
		read_branch(source, found.iclass == ptic_cond_jump, block);
	} else if (reader->refused) {
		block->target = block->next_ip = block->ip + reader->refused;
		block->exit = reader->loads_cr3 ? EXIT_CR3 : EXIT_DIRECT;
	}
	block->step = step_of(block);
}

struct block_reader *block_reader_new(void)
{
	struct block_reader *reader = calloc(1, sizeof(*reader));
	struct pt_config config;

	if (!reader)
		return NULL;
	reader->trace = (struct prelude){
		.mode_opcode = 0x99, .fup_opcode = 0xdd, .psbend = { 0x02, 0x23 }, .tnt = 0x04
	};
	for (size_t i = 0; i < sizeof(reader->trace.psb); i++)
		reader->trace.psb[i] = i % 2 ? 0x82 : 0x02;

	pt_config_init(&config);
	config.begin = (uint8_t *)&reader->trace;
	config.end = config.begin + sizeof(reader->trace);
	config.flags.variant.block.end_on_call = 1;
	config.flags.variant.block.end_on_jump = 1;
	reader->decoder = pt_blk_alloc_decoder(&config);
	if (reader->decoder &&
	    !pt_image_set_callback(pt_blk_get_image(reader->decoder), read_code, reader))
		return reader;
	block_reader_free(reader);
	return NULL;
}

void block_reader_free(struct block_reader *reader)
{
	if (reader)
		pt_blk_free_decoder(reader->decoder);
	free(reader);
}
