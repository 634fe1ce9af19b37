// SPDX-License-Identifier: MIT
/* Joins a chunk's columns into records. The columns come from a file, so every size is checked. */
#include <emmintrin.h>

#include "capture/columns.h"
#include "packet/frame.h"
#include "record/sink.h"

/* Wraps are stored this many bytes at a time. Most pieces then need no loop. */
#define WRAP_STRIDE 64

struct exit_record {
	struct ptwho_record record;
	struct ptwho_vm_exit exit;
};

struct joiner {
	const uint8_t *next[COLUMNS], *ends[COLUMNS];
	uint8_t *out, *out_end;
	uint64_t time; /* of the record before */

	/* The columns of exits are equally long and share one index. So do those of pieces. */
	size_t exits, exit_count;
	size_t pieces, piece_count;

	const struct exit_record *last_exit;
	const struct ptwho_record *bases[BASES];
	uint8_t next_base;

	uint64_t pips[PIP_SLOTS], last_pips[2];
	uint8_t next_slot;
};

static size_t bytes_left(const struct joiner *joiner, enum column column)
{
	return joiner->ends[column] - joiner->next[column];
}

static inline bool take_bytes(struct joiner *joiner, enum column column, void *to, size_t size)
{
	if (size > bytes_left(joiner, column))
		return false;
	memcpy(to, joiner->next[column], size);
	joiner->next[column] += size;
	return true;
}

static inline bool take_varint(struct joiner *joiner, enum column column, uint64_t *ret)
{
	const uint8_t *next = joiner->next[column];
	uint64_t value = 0;

	for (int shift = 0; shift < 64 && next < joiner->ends[column]; shift += 7) {
		value |= (uint64_t)(*next & 0x7f) << shift;
		if (*next++ < 0x80) {
			joiner->next[column] = next;
			*ret = value;
			return true;
		}
	}
	return false;
}

/* What a signed varint stands for, modulo 2^64. */
static uint64_t unzigzag(uint64_t value)
{
	return value >> 1 ^ -(value & 1);
}

/* Takes the next record's header from the verbatim column. Returns NULL unless the record fits. */
static const struct ptwho_record *take_header(struct joiner *joiner)
{
	struct ptwho_record *record = (void *)joiner->out;

	if (!take_bytes(joiner, COLUMN_VERBATIM, record, sizeof(*record)) ||
	    record_stored_bytes(record->size) > (size_t)(joiner->out_end - joiner->out))
		return NULL;
	return record;
}

/* Notes a verbatim or patched record, which later ones may refer to. */
static void remember(struct joiner *joiner, const struct ptwho_record *record)
{
	if (record_stored_bytes(record->size) <= SMALL_RECORD_BYTES)
		joiner->bases[joiner->next_base++] = record;
	if (record->type == PTWHO_RECORD_VM_EXIT && record->size == sizeof(struct ptwho_vm_exit))
		joiner->last_exit = (const void *)record;
}

static bool join_verbatim(struct joiner *joiner)
{
	const struct ptwho_record *record = take_header(joiner);

	if (!record || !take_bytes(joiner, COLUMN_VERBATIM, joiner->out + sizeof(*record),
				   record_stored_bytes(record->size) - sizeof(*record)))
		return false;
	remember(joiner, record);
	return true;
}

static bool join_patched(struct joiner *joiner)
{
	struct ptwho_record *record = (void *)joiner->out;
	const struct ptwho_record *base;
	uint64_t value;
	uint32_t mask;
	uint8_t back;

	/* The first word is the size, which has to stay that of the base. */
	if (!take_bytes(joiner, COLUMN_BASES, &back, sizeof(back)) ||
	    !take_bytes(joiner, COLUMN_MASKS, &mask, sizeof(mask)) || mask & 1 ||
	    !take_varint(joiner, COLUMN_TIMES, &value))
		return false;
	base = joiner->bases[(uint8_t)(joiner->next_base - 1 - back)];
	if (!base)
		return false;

	memcpy(record, base, record_stored_bytes(base->size));
	record->time = joiner->time + unzigzag(value);
	for (; mask; mask &= mask - 1) {
		uint8_t *at = joiner->out + (size_t)__builtin_ctz(mask) * 4;
		uint32_t word;

		if (!take_varint(joiner, COLUMN_DIFFERENCES, &value))
			return false;
		memcpy(&word, at, sizeof(word));
		word += unzigzag(value);
		memcpy(at, &word, sizeof(word));
	}
	remember(joiner, record);
	return true;
}

static inline uint32_t exit_time(const struct joiner *joiner, enum column column, size_t index)
{
	return joiner->next[column][index] | joiner->next[column + 1][index] << 8 |
	       joiner->next[column + 2][index] << 16;
}

static bool join_next_exit(struct joiner *joiner)
{
	const struct exit_record *last = joiner->last_exit;
	struct exit_record *now = (void *)joiner->out;
	size_t index = joiner->exits++;

	if (!last || index >= joiner->exit_count)
		return false;
	*now = *last;
	now->exit.entered = last->record.time + exit_time(joiner, COLUMN_HOST_TIME, index);
	now->record.time = now->exit.entered + exit_time(joiner, COLUMN_GUEST_TIME, index);
	now->exit.reason = joiner->next[COLUMN_REASONS][index];
	now->exit.sequence = last->exit.sequence + 1;
	joiner->last_exit = now;
	return true;
}

/* Returns the byte after them, or NULL unless they fit before @end. */
static uint8_t *join_literals(struct joiner *joiner, uint8_t *out, const uint8_t *end)
{
	uint64_t size;

	if (!take_varint(joiner, COLUMN_LITERAL_SIZES, &size) || size > (size_t)(end - out) ||
	    !take_bytes(joiner, COLUMN_LITERALS, out, size))
		return NULL;
	return out + size;
}

static inline uint8_t *join_wraps(uint8_t *out, size_t count)
{
	const __m128i wraps = _mm_set1_epi16((short)CYC_WRAP);
	uint8_t *end = out + count * CYC_WRAP_BYTES;

	do {
		_mm_storeu_si128((void *)out, wraps);
		_mm_storeu_si128((void *)(out + 16), wraps);
		_mm_storeu_si128((void *)(out + 32), wraps);
		_mm_storeu_si128((void *)(out + 48), wraps);
		out += WRAP_STRIDE;
	} while (out < end);
	return end;
}

/* Returns the whole packet, or 0 if the source has none. */
static inline uint64_t take_pip(struct joiner *joiner, enum pip_source source)
{
	uint64_t pip = 0;
	uint8_t slot;

	if (source <= PIP_LAST_GUEST)
		return joiner->last_pips[source];
	if (source == PIP_IN_SLOT && take_bytes(joiner, COLUMN_PIP_SLOTS, &slot, sizeof(slot))) {
		pip = joiner->pips[slot];
	} else if (source == PIP_NEW) {
		uint64_t payload = 0;

		if (!take_bytes(joiner, COLUMN_NEW_PIPS, &payload, PIP_PAYLOAD))
			return 0;
		pip = joiner->pips[joiner->next_slot++] = payload << 16 | PIP_OPCODE;
	}
	joiner->last_pips[pip_side(pip)] = pip;
	return pip;
}

/* Not inlined, so that its loop, where most of the time goes, has the registers to itself. */
static __attribute__((noinline)) bool join_trace(struct joiner *joiner)
{
	const uint8_t *shapes = joiner->next[COLUMN_SHAPES], *wraps = joiner->next[COLUMN_WRAPS];
	const uint8_t *firsts = joiner->next[COLUMN_CYC_FIRST];
	const uint8_t *seconds = joiner->next[COLUMN_CYC_SECOND];
	const struct ptwho_record *record = take_header(joiner);
	size_t index = joiner->pieces;
	uint8_t *out, *end;
	uintptr_t pip_at;

	if (!record)
		return false;
	out = joiner->out + sizeof(*record);
	end = out + record->size;
	/* The address of a padded PIP, modulo 8. The payload is aligned to 8 bytes. */
	pip_at = PADDED_PIP_AT - record->offset;

	for (; out < end; index++) {
		unsigned int shape, first, second, cyc_bytes;
		uint64_t pip;

		if (index >= joiner->piece_count)
			return false;
		shape = shapes[index];
		if (shape & SHAPE_LITERALS) {
			out = join_literals(joiner, out, end);
			if (!out)
				return false;
		}
		out = join_wraps(out, wraps[index]);
		if ((shape & SHAPE_PIP_SOURCE) == PIP_NONE)
			continue;
		pip = take_pip(joiner, shape & SHAPE_PIP_SOURCE);
		if (!pip)
			return false;

		first = firsts[index];
		second = seconds[index];
		cyc_bytes = short_cyc_bytes(first);
		if (shape & SHAPE_PADDED) {
			memset(out, 0, 8);
			out += (pip_at - (uintptr_t)out - cyc_bytes) % 8;
		}
		out[0] = first;
		out[1] = second;
		out = mempcpy(out + cyc_bytes, &pip, sizeof(pip));
	}
	memset(end, 0, 8); /* the record's padding */
	joiner->pieces = index;
	return out == end;
}

static inline bool join_record(struct joiner *joiner, enum record_form form)
{
	if (form == FORM_NEXT_EXIT)
		return join_next_exit(joiner);
	if (form == FORM_PATCHED)
		return join_patched(joiner);
	if (form == FORM_TRACE)
		return join_trace(joiner);
	return form == FORM_VERBATIM && join_verbatim(joiner);
}

static bool are_equally_long(const struct joiner *joiner, enum column first, enum column last)
{
	for (enum column column = first + 1; column <= last; column++)
		if (bytes_left(joiner, column) != bytes_left(joiner, first))
			return false;
	return true;
}

static bool find_columns(struct joiner *joiner, const uint8_t *body, size_t size)
{
	uint32_t sizes[COLUMNS];
	size_t at = sizeof(sizes);

	if (size < at)
		return false;
	memcpy(sizes, body, sizeof(sizes));
	for (int i = 0; i < COLUMNS; i++) {
		if (sizes[i] > size - at)
			return false;
		joiner->next[i] = body + at;
		at += sizes[i];
		joiner->ends[i] = body + at;
	}
	joiner->exit_count = sizes[COLUMN_REASONS];
	joiner->piece_count = sizes[COLUMN_SHAPES];
	return at == size && are_equally_long(joiner, COLUMN_REASONS, COLUMN_SHAPES - 1) &&
	       are_equally_long(joiner, COLUMN_SHAPES, COLUMN_CYC_SECOND);
}

bool columns_join(uint8_t *records, size_t size, const uint8_t *body, size_t body_size)
{
	struct joiner joiner = { .out = records, .out_end = records + size };

	if (!find_columns(&joiner, body, body_size))
		return false;
	for (const uint8_t *form = joiner.next[COLUMN_FORMS]; form < joiner.ends[COLUMN_FORMS];
	     form++) {
		const struct ptwho_record *record = (const void *)joiner.out;

		if (!join_record(&joiner, *form))
			return false;
		joiner.time = record->time;
		joiner.out += record_stored_bytes(record->size);
		if (joiner.out > joiner.out_end)
			return false;
	}
	return joiner.out == joiner.out_end;
}
