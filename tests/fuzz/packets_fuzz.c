// SPDX-License-Identifier: MIT
/* Any chunking and either engine must give what the scalar code gives on the whole input. */
#include <ptwho/packet.h>

#include "fuzz/fuzz.h"
#include "packet/scan.h"
#include "support/dice.h"
#include "util/util.h"

/* None, a client with SKD007, and a Xeon with SKZ84. */
static const uint32_t signatures[] = { 0, 0x506e3, 0x50654 };

struct input {
	const uint8_t *bytes;
	size_t size;
	uint32_t signature;
	struct dice dice;
	size_t most; /* bytes in a piece, or 0 for one piece */
};

static void mix(uint64_t *digest, uint64_t value)
{
	*digest = dice_roll(&(struct dice){ *digest ^ value });
}

static size_t next_size(struct input *input)
{
	return input->most ? min_u64(1 + dice_below(&input->dice, input->most), input->size) :
			     input->size;
}

static void mix_tokens(uint64_t *digest, const struct token *token, size_t count)
{
	for (; count; count--, token++) {
		mix(digest, token->offset << 16 | token->kind << 8 | token->detail);
		mix(digest, token->value);
		mix(digest, token->cycles);
		mix(digest, token->mtcs ? token->mtc_cycles + token->mtcs : 0);
	}
}

static uint64_t scan(struct input input, enum scan_engine engine)
{
	struct token tokens[3 * SCAN_MIN_TOKENS], tail;
	struct scanner scanner;
	uint64_t digest = 0;

	scanner_init(&scanner, engine, input.signature);
	while (input.size) {
		size_t size = next_size(&input), used;
		uint8_t *piece = fuzz_copy(input.bytes, size);

		mix_tokens(&digest, tokens,
			   scanner_feed(&scanner, piece, size, tokens, ARRAY_SIZE(tokens), &used));
		free(piece);
		input.bytes += used;
		input.size -= used;
	}
	mix_tokens(&digest, tokens, scanner_finish(&scanner, tokens, &tail));
	mix(&digest, tail.cycles + tail.mtcs);
	return digest;
}

static int mix_packet(void *digest, const struct ptwho_packet_context *context,
		      const struct ptwho_packet *packet)
{
	struct ptwho_packet_field fields[PTWHO_PACKET_MAX_FIELDS];

	mix(digest, context->offset << 8 | packet->kind);
	for (size_t i = ptwho_packet_fields(packet, fields); i; i--)
		mix(digest, fields[i - 1].value);
	return 0;
}

static uint64_t decode(struct input input, uint64_t kinds)
{
	struct ptwho_decode_options options = { .size = sizeof(options),
						.signature = input.signature };
	uint64_t digest = 0;
	struct ptwho_packet_handler handler = { .size = sizeof(handler), .user = &digest };
	struct ptwho_decoder *decoder;

	for (int kind = 0; kind < PTWHO_PACKET_KINDS; kind++)
		require(!(kinds >> kind & 1) ||
			!ptwho_packet_handler_set(&handler, kind, mix_packet));
	require(!ptwho_decoder_new(&handler, &options, &decoder));
	while (input.size) {
		size_t size = next_size(&input);
		uint8_t *piece = fuzz_copy(input.bytes, size);

		require(!ptwho_decoder_feed(decoder, piece, size));
		free(piece);
		input.bytes += size;
		input.size -= size;
	}
	(void)ptwho_decoder_finish(decoder);
	ptwho_decoder_free(decoder);
	return digest;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input whole, cut;
	uint64_t scalar, kinds;

	if (!size)
		return 0;
	whole = (struct input){ data + 1, size - 1, signatures[*data % 3], { *data } };
	cut = whole;
	cut.most = 1 << *data % 11;
	kinds = dice_roll(&whole.dice) & (*data & 1 ? ~0ull : dice_roll(&whole.dice));

	scalar = scan(whole, SCAN_SCALAR);
	require(scan(whole, SCAN_BEST) == scalar && scan(cut, SCAN_BEST) == scalar);
	require(decode(cut, kinds) == decode(whole, kinds));
	return 0;
}
