// SPDX-License-Identifier: MIT
#include "packet/scan.h"

#include "packet/lanes.h"
#include "packet/tokens.h"

struct scan_reader {
	struct scanner *scanner;
	struct scan scan;
};

void scanner_init(struct scanner *scanner, enum scan_engine engine, uint32_t signature)
{
	*scanner = (struct scanner){
		.vector = engine != SCAN_SCALAR && lanes_available(),
		.framing.errata = frame_errata(signature),
	};
}

void scanner_restart(struct scanner *scanner, uint64_t offset)
{
	*scanner = (struct scanner){
		.offset = offset,
		.vector = scanner->vector,
		.framing.errata = scanner->framing.errata,
	};
}

/*
 * Runs the vector engine, and returns the offset that it reached. If that is inside a PSB, the
 * engine took a packet that was cut short for a whole one. Its work is then undone, and the caller
 * must use the scalar engine up to that offset.
 */
static size_t try_vector(struct scan *scan, struct framing *framing, struct piece *piece)
{
	struct framing framing_before = *framing;
	struct scan before = *scan;
	size_t from = piece->done, to;

	scan_vector(scan, framing, piece);
	to = piece->done;
	if (frame_psb_overlap(piece->bytes + to, to - from, piece->size - to)) {
		*scan = before;
		*framing = framing_before;
		piece->done = from;
	}
	return to;
}

static bool scan_piece(void *reader, struct piece *piece)
{
	struct scanner *scanner = ((struct scan_reader *)reader)->scanner;
	struct scan *scan = &((struct scan_reader *)reader)->scan;
	size_t scalar_until = 0;

	while (piece->done < piece->size) {
		const uint8_t *packet = piece->bytes + piece->done;
		size_t left = piece->size - piece->done;
		uint64_t offset = piece->offset + piece->done;
		struct frame frame;

		if (scan->next == scan->end)
			return false;

		if (!scanner->synced) {
			size_t skip;

			scanner->synced = frame_find_psb(packet, left, piece->last, &skip);
			piece->done += skip;
			if (!scanner->synced)
				break;
			continue;
		}

		frame = frame_next(&scanner->framing, packet, left, piece->last);
		if (frame.kind == FRAME_SHORT)
			break;
		if (frame.kind > FRAME_JUNK) {
			put_token(scan, TOKEN_ERROR, offset, 0);
			scanner->synced = false;
			continue;
		}
		scan_packet(scan, frame, packet, offset);
		piece->done += frame.size;

		if (HAVE_LANES && scanner->vector && piece->done >= scalar_until &&
		    piece->size - piece->done >= LANES_MIN_BYTES)
			scalar_until = try_vector(scan, &scanner->framing, piece);
	}
	return true;
}

size_t scanner_feed(struct scanner *scanner, const uint8_t *bytes, size_t size,
		    struct token *tokens, size_t capacity, size_t *ret_used)
{
	struct scan_reader reader = { scanner, { scanner->sums, tokens, tokens + capacity } };

	*ret_used = carry_buffer_feed(&scanner->carry_buffer, bytes, size, scanner->offset,
				      scan_piece, &reader);
	scanner->offset += *ret_used;
	scanner->sums = reader.scan.sums;
	return reader.scan.next - tokens;
}

size_t scanner_finish(struct scanner *scanner, struct token *tokens, struct token *ret_tail)
{
	struct scan_reader reader = { scanner,
				      { scanner->sums, tokens, tokens + SCAN_MIN_TOKENS } };

	carry_buffer_finish(&scanner->carry_buffer, scanner->offset, scan_piece, &reader);
	*ret_tail = (struct token){ .offset = scanner->offset };
	take_sums(&reader.scan.sums, ret_tail);
	scanner_restart(scanner, scanner->offset);
	return reader.scan.next - tokens;
}

/*
 * How many bytes before a PSB are checked for a split. A scanner that is out of step with the
 * packets falls back into step well within that distance.
 */
#define SPLIT_RUN_UP 128

/*
 * Whether a scanner reaches the PSB after @run_up on a packet boundary, whatever its state. It may
 * enter the run-up at any of the first 16 bytes, inside a BBP..BEP block or not, or be looking for
 * a PSB. All those cases are followed at once.
 */
static bool ends_between_packets(const uint8_t *run_up, uint8_t errata)
{
	/* For each byte, the values of item_bytes with which a packet may start there, as bits. */
	uint16_t states[SPLIT_RUN_UP + 1] = { 0 };

	for (size_t at = 0; at < SPLIT_RUN_UP; at++) {
		if (at < PSB_BYTES)
			states[at] |= 1 << 0 | 1 << 4 | 1 << 8;
		else if (run_up[at] == OPCODE_EXTENDED && run_up[at + 1] == 0x82)
			states[at] |= 1 << 0;

		for (uint8_t item_bytes = 0; item_bytes <= 8; item_bytes += 4) {
			struct framing framing = { .errata = errata, .item_bytes = item_bytes };
			struct frame frame;

			if (!(states[at] >> item_bytes & 1))
				continue;
			frame = frame_next(&framing, run_up + at, SPLIT_RUN_UP - at, false);
			if (frame.kind == FRAME_SHORT)
				return false;
			if (frame.kind <= FRAME_JUNK)
				states[at + frame.size] |= 1 << framing.item_bytes;
		}
	}
	return true;
}

size_t scan_find_split(const uint8_t *bytes, size_t size, uint32_t signature)
{
	uint8_t errata = frame_errata(signature);
	size_t skip;

	for (size_t at = SPLIT_RUN_UP; at < size; at += PSB_BYTES) {
		if (!frame_find_psb(bytes + at, size - at, false, &skip))
			break;
		at += skip;
		if (ends_between_packets(bytes + at - SPLIT_RUN_UP, errata))
			return at;
	}
	return size;
}
