/* SPDX-License-Identifier: MIT */
/*
 * A block is a straight run of instructions within one function, up to and including a branch.
 *
 * libipt's block decoder reads each block once, from a synthetic trace of a few bytes that starts
 * at its address. Walking the real trace then only follows pointers between blocks, which is
 * several times as fast as giving that trace to libipt.
 */
#ifndef FLOW_BLOCK_H
#define FLOW_BLOCK_H

#include "flow/opcode.h"

/* How a block ends, and so which packet is needed to find the next one. */
enum block_exit {
	EXIT_DIRECT, /* no packet: a direct branch, or no branch at all */
	EXIT_CONDITIONAL,
	EXIT_RETURN,
	EXIT_INDIRECT,
	EXIT_CR3,    /* a write to CR3: no packet, unless the CR3 filter stops tracing here */
	EXIT_BLIND,  /* we do not have the code at this address */
	EXIT_BROKEN, /* the bytes are no instruction */
};

/* The exits that sprint.h takes, told apart by one number. */
enum sprint_step {
	SPRINT_NONE,
	SPRINT_CONDITIONAL,
	SPRINT_RETURN,
	SPRINT_CALL,
	SPRINT_JUMP, /* also where the block ends without a branch */
	SPRINT_INDIRECT_CALL,
	SPRINT_INDIRECT_JUMP,
};

struct block {
	/*
	 * The blocks at .next_ip and .target, once found in the same section. A conditional branch
	 * has only those in its own function. An indirect branch has its latest target.
	 */
	struct block *links[2];
	uint32_t instructions;
	uint8_t exit, kind; /* enum block_exit and enum move_kind */
	uint8_t step;	    /* enum sprint_step */
	uint8_t mode;
	const struct function *function;
	uint64_t ip, last_ip;
	uint32_t arrival; /* MOVE_AT_ENTRY and MOVE_PLAIN, for a move that begins here */
	uint32_t section;
	uint64_t next_ip; /* after the last instruction; not known after an indirect jump */
	uint64_t target;  /* of a direct branch, or else .next_ip */
};

/* The code of one function, from the block's first byte on. */
struct block_source {
	const uint8_t *bytes;
	uint64_t size;	   /* in which instructions may begin */
	uint64_t readable; /* in which they may end */
};

struct block_reader;

struct block_reader *block_reader_new(void);
void block_reader_free(struct block_reader *reader);

/* Fills in what the instructions tell, for a block whose .ip and .mode are set. */
void block_read(struct block_reader *reader, const struct block_source *source,
		struct block *block);

#endif /* FLOW_BLOCK_H */
