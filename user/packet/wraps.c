// SPDX-License-Identifier: MIT
#include "packet/wraps.h"

#include "packet/frame.h"
#include "packet/payload.h"

#define WORD_BYTES 8
#define FOUR_WRAPS (CYC_WRAP * 0x0001000100010001ull)

/* Packed bytes are a row of runs: this header, then the literal bytes that precede the wraps. */
struct run {
	uint16_t literal_bytes;
	uint16_t wraps;
};

_Static_assert(sizeof(struct run) == WRAPS_OVERHEAD, "the last run saves nothing");

static uint8_t *put_run(uint8_t *to, const uint8_t *literal, size_t literal_bytes, size_t wraps)
{
	struct run run = { literal_bytes, wraps };

	return mempcpy(mempcpy(to, &run, sizeof(run)), literal, literal_bytes);
}

/* This matches bytes and frames no packets: what only looks like a wrap comes back just as well. */
size_t wraps_pack(uint8_t *to, const uint8_t *bytes, size_t size)
{
	size_t done = 0, at = 0;
	uint8_t *next = to;

	while (at + WORD_BYTES <= size) {
		uint64_t word = load_le64(bytes + at);
		size_t start, end;

		if (word != FOUR_WRAPS && word != __builtin_bswap64(FOUR_WRAPS)) {
			at += WORD_BYTES;
			continue;
		}
		start = end = at + (word != FOUR_WRAPS);
		while (start >= done + CYC_WRAP_BYTES &&
		       load_le16(bytes + start - CYC_WRAP_BYTES) == CYC_WRAP)
			start -= CYC_WRAP_BYTES;
		while (end + WORD_BYTES <= size && load_le64(bytes + end) == FOUR_WRAPS)
			end += WORD_BYTES;
		while (end + CYC_WRAP_BYTES <= size && load_le16(bytes + end) == CYC_WRAP)
			end += CYC_WRAP_BYTES;
		next = put_run(next, bytes + done, start - done, (end - start) / CYC_WRAP_BYTES);
		at = done = end;
	}
	return put_run(next, bytes + done, size - done, 0) - to;
}

const uint8_t *wraps_unpack(struct wraps_buffer *buffer, const uint8_t *packed, uint32_t *size)
{
	const uint64_t words[4] = { htole64(FOUR_WRAPS), htole64(FOUR_WRAPS), htole64(FOUR_WRAPS),
				    htole64(FOUR_WRAPS) };
	uint8_t *next = buffer->bytes;
	struct run run;

	memcpy(&run, packed, sizeof(run));
	if (!run.wraps) {
		*size = run.literal_bytes;
		return packed + sizeof(run);
	}
	do {
		memcpy(&run, packed, sizeof(run));
		next = mempcpy(next, packed + sizeof(run), run.literal_bytes);
		packed += sizeof(run) + run.literal_bytes;
		for (size_t at = 0; at < (size_t)run.wraps * CYC_WRAP_BYTES; at += sizeof(words))
			memcpy(next + at, words, sizeof(words));
		next += (size_t)run.wraps * CYC_WRAP_BYTES;
	} while (run.wraps);
	*size = next - buffer->bytes;
	return buffer->bytes;
}
