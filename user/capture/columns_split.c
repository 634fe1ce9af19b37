// SPDX-License-Identifier: MIT
/* Splits a chunk's records into columns. columns_join.c is the inverse. */
#include <emmintrin.h>

#include "capture/columns.h"
#include "packet/frame.h"
#include "packet/payload.h"
#include "record/rtit.h"
#include "record/sink.h"
#include "util/array.h"
#include "util/util.h"

#define HASH_BITS 11

/* Seven PADs and a CYC of two bytes. */
#define MAX_BYTES_BEFORE_PIP 9

/* A piece without a PIP has at least this many wraps, unless it is its record's last. */
#define MIN_WRAPS 2

/* The bits of a mask that stand for the record's time, which has a column of its own. */
#define TIME_WORDS (3u << offsetof(struct ptwho_record, time) / 4)

struct splitter {
	uint8_t *next[COLUMNS];
	uint64_t time; /* of the record before */
	bool traces_branches;
	const struct ptwho_record *last_exit;

	/* The hash tables hold only hints, which are checked against .bases and .pips. */
	const struct ptwho_record *bases[BASES];
	uint8_t next_base;
	uint8_t base_by_subject[1 << HASH_BITS], base_by_type[1 << HASH_BITS];

	uint64_t pips[PIP_SLOTS], last_pips[2];
	uint8_t next_slot;
	uint8_t slot_by_pip[1 << HASH_BITS];
};

static unsigned int hash(uint64_t key)
{
	return key * 0x9e3779b97f4a7c15 >> (64 - HASH_BITS);
}

static void put_byte(struct splitter *splitter, enum column column, uint8_t byte)
{
	*splitter->next[column]++ = byte;
}

static void put_bytes(struct splitter *splitter, enum column column, const void *bytes, size_t size)
{
	splitter->next[column] = mempcpy(splitter->next[column], bytes, size);
}

static void put_varint(struct splitter *splitter, enum column column, uint64_t value)
{
	for (; value > 0x7f; value >>= 7)
		put_byte(splitter, column, value | 0x80);
	put_byte(splitter, column, value);
}

static void put_signed(struct splitter *splitter, enum column column, int64_t value)
{
	put_varint(splitter, column, (uint64_t)value << 1 ^ (uint64_t)(value >> 63));
}

static inline __m128i load_vector(const void *bytes)
{
	return _mm_loadu_si128(bytes);
}

/* At most as many as a byte can count. */
static unsigned int count_wraps(const uint8_t *bytes, size_t size)
{
	size_t at = 0;

	for (; at + 32 <= size && at < UINT8_MAX * CYC_WRAP_BYTES; at += 32) {
		__m128i wraps = _mm_set1_epi16((short)CYC_WRAP);
		__m128i low = _mm_cmpeq_epi16(load_vector(bytes + at), wraps);
		__m128i high = _mm_cmpeq_epi16(load_vector(bytes + at + 16), wraps);
		uint32_t others = _mm_movemask_epi8(_mm_packs_epi16(low, high)) ^ 0xffff;

		if (others)
			return at / CYC_WRAP_BYTES + __builtin_ctz(others);
	}
	while (at + CYC_WRAP_BYTES <= size && at < UINT8_MAX * CYC_WRAP_BYTES &&
	       load_le16(bytes + at) == CYC_WRAP)
		at += CYC_WRAP_BYTES;
	return min_u64(at / CYC_WRAP_BYTES, UINT8_MAX);
}

/* A bit for each of the first 16 bytes at which these two, as a little-endian number, begin. */
static inline uint32_t find_pair(const uint8_t *bytes, uint16_t pair)
{
	__m128i first = _mm_cmpeq_epi8(load_vector(bytes), _mm_set1_epi8((char)pair));
	__m128i second = _mm_cmpeq_epi8(load_vector(bytes + 1), _mm_set1_epi8((char)(pair >> 8)));

	return _mm_movemask_epi8(_mm_and_si128(first, second));
}

/* The index from @at on at which a PIP or a wrap may begin, or else one in the last 16 bytes. */
static size_t find_pip_or_wrap(const uint8_t *bytes, size_t size, size_t at)
{
	for (; at + 17 <= size; at += 16) {
		uint32_t found =
			find_pair(bytes + at, PIP_OPCODE) | find_pair(bytes + at, CYC_WRAP);

		if (found)
			return at + __builtin_ctz(found);
	}
	return at;
}

static enum pip_source put_pip(struct splitter *splitter, uint64_t pip)
{
	unsigned int side = pip_side(pip);
	uint8_t *slot;

	if (splitter->last_pips[side] == pip)
		return side;
	splitter->last_pips[side] = pip;

	slot = &splitter->slot_by_pip[hash(pip)];
	if (splitter->pips[*slot] == pip) {
		put_byte(splitter, COLUMN_PIP_SLOTS, *slot);
		return PIP_IN_SLOT;
	}
	*slot = splitter->next_slot++;
	splitter->pips[*slot] = pip;
	put_bytes(splitter, COLUMN_NEW_PIPS, (const uint8_t *)&pip + 2, PIP_PAYLOAD);
	return PIP_NEW;
}

struct piece {
	unsigned int shape;
	unsigned int wraps;
	uint16_t cyc;
};

/*
 * If the bytes begin with optional PADs, an optional CYC and a PIP, adds those to @piece and
 * returns their size. Otherwise returns 0. @offset is their place in the CPU's stream.
 */
static size_t take_pip(struct splitter *splitter, struct piece *piece, const uint8_t *bytes,
		       size_t size, uint64_t offset)
{
	unsigned int pads, cyc_bytes;
	uint64_t word, pip;
	bool padded;

	if (size < sizeof(pip) || !(word = load_le64(bytes)))
		return 0;
	pads = __builtin_ctzll(word) / 8;
	cyc_bytes = (bytes[pads] & 3) == 3 ? short_cyc_bytes(bytes[pads]) : 0;
	if (pads + cyc_bytes + sizeof(pip) > size)
		return 0;
	pip = load_le64(bytes + pads + cyc_bytes);
	padded = (offset + pads + cyc_bytes) % 8 == PADDED_PIP_AT;
	if ((uint16_t)pip != PIP_OPCODE || (pads && !padded))
		return 0;

	piece->cyc = load_le16(bytes + pads) & ((1u << 8 * cyc_bytes) - 1);
	piece->shape = put_pip(splitter, pip) | (padded ? SHAPE_PADDED : 0);
	return pads + cyc_bytes + sizeof(pip);
}

static inline void put_piece(struct splitter *splitter, struct piece piece, const uint8_t *literals,
			     size_t literal_bytes)
{
	if (literal_bytes) {
		piece.shape |= SHAPE_LITERALS;
		put_varint(splitter, COLUMN_LITERAL_SIZES, literal_bytes);
		put_bytes(splitter, COLUMN_LITERALS, literals, literal_bytes);
	}
	put_byte(splitter, COLUMN_SHAPES, piece.shape);
	put_byte(splitter, COLUMN_WRAPS, piece.wraps);
	put_byte(splitter, COLUMN_CYC_FIRST, piece.cyc);
	put_byte(splitter, COLUMN_CYC_SECOND, piece.cyc >> 8);
}

/* This matches bytes and frames no packets: what only looks like a PIP comes back just as well. */
static void put_trace(struct splitter *splitter, const struct ptwho_record *record)
{
	const uint8_t *bytes = (const uint8_t *)(record + 1);
	size_t size = record->size, done = 0, at = 0, candidate = 0;

	put_bytes(splitter, COLUMN_VERBATIM, record, sizeof(*record));
	while (at < size) {
		struct piece piece = { PIP_NONE, count_wraps(bytes + at, size - at) };
		size_t end = at + (size_t)piece.wraps * CYC_WRAP_BYTES;
		size_t taken =
			take_pip(splitter, &piece, bytes + end, size - end, record->offset + end);

		if (taken || piece.wraps >= MIN_WRAPS) {
			put_piece(splitter, piece, bytes + done, at - done);
			at = done = end + taken;
			continue;
		}
		if (candidate < ++at)
			candidate = find_pip_or_wrap(bytes, size, at);
		if (candidate > at + MAX_BYTES_BEFORE_PIP)
			at = candidate - MAX_BYTES_BEFORE_PIP;
	}
	if (done < size)
		put_piece(splitter, (struct piece){ PIP_NONE }, bytes + done, size - done);
}

static bool put_next_exit(struct splitter *splitter, const struct ptwho_record *record)
{
	const struct ptwho_record *last = splitter->last_exit;
	const struct ptwho_vm_exit *exit = (const void *)(record + 1), *before;
	uint64_t host_time, guest_time;

	splitter->last_exit = record;
	if (!last || memcmp(last, record, offsetof(struct ptwho_record, time)) != 0 ||
	    last->pid != record->pid || last->tid != record->tid)
		return false;
	before = (const void *)(last + 1);
	host_time = exit->entered - last->time;
	guest_time = record->time - exit->entered;
	if (exit->vm_id != before->vm_id || exit->vcpu != before->vcpu ||
	    exit->sequence != before->sequence + 1 || exit->dropped != before->dropped ||
	    exit->flags != before->flags || exit->reserved != before->reserved ||
	    exit->reason > UINT8_MAX || (host_time | guest_time) >> 8 * EXIT_TIME_BYTES)
		return false;

	put_byte(splitter, COLUMN_REASONS, exit->reason);
	for (int i = 0; i < EXIT_TIME_BYTES; i++) {
		put_byte(splitter, COLUMN_HOST_TIME + i, host_time >> 8 * i);
		put_byte(splitter, COLUMN_GUEST_TIME + i, guest_time >> 8 * i);
	}
	return true;
}

/* Whom a record is about. Most payloads begin with a pid and a tid; an exit's header has them. */
static uint64_t subject_of(const struct ptwho_record *record)
{
	if (record->type == PTWHO_RECORD_VM_EXIT)
		return record->offset;
	return record->size ? load_le64((const uint8_t *)(record + 1)) : 0;
}

static bool is_alike(const struct ptwho_record *base, const struct ptwho_record *record)
{
	return base && base->type == record->type && base->size == record->size;
}

static void put_patch(struct splitter *splitter, const struct ptwho_record *record, uint8_t index)
{
	const uint8_t *now = (const uint8_t *)record;
	const uint8_t *base = (const uint8_t *)splitter->bases[index];
	size_t size = record_stored_bytes(record->size);
	uint32_t mask = 0;

	for (size_t at = 0; at < size; at += 8) {
		uint64_t changed = load_le64(now + at) ^ load_le64(base + at);
		uint32_t halves = ((uint32_t)changed ? 1 : 0) | (changed >> 32 ? 2 : 0);

		mask |= halves << at / 4;
	}
	mask &= ~TIME_WORDS;

	put_byte(splitter, COLUMN_BASES, splitter->next_base - 1 - index);
	put_signed(splitter, COLUMN_TIMES, (int64_t)(record->time - splitter->time));
	put_bytes(splitter, COLUMN_MASKS, &mask, sizeof(mask));
	for (; mask; mask &= mask - 1) {
		size_t at = (size_t)__builtin_ctz(mask) * 4;

		put_signed(splitter, COLUMN_DIFFERENCES,
			   (int32_t)(load_le32(now + at) - load_le32(base + at)));
	}
}

/* The base is the last record of this type about the same subject, or else the last of the type. */
static bool put_patched(struct splitter *splitter, const struct ptwho_record *record)
{
	uint64_t subject = subject_of(record);
	uint8_t *by_subject = &splitter->base_by_subject[hash(subject * 31 + record->type)];
	uint8_t *by_type = &splitter->base_by_type[hash(record->type)];
	const struct ptwho_record *same = splitter->bases[*by_subject];
	uint8_t index =
		is_alike(same, record) && subject_of(same) == subject ? *by_subject : *by_type;
	bool has_base = is_alike(splitter->bases[index], record);

	if (has_base)
		put_patch(splitter, record, index);
	*by_subject = *by_type = splitter->next_base;
	splitter->bases[splitter->next_base++] = record;
	return has_base;
}

static enum record_form put_record(struct splitter *splitter, const struct ptwho_record *record)
{
	size_t size = record_stored_bytes(record->size);

	if (record->type == PTWHO_RECORD_VM_EXIT && record->size == sizeof(struct ptwho_vm_exit) &&
	    put_next_exit(splitter, record))
		return FORM_NEXT_EXIT;

	/* A branch trace has few PIPs and wraps, and taking them out would cut zstd's matches. */
	if (record->type == PTWHO_RECORD_CPU && record->size >= sizeof(uint64_t))
		splitter->traces_branches =
			((const struct ptwho_cpu *)(record + 1))->rtit_ctl & RTIT_BRANCH_EN;
	if (record->type == PTWHO_RECORD_TRACE && !splitter->traces_branches) {
		put_trace(splitter, record);
		return FORM_TRACE;
	}

	if (size <= SMALL_RECORD_BYTES && put_patched(splitter, record))
		return FORM_PATCHED;
	put_bytes(splitter, COLUMN_VERBATIM, record, size);
	return FORM_VERBATIM;
}

/* The most that a column can take for @size bytes of records. */
static size_t column_room(enum column column, size_t size)
{
	switch (column) {
	case COLUMN_VERBATIM:
	case COLUMN_NEW_PIPS:
	case COLUMN_LITERALS:
	case COLUMN_TIMES:
		return size;
	case COLUMN_DIFFERENCES:
		return size + size / 4; /* a varint of five bytes for each word */
	default:
		return size / 4; /* a piece stands for four bytes or more, or else for a header */
	}
}

int columns_split(struct columns *columns, const uint8_t *records, size_t size)
{
	struct splitter splitter = {};
	size_t room = 1;

	for (int i = 0; i < COLUMNS; i++)
		room += column_room(i, size);
	if (array_reserve(&columns->buffer, &columns->capacity, room))
		return -ENOMEM;
	room = 0;
	for (int i = 0; i < COLUMNS; i++) {
		splitter.next[i] = columns->starts[i] = columns->buffer + room;
		room += column_room(i, size);
	}

	for (size_t at = 0; at < size;) {
		const struct ptwho_record *record = (const void *)(records + at);

		put_byte(&splitter, COLUMN_FORMS, put_record(&splitter, record));
		splitter.time = record->time;
		at += record_stored_bytes(record->size);
	}
	for (int i = 0; i < COLUMNS; i++)
		columns->sizes[i] = splitter.next[i] - columns->starts[i];
	return 0;
}
