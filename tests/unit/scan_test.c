// SPDX-License-Identifier: MIT
/* The attribution scan: both engines against what was encoded, and against each other. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "packet/lanes.h"
#include "packet/scan.h"
#include "support/stream.h"
#include "util/array.h"
#include "util/util.h"

/* The tail of a scan is kept as a last token of this kind. */
#define TOKEN_TAIL 0xff

static const uint32_t signatures[] = { 0, SIGNATURE_SKD007, SIGNATURE_SKZ84 };

struct tokens {
	struct token *tokens;
	size_t count;
	size_t capacity;
};

struct setup {
	enum scan_engine engine;
	uint32_t signature;
	size_t most; /* bytes in a piece */
	size_t room; /* for tokens, beyond the least */
};

static struct token *make_room(struct tokens *list, size_t count)
{
	assert_int_equal(array_reserve(&list->tokens, &list->capacity, list->count + count), 0);
	return list->tokens + list->count;
}

/* Appends the tokens of [@from, @to) and the tail. */
static void scan_range(struct tokens *list, const struct setup *setup, const uint8_t *bytes,
		       size_t from, size_t to, struct dice *dice)
{
	size_t room = SCAN_MIN_TOKENS + setup->room, used;
	struct scanner scanner;
	struct token tail;

	scanner_init(&scanner, setup->engine, setup->signature);
	scanner_restart(&scanner, from);
	while (from < to) {
		size_t size = stream_piece_size(dice, to - from, setup->most);
		uint8_t *piece = stream_piece(bytes + from, size);

		for (size_t at = 0; at < size; at += used) {
			size_t count = scanner_feed(&scanner, piece + at, size - at,
						    make_room(list, room), room, &used);

			assert_true(count <= room && (count || used));
			list->count += count;
		}
		from += size;
		assert_int_equal(scanner.offset, from);
		free(piece);
	}
	list->count += scanner_finish(&scanner, make_room(list, SCAN_MIN_TOKENS + 1), &tail);
	tail.kind = TOKEN_TAIL;
	list->tokens[list->count++] = tail;
}

static void assert_same_tokens(const struct tokens *got, const struct tokens *expected)
{
	for (size_t i = 0; i < got->count && i < expected->count; i++) {
		const struct token *a = &got->tokens[i], *b = &expected->tokens[i];

		assert_int_equal(a->offset, b->offset);
		assert_int_equal(a->kind, b->kind);
		assert_int_equal(a->value, b->value);
		assert_int_equal(a->detail, b->detail);
		assert_int_equal(a->cycles, b->cycles);
		assert_int_equal(a->mtcs, b->mtcs);
		assert_int_equal(a->mtc_cycles, b->mtc_cycles);
	}
	assert_int_equal(got->count, expected->count);
}

static uint64_t after_opcode(const struct known_packet *known, const uint8_t *bytes)
{
	uint64_t value = 0;

	for (size_t i = known->packet.size; i > 2; i--)
		value = value << 8 | bytes[known->context.offset + i - 1];
	return value;
}

/* Fills in what scan.h says of a packet. Returns false if it gives no token. */
static bool token_of(struct token *token, const struct known_packet *known, const uint8_t *bytes)
{
	const struct ptwho_packet *packet = &known->packet;
	const struct {
		uint8_t packet, token;
		uint64_t value;
	} rules[] = {
		{ PTWHO_PACKET_PSB, TOKEN_PSB, 0 },
		{ PTWHO_PACKET_PSBEND, TOKEN_PSBEND, 0 },
		{ PTWHO_PACKET_PIP, TOKEN_PIP,
		  packet->kind == PTWHO_PACKET_PIP ? packet->pip.cr3 | packet->pip.non_root : 0 },
		{ PTWHO_PACKET_VMCS, TOKEN_VMCS,
		  packet->vmcs == PTWHO_VMCS_NONE ? 0 : packet->vmcs },
		{ PTWHO_PACKET_TSC, TOKEN_TSC, packet->tsc },
		{ PTWHO_PACKET_TMA, TOKEN_TMA,
		  packet->tma.ctc | (uint64_t)packet->tma.fast_counter << 16 },
		{ PTWHO_PACKET_MTC, TOKEN_MTC, packet->mtc },
		{ PTWHO_PACKET_CBR, TOKEN_CBR, packet->cbr },
		{ PTWHO_PACKET_OVF, TOKEN_OVF, 0 },
		{ PTWHO_PACKET_STOP, TOKEN_STOP, 0 },
		{ PTWHO_PACKET_PTW, TOKEN_PTW, packet->ptw.payload },
		{ PTWHO_PACKET_EXSTOP, TOKEN_EXSTOP, 0 },
		{ PTWHO_PACKET_MWAIT, TOKEN_MWAIT, after_opcode(known, bytes) },
		{ PTWHO_PACKET_PWRE, TOKEN_PWRE, after_opcode(known, bytes) },
		{ PTWHO_PACKET_PWRX, TOKEN_PWRX, after_opcode(known, bytes) },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rules); i++) {
		if (rules[i].packet != packet->kind)
			continue;
		token->offset = known->context.offset;
		token->kind = rules[i].token;
		token->value = rules[i].value;
		token->detail = token->kind == TOKEN_PTW ? packet->ptw.size : 0;
		if (token->kind == TOKEN_TMA)
			token->detail = (after_opcode(known, bytes) & 0xfe00ff0000) != 0;
		return true;
	}
	return false;
}

static void add_expected(struct tokens *list, struct token *token)
{
	if (!token->mtcs)
		token->mtc_cycles = 0;
	*make_room(list, 1) = *token;
	list->count++;
	*token = (struct token){ 0 };
}

static void expect_tokens(struct tokens *list, const struct stream *stream)
{
	struct token token = { 0 };
	uint64_t last_cyc = 0;
	int last_mtc = -1;

	for (size_t i = 0; i < stream->known.count; i++) {
		const struct known_packet *known = &stream->known.packets[i];
		const struct ptwho_packet *packet = &known->packet;

		if (packet->kind == PTWHO_PACKET_CYC) {
			token.cycles += packet->cyc;
			last_cyc = packet->cyc;
		} else if (packet->kind == PTWHO_PACKET_MTC && last_mtc >= 0) {
			token.mtcs += (packet->mtc - last_mtc + 256) % 256;
			token.mtc_cycles = token.cycles;
		} else if (token_of(&token, known, stream->out.bytes)) {
			if (token.kind == TOKEN_OVF && token.cycles)
				token.value = last_cyc;
			add_expected(list, &token);
		}

		if (packet->kind == PTWHO_PACKET_MTC)
			last_mtc = packet->mtc;
		else if ((KIND(PSB) | KIND(TSC) | KIND(TMA) | KIND(OVF)) >> packet->kind & 1)
			last_mtc = -1;
	}
	token.kind = TOKEN_TAIL;
	token.offset = stream->out.size;
	add_expected(list, &token);
}

static struct setup pick_setup(struct dice *dice, enum scan_engine engine, uint32_t signature)
{
	static const size_t piece_sizes[] = { SIZE_MAX, SIZE_MAX, 5000, 5000, 400, 20, 1 };
	struct setup setup = { engine, signature, .room = dice_one_in(dice, 2) ? 0 : 1000 };

	setup.most = piece_sizes[dice_below(dice, ARRAY_SIZE(piece_sizes))];
	return setup;
}

static void check_against_encoder(enum scan_engine engine)
{
	for (uint64_t seed = 0; seed < 240; seed++) {
		struct stream stream = { .mix = seed % STREAM_MIXES, .reserved_bits = true };
		struct tokens got = { 0 }, expected = { 0 };
		struct dice dice = { seed };
		struct setup setup = pick_setup(&dice, engine, 0);

		stream_generate(&stream, &dice, 20000);
		expect_tokens(&expected, &stream);
		scan_range(&got, &setup, stream.out.bytes, 0, stream.out.size, &dice);
		assert_same_tokens(&got, &expected);
		free(got.tokens);
		free(expected.tokens);
		stream_discard(&stream);
	}
}

static void scalar_tokens_are_what_was_encoded(void **state)
{
	check_against_encoder(SCAN_SCALAR);
}

static void vector_tokens_are_what_was_encoded(void **state)
{
	if (!lanes_available())
		skip();
	check_against_encoder(SCAN_AVX2);
}

static void assert_engines_agree(const struct encoder *input, struct dice *dice)
{
	struct setup setup = { SCAN_SCALAR, signatures[dice_below(dice, 3)], SIZE_MAX, 0 };
	struct tokens got = { 0 }, expected = { 0 };

	scan_range(&expected, &setup, input->bytes, 0, input->size, dice);
	for (int round = 0; round < 4; round++) {
		setup = pick_setup(dice, round ? SCAN_AVX2 : SCAN_SCALAR, setup.signature);
		got.count = 0;
		scan_range(&got, &setup, input->bytes, 0, input->size, dice);
		assert_same_tokens(&got, &expected);
	}
	free(got.tokens);
	free(expected.tokens);
}

/* Valid, damaged or noise. */
static void make_any_stream(struct stream *stream, struct dice *dice)
{
	stream->mix = dice_below(dice, STREAM_MIXES);
	if (dice_one_in(dice, 5)) {
		stream_noise(stream, dice, 12000);
		return;
	}
	stream_generate(stream, dice, 12000);
	if (!dice_one_in(dice, 5))
		stream_damage(stream, dice);
}

static void engines_agree_on_any_input(void **state)
{
	if (!lanes_available())
		skip();
	for (uint64_t seed = 0; seed < 1000; seed++) {
		struct stream stream = { 0 };
		struct dice dice = { seed };

		make_any_stream(&stream, &dice);
		assert_engines_agree(&stream.out, &dice);
		stream_discard(&stream);
	}
}

/* Amid a skim and amid a batch, and at each place in a vector in turn. */
static void engines_agree_on_every_pair_of_bytes(void **state)
{
	struct tokens got = { 0 }, expected = { 0 };
	struct encoder input = { 0 };

	if (!lanes_available())
		skip();
	for (unsigned int run = 0; run < 2 << 16; run++) {
		struct setup setup = { SCAN_SCALAR, SIGNATURE_SKD007, SIZE_MAX, 0 };
		uint8_t lead[64], rest[160] = { run, run >> 8, 0xf3 };

		memset(lead, 0x06, sizeof(lead));
		memset(rest + 3, 0x0b, 20);
		if (run >> 16)
			lead[2] = lead[4] = 0x0b;
		input.size = got.count = expected.count = 0;
		encode_psb(&input);
		encode_bytes(&input, lead, 8 + run % 37);
		encode_bytes(&input, rest, sizeof(rest));

		scan_range(&expected, &setup, input.bytes, 0, input.size, NULL);
		setup.engine = SCAN_AVX2;
		scan_range(&got, &setup, input.bytes, 0, input.size, NULL);
		assert_same_tokens(&got, &expected);
	}
	free(got.tokens);
	free(expected.tokens);
	encoder_done(&input);
}

static void engines_agree_on_recordings(void **state)
{
	struct dice dice = { 1 };

	for (const char *const *name = stream_recordings; *name; name++) {
		struct stream stream = { 0 };

		if (!lanes_available() || !stream_load(&stream, *name))
			skip();
		assert_engines_agree(&stream.out, &dice);
		stream_discard(&stream);
	}
}

/* Scans from split to split, joins the parts as scan.h says, and returns how many there were. */
static size_t assert_splits_change_nothing(const struct encoder *input, uint32_t signature)
{
	struct setup setup = { SCAN_BEST, signature, SIZE_MAX, 1000 };
	struct tokens got = { 0 }, expected = { 0 };
	struct token tail = { 0 };
	size_t parts = 0;

	scan_range(&expected, &setup, input->bytes, 0, input->size, NULL);
	for (size_t from = 0, to; from < input->size; from = to, parts++) {
		size_t first;

		to = from + scan_find_split(input->bytes + from, input->size - from, signature);
		if (from)
			tail = got.tokens[--got.count];
		first = got.count;
		scan_range(&got, &setup, input->bytes, from, to, NULL);
		got.tokens[first].cycles += tail.cycles;
		got.tokens[first].mtc_cycles += tail.mtc_cycles;
		got.tokens[first].mtcs += tail.mtcs;
	}
	assert_same_tokens(&got, &expected);
	free(got.tokens);
	free(expected.tokens);
	return parts;
}

static void splits_change_no_token(void **state)
{
	size_t parts = 0;

	for (uint64_t seed = 0; seed < 600; seed++) {
		struct stream stream = { 0 };
		struct dice dice = { seed };

		make_any_stream(&stream, &dice);
		parts += assert_splits_change_nothing(&stream.out, signatures[seed % 3]);
		stream_discard(&stream);
	}
	assert_true(parts > 3000);
}

static void the_kvm_recording_has_its_tokens_and_splits_at_each_psb(void **state)
{
	struct setup setup = { SCAN_BEST, 0, SIZE_MAX, 0 };
	size_t counts[TOKEN_TAIL + 1] = { 0 }, in_guest = 0;
	struct stream stream = { 0 };
	struct tokens got = { 0 };

	if (!stream_load(&stream, "skl-host-kvm.pt"))
		skip();
	scan_range(&got, &setup, stream.out.bytes, 0, stream.out.size, NULL);
	for (size_t i = 0; i < got.count; i++) {
		counts[got.tokens[i].kind]++;
		in_guest += got.tokens[i].kind == TOKEN_PIP && got.tokens[i].value & 1;
	}
	assert_int_equal(got.tokens[0].offset, 880);
	assert_int_equal(counts[TOKEN_PSB], 1017);
	assert_int_equal(counts[TOKEN_PIP], 1148);
	assert_int_equal(in_guest, 68);
	assert_int_equal(counts[TOKEN_VMCS], 1025);
	assert_int_equal(counts[TOKEN_TSC], 1077);
	assert_int_equal(counts[TOKEN_ERROR], 0);
	assert_true(assert_splits_change_nothing(&stream.out, 0) > 1000);
	free(got.tokens);
	stream_discard(&stream);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(scalar_tokens_are_what_was_encoded),
		cmocka_unit_test(vector_tokens_are_what_was_encoded),
		cmocka_unit_test(engines_agree_on_any_input),
		cmocka_unit_test(engines_agree_on_every_pair_of_bytes),
		cmocka_unit_test(engines_agree_on_recordings),
		cmocka_unit_test(splits_change_no_token),
		cmocka_unit_test(the_kvm_recording_has_its_tokens_and_splits_at_each_psb),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
