// SPDX-License-Identifier: MIT
/*
 * A packet starts where the one before it ends, and that dependency is what makes decoders slow.
 * Here table look-ups give, for every byte at once, the length of a packet that would start there.
 * That is a pointer from each byte of a 16-byte lane to the next packet.
 *
 * One shuffle follows all the pointers at once, and so doubles their reach ("pointer jumping").
 * After four rounds every pointer leaves the lane. The serial work that remains is one shuffle for
 * each lane.
 */
#include "packet/lanes.h"

#include "packet/frame.h"

#if HAVE_LANES

#include <immintrin.h>

#define LANE_BYTES   16
#define VECTOR_BYTES 32

/*
 * A pointer to byte i of the lane is INSIDE + i. One that leaves the lane thus has its top bit set,
 * which makes a shuffle by it give zero.
 */
#define INSIDE	0x70
#define TRAPPED 0xc0

/* Classes of opcode that are always stops. The other classes are the STOP_AT_ bits. */
#define CLASS_BAD_IP   (1u << 5)
#define CLASS_X5_X9    (1u << 6) /* low nibble 5 or 9, high not 5: TSC, MODE, TRIG or invalid */
#define CLASS_55       (1u << 7)
#define CLASSES_ALWAYS (CLASS_BAD_IP | CLASS_X5_X9 | CLASS_55)

typedef uint8_t byte_vector __attribute__((vector_size(VECTOR_BYTES)));

#define TABLE(...)	    ((__m256i)(byte_vector){ __VA_ARGS__, __VA_ARGS__ })
#define ALL(byte)	    _mm256_set1_epi8((char)(byte))
#define LOOK_UP(index, ...) _mm256_shuffle_epi8(TABLE(__VA_ARGS__), index)
#define LANE_INDEX	    TABLE(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)

bool lanes_available(void)
{
	return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
	       __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("popcnt");
}

static ALWAYS_INLINE LANES_CODE __m256i load(const uint8_t *bytes)
{
	return _mm256_loadu_si256((const __m256i *)bytes);
}

static ALWAYS_INLINE LANES_CODE __m256i equal(__m256i bytes, uint8_t value)
{
	return _mm256_cmpeq_epi8(bytes, ALL(value));
}

static ALWAYS_INLINE LANES_CODE __m256i high_nibbles(__m256i bytes)
{
	return _mm256_srli_epi16(bytes, 4) & ALL(0x0f);
}

/*
 * Makes each pointer skip twice as many packets. A pointer that has left the lane shuffles to zero,
 * and the maximum keeps it unchanged.
 */
static ALWAYS_INLINE LANES_CODE __m256i doubled(__m256i next)
{
	return _mm256_max_epu8(next, _mm256_shuffle_epi8(next, next));
}

/*
 * One step of a binary search: each byte (@own) advances its pointer @at by @jumps, unless that
 * would lead past the byte itself.
 */
static ALWAYS_INLINE LANES_CODE __m256i approach(__m256i at, __m256i jumps, __m256i own)
{
	__m256i to = _mm256_shuffle_epi8(jumps, at);

	return _mm256_blendv_epi8(to, at, _mm256_sub_epi8(own, to));
}

static ALWAYS_INLINE LANES_CODE size_t pointer_index(__m128i pointer)
{
	return _mm_cvtsi128_si32(pointer) & 0x0f;
}

LANES_CODE size_t lanes_skim(const uint8_t *bytes, size_t size)
{
	enum {
		T = TRAPPED - INSIDE - 1 /* the step that traps */
	};
	const __m256i after = _mm256_add_epi8(LANE_INDEX, ALL(INSIDE + 1));
	__m128i entry = _mm_set1_epi8(INSIDE);
	size_t at;

	for (at = 0; at + LANES_MARGIN <= size; at += VECTOR_BYTES) {
		__m256i opcode = load(bytes + at);
		__m256i low = opcode & ALL(0x0f);
		__m256i ip = LOOK_UP(high_nibbles(opcode), 0, 0, 2, 2, 4, 4, 6, 6, 6, 6, T, T, 8, 8,
				     T, T);
		/*
		 * The bytes after the opcode: none if it is even, and the IP if its low nibble is 1
		 * or D. Any other opcode gets the step T, a "trap" that ends the skim.
		 */
		__m256i most = LOOK_UP(low, 0, T, 0, T, 0, T, 0, T, 0, T, 0, T, 0, T, 0, T);
		__m256i least = LOOK_UP(low, 0, 0, 0, T, 0, T, 0, T, 0, T, 0, T, 0, 0, 0, T);
		__m256i step = _mm256_min_epu8(ip, most);
		__m256i exits;
		__m128i middle, out;

		step = _mm256_max_epu8(step, least | (equal(opcode, OPCODE_EXTENDED) & ALL(T)));
		/* A trap points to TRAPPED plus its own index, and so will every pointer to it. */
		exits = doubled(doubled(doubled(doubled(_mm256_add_epi8(after, step)))));
		exits = _mm256_sub_epi8(exits, ALL(LANE_BYTES));

		middle = _mm_shuffle_epi8(_mm256_castsi256_si128(exits), entry);
		out = _mm_shuffle_epi8(_mm256_extracti128_si256(exits, 1), middle);
		if (_mm_movemask_epi8(middle | out)) {
			if (_mm_movemask_epi8(middle))
				return at + pointer_index(middle);
			return at + LANE_BYTES + pointer_index(out);
		}
		entry = out;
		__builtin_prefetch(bytes + at + LANES_PREFETCH_BYTES);
	}
	return at + pointer_index(entry);
}

/* Returns the class bits of each opcode. It is in a class if both of its nibbles are. */
static ALWAYS_INLINE LANES_CODE __m256i classify(__m256i high, __m256i low)
{
	enum {
		ANY = STOP_AT_CYC | STOP_AT_IP,
		H0 = ANY | CLASS_X5_X9 | STOP_AT_PAD,
		H5 = ANY | STOP_AT_MTC | CLASS_55,
		HX = ANY | CLASS_X5_X9,
		HB = HX | CLASS_BAD_IP,
		L0 = STOP_AT_PAD,
		L5 = CLASS_X5_X9 | CLASS_55,
		L9 = CLASS_X5_X9 | STOP_AT_MTC,
		IP = STOP_AT_IP | CLASS_BAD_IP,
		CYC = STOP_AT_CYC,
	};

	return LOOK_UP(high, H0, HX, HX, HX, HX, H5, HX, HX, HX, HX, HB, HB, HX, HX, HB, HB) &
	       LOOK_UP(low, L0, IP, 0, CYC, 0, L5, 0, CYC, 0, L9, 0, CYC, 0, IP, 0, CYC);
}

/*
 * Guesses, for each byte, the size of a packet that starts there. *@ret_unsure flags the extended
 * opcodes and the CYCs of three bytes or more, for which the guess must be checked.
 */
static ALWAYS_INLINE LANES_CODE __m256i guess_sizes(const uint8_t *bytes, __m256i high, __m256i low,
						    __m256i *ret_unsure)
{
	__m256i second = load(bytes + 1);
	__m256i extended = equal(load(bytes), OPCODE_EXTENDED);
	/* In the result, bits 3:1 are an IP's size, and bit 0 says that a CYC has a second byte. */
	__m256i more = LOOK_UP(high, 1, 1, 3, 3, 5, 5, 7, 7, 7, 7, 1, 1, 9, 9, 1, 1) &
		       LOOK_UP(low, 0, 14, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 14, 0, 1);
	__m256i third_of_cyc = more & second & ALL(1);
	/* TSC, MTC, MODE and TRIG. */
	__m256i x9 = LOOK_UP(high, 0, 7, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 2, 0, 0) & equal(low, 9);
	/* The common extended opcodes (CBR, PTW, PSBEND, PIP...) differ in their high nibble. */
	__m256i rest =
		LOOK_UP(high_nibbles(second), 3, 5, 1, 9, 7, 10, 1, 6, 15, 5, 7, 9, 6, 1, 1, 1);

	*ret_unsure = extended | third_of_cyc;
	return _mm256_add_epi8(more | x9 | (rest & extended),
			       _mm256_add_epi8(third_of_cyc, ALL(1)));
}

/*
 * Turns the bitmap of stops into a list of offsets. It writes four at a time, however many there
 * are, to avoid a branch that is hard to predict.
 */
static ALWAYS_INLINE LANES_CODE void list_stops(struct batch *batch, const uint32_t *bits,
						size_t size)
{
	uint16_t *next = batch->stops;

	for (size_t at = 0; at < size; at += 2 * VECTOR_BYTES, bits += 2) {
		uint64_t word = bits[0] | (uint64_t)bits[1] << 32;
		uint16_t *end = next + __builtin_popcountll(word);

		do {
#pragma GCC unroll 4
			for (int i = 0; i < 4; i++) {
				*next++ = at + _tzcnt_u64(word);
				word &= word - 1;
			}
		} while (word);
		next = end;
	}
	batch->stop_count = next - batch->stops;
}

LANES_CODE void batch_frame(struct batch *batch, const uint8_t *bytes, size_t size, size_t reach,
			    unsigned int stop_at, uint8_t errata)
{
	const __m256i own = _mm256_add_epi8(LANE_INDEX, ALL(INSIDE));
	const __m256i stop_classes = ALL(stop_at | CLASSES_ALWAYS);
	uint32_t stop_bits[BATCH_MAX_BYTES / VECTOR_BYTES] = { 0 };
	__m256i seen = _mm256_setzero_si256();
	__m128i entry = _mm_set1_epi8(INSIDE);

	size -= LANES_MARGIN;
	size = size < reach ? size : reach;
	size = size < BATCH_MAX_BYTES ? size - size % BATCH_MIN_BYTES : BATCH_MAX_BYTES;

	for (size_t at = 0; at < size; at += VECTOR_BYTES) {
		__m256i opcode = load(bytes + at);
		__m256i high = high_nibbles(opcode), low = opcode & ALL(0x0f);
		__m256i classes = classify(high, low);
		__m256i unsure, sizes = guess_sizes(bytes + at, high, low, &unsure);
		__m256i by_1 = _mm256_add_epi8(own, sizes);
		__m256i by_2 = doubled(by_1), by_4 = doubled(by_2), by_8 = doubled(by_4);
		__m256i exits = _mm256_sub_epi8(doubled(by_8), ALL(LANE_BYTES));
		__m128i middle = _mm_shuffle_epi8(_mm256_castsi256_si128(exits), entry);
		__m256i nearest = _mm256_set_m128i(middle, entry);
		__m256i starts, plain, passed;

		entry = _mm_shuffle_epi8(_mm256_extracti128_si256(exits, 1), middle);

		/* A binary search along the chain tells each byte if a packet starts there. */
		nearest = approach(approach(nearest, by_8, own), by_4, own);
		nearest = approach(approach(nearest, by_2, own), by_1, own);
		starts = _mm256_cmpeq_epi8(nearest, own);

		if (errata & ERRATUM_SKD007)
			unsure |= equal(load(bytes + at + 1), OPCODE_EXTENDED) &
				  equal(load(bytes + at + 2), EXTENDED_OVF);
		plain = equal((classes & stop_classes) | unsure, 0);
		passed = starts & plain;
		seen |= classes & passed;

		stop_bits[at / VECTOR_BYTES] = _mm256_movemask_epi8(starts ^ passed);
		_mm256_store_si256((__m256i *)(batch->sizes + at), sizes);
		_mm256_store_si256((__m256i *)(batch->passed + at),
				   _mm256_blendv_epi8(ALL(OPCODE_EXTENDED), opcode, passed));
		__builtin_prefetch(bytes + at + LANES_PREFETCH_BYTES);
	}
	/*
	 * Fill the margin too: the last packet may end past the last vector, and callers read
	 * .passed up to its end.
	 */
	for (size_t at = size; at < size + LANES_MARGIN; at += VECTOR_BYTES)
		_mm256_store_si256((__m256i *)(batch->passed + at), ALL(OPCODE_EXTENDED));

	batch->bytes = bytes;
	batch->end = size + pointer_index(entry);
	batch->has_cyc = !_mm256_testz_si256(seen, ALL(STOP_AT_CYC));
	list_stops(batch, stop_bits, size);
}

/* Loads the vector of .passed at @at, with the bytes from @to on set to OPCODE_EXTENDED. */
static ALWAYS_INLINE LANES_CODE __m256i passed_before(const struct batch *batch, size_t at,
						      size_t to)
{
	const __m256i index = _mm256_add_epi8(
		LANE_INDEX, _mm256_set_m128i(_mm_set1_epi8(LANE_BYTES), _mm_setzero_si128()));
	__m256i opcodes = load(batch->passed + at);

	if (to - at >= VECTOR_BYTES)
		return opcodes;
	return _mm256_blendv_epi8(ALL(OPCODE_EXTENDED), opcodes,
				  _mm256_cmpgt_epi8(ALL(to - at), index));
}

static ALWAYS_INLINE LANES_CODE __m256i sum_by_eights(__m256i bytes)
{
	return _mm256_sad_epu8(bytes, _mm256_setzero_si256());
}

static ALWAYS_INLINE LANES_CODE uint64_t total(__m256i sums)
{
	return sums[0] + sums[1] + sums[2] + sums[3];
}

LANES_CODE uint64_t batch_cycles(const struct batch *batch, size_t from, size_t to)
{
	__m256i firsts = _mm256_setzero_si256(), seconds = firsts;

	for (size_t at = from; at < to; at += VECTOR_BYTES) {
		__m256i opcodes = passed_before(batch, at, to);
		__m256i cyc = equal(opcodes & ALL(3), 3), two_bytes = equal(opcodes & ALL(7), 7);

		firsts += sum_by_eights(opcodes & ALL(0xf8) & cyc);
		seconds += sum_by_eights(load(batch->bytes + at + 1) & two_bytes);
	}
	/* A CYC's first byte has count bits 4:0 in bits 7:3, and its second has 11:5 in 7:1. */
	return (total(firsts) >> 3) + (total(seconds) << 4);
}

/*
 * Adds 1 to each byte of @tallies whose opcode is @value under @mask. A match is -1, hence the
 * subtraction.
 */
static ALWAYS_INLINE LANES_CODE void tally(__m256i *tallies, __m256i opcodes, uint8_t mask,
					   uint8_t value)
{
	*tallies = _mm256_sub_epi8(*tallies, equal(opcodes & ALL(mask), value));
}

LANES_CODE void batch_count(const struct batch *batch, size_t to, uint64_t *counts)
{
	__m256i pad = _mm256_setzero_si256(), even = pad, none = pad, cyc = pad, mtc = pad;
	__m256i tip = pad, pge = pad, pgd = pad, fup = pad;

	_Static_assert(sizeof(batch->passed) / VECTOR_BYTES <= UINT8_MAX, "a tally is one byte");

	for (size_t at = 0; at < to; at += VECTOR_BYTES) {
		__m256i opcodes = passed_before(batch, at, to);

		tally(&pad, opcodes, 0xff, 0x00);
		tally(&none, opcodes, 0xff, OPCODE_EXTENDED);
		tally(&mtc, opcodes, 0xff, OPCODE_MTC);
		tally(&even, opcodes, 0x01, 0x00);
		tally(&cyc, opcodes, 0x03, 0x03);
		tally(&tip, opcodes, 0x1f, 0x0d);
		tally(&pge, opcodes, 0x1f, 0x11);
		tally(&pgd, opcodes, 0x1f, 0x01);
		tally(&fup, opcodes, 0x1f, 0x1d);
	}
	even = _mm256_sub_epi8(even, _mm256_add_epi8(pad, none));

	counts[PTWHO_PACKET_PAD] += total(sum_by_eights(pad));
	counts[PTWHO_PACKET_TNT8] += total(sum_by_eights(even));
	counts[PTWHO_PACKET_CYC] += total(sum_by_eights(cyc));
	counts[PTWHO_PACKET_MTC] += total(sum_by_eights(mtc));
	counts[PTWHO_PACKET_TIP] += total(sum_by_eights(tip));
	counts[PTWHO_PACKET_TIP_PGE] += total(sum_by_eights(pge));
	counts[PTWHO_PACKET_TIP_PGD] += total(sum_by_eights(pgd));
	counts[PTWHO_PACKET_FUP] += total(sum_by_eights(fup));
}

#else

bool lanes_available(void)
{
	return false;
}

#endif /* HAVE_LANES */
