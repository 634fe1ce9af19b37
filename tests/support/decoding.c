// SPDX-License-Identifier: MIT
#include "support/decoding.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static int forget(void *user, const struct ptwho_packet_context *context)
{
	((struct decoding *)user)->seen.count = 0;
	return 0;
}

static int keep_packet(void *user, const struct ptwho_packet_context *context,
		       const struct ptwho_packet *packet)
{
	struct decoding *decoding = user;

	if (decoding->bytes)
		assert_memory_equal(packet->bytes,
				    decoding->bytes + context->offset - decoding->options.offset,
				    packet->size);
	packet_list_add(&decoding->seen, context, packet);
	return 0;
}

static int keep_error(void *user, const struct ptwho_packet_context *context,
		      enum ptwho_packet_error error)
{
	struct ptwho_packet packet = { .kind = KIND_ERROR, .size = error };

	packet_list_add(&((struct decoding *)user)->seen, context, &packet);
	return 0;
}

struct ptwho_packet_handler decoding_handler(struct decoding *decoding)
{
	struct ptwho_packet_handler handler = {
		.size = sizeof(handler),
		.user = decoding,
		.start = forget,
		.error = keep_error,
	};

	for (int kind = 0; kind < PTWHO_PACKET_KINDS; kind++)
		if (!(decoding->ignored >> kind & 1))
			assert_int_equal(ptwho_packet_handler_set(&handler, kind, keep_packet), 0);
	return handler;
}

int decoding_run(struct decoding *decoding, const struct encoder *input, struct dice *dice)
{
	struct ptwho_packet_handler handler = decoding_handler(decoding);
	struct ptwho_decoder *decoder;
	int err = 0, finished;

	decoding->bytes = input->bytes;
	decoding->options.size = sizeof(decoding->options);
	decoding->status.size = sizeof(decoding->status);
	assert_int_equal(ptwho_decoder_new(&handler, &decoding->options, &decoder), 0);

	for (size_t at = 0, size; at < input->size && !err; at += size) {
		uint8_t *piece;

		size = stream_piece_size(dice, input->size - at, decoding->most ?: SIZE_MAX);
		piece = stream_piece(input->bytes + at, size);
		err = ptwho_decoder_feed(decoder, piece, size);
		free(piece);
	}
	finished = ptwho_decoder_finish(decoder);
	assert_true(!err || finished == err);
	assert_int_equal(ptwho_decoder_status(decoder, &decoding->status), 0);
	ptwho_decoder_free(decoder);
	return finished;
}

void decoding_done(struct decoding *decoding)
{
	free(decoding->seen.packets);
	decoding->seen = (struct packet_list){ 0 };
}

static bool same_payload(const struct ptwho_packet *a, const struct ptwho_packet *b)
{
	struct ptwho_packet_field of_a[PTWHO_PACKET_MAX_FIELDS], of_b[PTWHO_PACKET_MAX_FIELDS];
	size_t count = ptwho_packet_fields(a, of_a);

	if (ptwho_packet_fields(b, of_b) != count)
		return false;
	for (size_t i = 0; i < count; i++)
		if (of_a[i].name != of_b[i].name || of_a[i].value != of_b[i].value)
			return false;
	if (a->kind < PTWHO_PACKET_TIP || a->kind > PTWHO_PACKET_FUP)
		return true;
	return a->ip.payload == b->ip.payload && a->ip.address == b->ip.address;
}

static void describe(const char *what, const struct known_packet *known)
{
	char text[PTWHO_PACKET_TEXT_BYTES];

	ptwho_packet_format(&known->packet, text);
	print_error("%s at %" PRIu64 ": %s of %u bytes, %s; mode %u, block %d\n", what,
		    known->context.offset, ptwho_packet_name(known->packet.kind) ?: "error",
		    known->packet.size, text, known->context.exec_mode, known->context.block_open);
}

void assert_same_packet(const struct known_packet *got, const struct known_packet *expected)
{
	if (got->context.offset == expected->context.offset &&
	    got->context.exec_mode == expected->context.exec_mode &&
	    got->context.block_open == expected->context.block_open &&
	    got->packet.kind == expected->packet.kind &&
	    got->packet.size == expected->packet.size &&
	    same_payload(&got->packet, &expected->packet))
		return;
	describe("got", got);
	describe("expected", expected);
	fail();
}

void assert_same_packets(const struct packet_list *got, const struct packet_list *expected,
			 uint64_t ignored)
{
	size_t matched = 0;

	for (size_t i = 0; i < expected->count; i++) {
		if (ignored >> expected->packets[i].packet.kind & 1)
			continue;
		assert_true(matched < got->count);
		assert_same_packet(&got->packets[matched++], &expected->packets[i]);
	}
	assert_int_equal(got->count, matched);
}
