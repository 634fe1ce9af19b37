/* SPDX-License-Identifier: MIT */
/*
 * The scanner that attribution uses. It makes a token of each packet that says who runs or when,
 * and sums the CYC and MTC packets between the tokens. It takes a stream in pieces of any size, and
 * gives the same tokens however the stream is split. No I/O, no allocation.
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
	TOKEN_MTC,  /* value: payload. Only the first after a PSB, TSC, TMA or OVF is a token */
	TOKEN_CBR,  /* value: core:bus ratio */
	TOKEN_OVF,  /* value: the payload of the last CYC before it, or 0 if .cycles is 0 */
	TOKEN_STOP,
	TOKEN_PTW,    /* value: payload; detail: its size in bytes */
	TOKEN_EXSTOP, /* this and the next three: value holds the bytes after the opcode */
	TOKEN_MWAIT,
	TOKEN_PWRE,
	TOKEN_PWRX,
	TOKEN_ERROR, /* no packet starts here; the next token is a PSB */
};

/* The sums cover the packets since the previous token. A TOKEN_MTC's own packet is not in them. */
struct token {
	uint64_t offset; /* of the packet's first byte in the stream */
	uint64_t value;
	uint64_t cycles;     /* sum of the CYC payloads */
	uint64_t mtc_cycles; /* the part of .cycles before the last MTC, if .mtcs is not 0 */
	uint32_t mtcs;	     /* MTC periods: the sum of the steps between payloads, each mod 256 */
	uint8_t kind;
	uint8_t detail;
};

enum scan_engine {
	SCAN_BEST, /* AVX2 where the CPU has it */
	SCAN_SCALAR,
	SCAN_AVX2,
};

/* The running sums that the next token will carry. */
struct scan_sums {
	uint64_t cycles;
	uint64_t mtc_cycles;
	uint64_t last_cyc; /* the last CYC's payload, if .cycles is not 0 */
	uint32_t mtcs;
	uint8_t last_mtc;
	bool next_mtc_is_token;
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
 * Ends the stream, or the part of it before a gap. Writes the tokens of the carried bytes to
 * @tokens, which needs room for SCAN_MIN_TOKENS, and returns their number. *@ret_tail gets the sums
 * since the last token. The scanner then looks for a PSB, as after a restart.
 */
size_t scanner_finish(struct scanner *scanner, struct token *tokens, struct token *ret_tail);

/*
 * Finds a PSB at which a stream can be split between threads: one that no packet reaches into, so
 * that a scanner finds it whatever came before @bytes, damage included. Returns its index, or @size
 * if there is none.
 *
 * Scan up to it and call scanner_finish(); restart another scanner there. Together they give the
 * same tokens as one scanner would, except that the sums of the PSB's token are in the first
 * scanner's tail.
 */
size_t scan_find_split(const uint8_t *bytes, size_t size, uint32_t signature);

#endif /* PACKET_SCAN_H */
