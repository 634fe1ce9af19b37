/* SPDX-License-Identifier: MIT */
/*
 * The attribution scan: finds the packets that say who runs and when, and sums the CYC and MTC
 * packets between them. It takes a stream in pieces of any size and gives the same tokens for every
 * split. No I/O, no allocation.
 */
#ifndef PACKET_SCAN_H
#define PACKET_SCAN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "packet/carry_buffer.h"

enum token_kind {
	TOKEN_PSB,
	TOKEN_PSBEND,
	TOKEN_PIP,  /* value: CR3, with NR in bit 0 */
	TOKEN_VMCS, /* value: physical address, 0 if none is loaded */
	TOKEN_TSC,  /* value: TSC[55:0] */
	TOKEN_TMA,  /* value: CTC[15:0], with FastCounter in bits 24:16; detail: it is corrupt */
	TOKEN_MTC,  /* value: payload. Only the first after a PSB, TSC, TMA or OVF is marked */
	TOKEN_CBR,  /* value: core:bus ratio */
	TOKEN_OVF,  /* value: the payload of the last CYC, or 0 if its .cycles are */
	TOKEN_STOP,
	TOKEN_PTW,    /* value: payload; detail: its size in bytes */
	TOKEN_EXSTOP, /* this and the next three: value holds the bytes after the opcode */
	TOKEN_MWAIT,
	TOKEN_PWRE,
	TOKEN_PWRX,
	TOKEN_ERROR, /* no packet starts here; the next token is a PSB */
};

/* The sums cover the packets since the token before. A marked MTC is not part of them. */
struct token {
	uint64_t offset; /* of the packet's first byte in the stream */
	uint64_t value;
	uint64_t cycles;     /* sum of the CYC payloads */
	uint64_t mtc_cycles; /* the part of .cycles before the last MTC, if .mtcs is not 0 */
	uint32_t mtcs;	     /* sum of each MTC's payload less its predecessor's, mod 256 each */
	uint8_t kind;
	uint8_t detail;
};

enum scan_engine {
	SCAN_BEST, /* AVX2 where the CPU has it */
	SCAN_SCALAR,
	SCAN_AVX2,
};

/* What the next token will carry. */
struct scan_sums {
	uint64_t cycles;
	uint64_t mtc_cycles;
	uint64_t last_cyc; /* its payload, if .cycles is not 0 */
	uint32_t mtcs;
	uint8_t last_mtc;
	bool token_next_mtc;
};

struct scanner {
	uint64_t offset; /* of the next byte to be fed */

	/* The rest is private. */
	struct scan_sums sums;
	bool synced;
	bool vector;
	struct framing framing;
	struct carry_buffer carry_buffer;
};

/* Starts out looking for a PSB. @signature is CPUID.1:EAX of the traced CPU, for errata, or 0. */
void scanner_init(struct scanner *scanner, enum scan_engine engine, uint32_t signature);

/* Drops a half-read packet and the sums, and looks for a PSB from stream offset @offset on. */
void scanner_restart(struct scanner *scanner, uint64_t offset);

/* Whether it is as after a restart: looking for a PSB, with no byte held back. */
static inline bool scanner_is_fresh(const struct scanner *scanner)
{
	return !scanner->synced && !scanner->carry_buffer.size && !scanner->framing.item_bytes;
}

/* The least room that scanner_feed() needs to make progress. */
#define SCAN_MIN_TOKENS 64

/*
 * Scans bytes until they run out or @tokens is nearly full. Returns the number of tokens, and in
 * *@ret_used the bytes taken; the caller feeds the rest again.
 */
size_t scanner_feed(struct scanner *scanner, const uint8_t *bytes, size_t size,
		    struct token *tokens, size_t capacity, size_t *ret_used);

/*
 * Ends the stream, or a run of it before a gap. Gives the tokens that were held back for want of
 * the next byte, into room for SCAN_MIN_TOKENS, and in *@ret_tail the sums since the last token.
 * The scanner then looks for a PSB, as after a restart.
 */
size_t scanner_finish(struct scanner *scanner, struct token *tokens, struct token *ret_tail);

/*
 * Finds a PSB at which a stream can be split between threads: one that a scanner tokens whatever
 * came before @bytes, damage included, with no packet reaching into it. Returns its index, or @size
 * if there is none. Scan up to it and finish; restart another scanner there. The two give the
 * tokens that one would, except that the sums of the PSB's token are in the first scanner's tail.
 */
size_t scan_find_split(const uint8_t *bytes, size_t size, uint32_t signature);

#endif /* PACKET_SCAN_H */
