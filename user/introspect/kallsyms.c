// SPDX-License-Identifier: MIT
/*
 * The tables have no header, and the symbols that would locate them are inside them. In order:
 *
 *	offsets, base	here until 6.3
 *	count
 *	names		each a length, and that many numbers of tokens
 *	markers		where every 256th name begins
 *	(an index by name, in some versions)
 *	tokens		256 strings. A character that names use stands for itself
 *	token index
 *	offsets, base	here since 6.4. Since 7.0 there is no base
 *
 * Each is aligned to 8 bytes or to 4. So we begin at the tokens of the ten digits.
 */
#include "introspect/kallsyms.h"

#include <string.h>

#include "introspect/memory.h"
#include "util/util.h"

#define TOKENS		 256
#define NAMES_PER_MARKER 256
#define MAX_SYMBOLS	 (1u << 20)
#define MIN_MARKERS	 4
#define MAX_BLOCK_BYTES	 (NAMES_PER_MARKER * (KALLSYMS_NAME_BYTES + 2))
#define MAX_INDEX_BYTES	 (3 * MAX_SYMBOLS)

/* How often each search goes on after a false match. */
#define MAX_TRIES 8

static size_t align_up(size_t at, size_t alignment)
{
	return (at + alignment - 1) & ~(alignment - 1);
}

static size_t token_start(const uint8_t *index, size_t token)
{
	return index[2 * token] | index[2 * token + 1] << 8;
}

static bool take_token_index(struct kallsyms *kallsyms, size_t digits, size_t index)
{
	const uint8_t *bytes = kallsyms->bytes;
	size_t table = digits - token_start(bytes + index, '0'), at = table;

	if (table > digits)
		return false;
	for (size_t i = 0; i < TOKENS; i++) {
		size_t length = strnlen((const char *)bytes + at, index - at);

		if (at != table + token_start(bytes + index, i) || length > UINT8_MAX ||
		    at + length == index)
			return false;
		kallsyms->tokens[i] = at;
		kallsyms->token_lengths[i] = length;
		at += length + 1;
	}
	return true;
}

/* Returns where the token index ends, or 0. */
static size_t find_tokens(struct kallsyms *kallsyms, size_t size, size_t digits)
{
	size_t end = digits;

	for (size_t i = '0'; i < TOKENS && end < size; i++)
		end += strnlen((const char *)kallsyms->bytes + end, min_u64(size - end, 256)) + 1;
	for (size_t alignment = 4; alignment <= 8; alignment *= 2) {
		size_t index = align_up(end, alignment);

		if (index + 2 * TOKENS <= size && take_token_index(kallsyms, digits, index))
			return index + 2 * TOKENS;
	}
	return 0;
}

/* Steps over the length of the name at *@at, and returns it. 0 if the name is not whole. */
static size_t take_length(const struct kallsyms *kallsyms, size_t *at)
{
	size_t length;

	if (*at + 2 > kallsyms->names_end)
		return 0;
	length = kallsyms->bytes[(*at)++];
	if (length & 0x80)
		length = (length & 0x7f) | kallsyms->bytes[(*at)++] << 7;
	return length <= kallsyms->names_end - *at ? length : 0;
}

static bool names_fit_markers(const struct kallsyms *kallsyms)
{
	const uint8_t *markers = kallsyms->bytes + kallsyms->names_end;
	size_t at = kallsyms->names;

	for (size_t i = 0; i < kallsyms->count; i++) {
		size_t length;

		if (i % NAMES_PER_MARKER == 0 &&
		    at - kallsyms->names != half_word_at(markers + 4 * (i / NAMES_PER_MARKER)))
			return false;
		length = take_length(kallsyms, &at);
		if (!length)
			return false;
		at += length;
	}
	return kallsyms->names_end - at < 8;
}

/* How many numbers from @at on could be markers. */
static size_t count_markers(const struct kallsyms *kallsyms, size_t at)
{
	const uint8_t *markers = kallsyms->bytes + at;
	size_t most = min_u64((kallsyms->tokens[0] - at) / 4, MAX_SYMBOLS / NAMES_PER_MARKER);
	size_t count = 1;

	if (half_word_at(markers))
		return 0;
	for (; count < most; count++) {
		uint32_t step =
			half_word_at(markers + 4 * count) - half_word_at(markers + 4 * count - 4);

		if (step < 2 * NAMES_PER_MARKER || step > MAX_BLOCK_BYTES)
			break;
	}
	return count;
}

/* Returns where the count of symbols is, or 0. What follows the markers may look like one more. */
static size_t find_names(struct kallsyms *kallsyms, size_t markers, size_t marker_count)
{
	size_t known = half_word_at(kallsyms->bytes + markers + 4 * (marker_count - 2));
	unsigned int tries = 0;

	kallsyms->names_end = markers;
	for (size_t back = align_up(known, 4) + 8;
	     back < markers && back < known + 2 * MAX_BLOCK_BYTES && tries < MAX_TRIES; back += 4) {
		size_t at = markers - back;
		uint32_t count = half_word_at(kallsyms->bytes + at);
		size_t blocks = (count + NAMES_PER_MARKER - 1ull) / NAMES_PER_MARKER;

		if (blocks != marker_count && blocks != marker_count - 1)
			continue;
		tries++;
		kallsyms->count = count;
		kallsyms->names = at + (half_word_at(kallsyms->bytes + at + 4) ? 4 : 8);
		if (names_fit_markers(kallsyms))
			return at;
	}
	return 0;
}

static size_t find_markers_and_names(struct kallsyms *kallsyms)
{
	size_t end = kallsyms->tokens[0] & ~(size_t)3;
	unsigned int tries = 0;

	for (size_t back = 4; back <= end && back < MAX_INDEX_BYTES && tries < MAX_TRIES;
	     back += 4) {
		size_t markers = count_markers(kallsyms, end - back), count_at;

		if (markers < MIN_MARKERS)
			continue;
		tries++;
		count_at = find_names(kallsyms, end - back, markers);
		if (count_at)
			return count_at;
	}
	return 0;
}

static uint64_t address_of(const struct kallsyms *kallsyms, uint32_t index)
{
	size_t at = kallsyms->offsets + 4 * (size_t)index;
	int64_t offset = (int32_t)half_word_at(kallsyms->bytes + at);

	if (kallsyms->encoding == KALLSYMS_FROM_PLACE)
		return kallsyms->address + at + offset;
	if (kallsyms->encoding == KALLSYMS_FROM_BASE)
		return kallsyms->base + (uint32_t)offset;
	return offset >= 0 ? (uint64_t)offset : kallsyms->base - 1 - offset;
}

/* Expanding every name would take most of the time, so only those of a wanted length are. */
static bool next_of_length(const struct kallsyms *kallsyms, struct kallsyms_cursor *cursor,
			   uint64_t wanted_lengths)
{
	size_t at = cursor->at ?: kallsyms->names;

	while (cursor->index < kallsyms->count) {
		size_t count = take_length(kallsyms, &at), length = 0;
		const uint8_t *tokens = kallsyms->bytes + at;

		cursor->index++;
		at += count;
		for (size_t i = 0; i < count; i++)
			length += kallsyms->token_lengths[tokens[i]];
		if (!length || length > KALLSYMS_NAME_BYTES || !(wanted_lengths >> length % 64 & 1))
			continue;
		length = 0;
		for (size_t i = 0; i < count; i++) {
			memcpy(cursor->text + length, kallsyms->bytes + kallsyms->tokens[tokens[i]],
			       kallsyms->token_lengths[tokens[i]]);
			length += kallsyms->token_lengths[tokens[i]];
		}
		cursor->text[length] = '\0';
		cursor->at = at;
		cursor->address = address_of(kallsyms, cursor->index - 1);
		return true;
	}
	return false;
}

static uint64_t length_bit(const char *name)
{
	return 1ull << (strlen(name) + 1) % 64;
}

bool kallsyms_next(const struct kallsyms *kallsyms, struct kallsyms_cursor *cursor)
{
	return next_of_length(kallsyms, cursor, UINT64_MAX);
}

void kallsyms_look_up(const struct kallsyms *kallsyms, const char *const *names, size_t count,
		      uint64_t *ret_addresses)
{
	struct kallsyms_cursor cursor = {};
	uint64_t lengths = 0;

	for (size_t i = 0; i < count; i++) {
		ret_addresses[i] = NO_SYMBOL;
		lengths |= length_bit(names[i]);
	}
	while (next_of_length(kallsyms, &cursor, lengths)) {
		for (size_t i = 0; i < count; i++) {
			if (names[i][0] == cursor.text[1] && ret_addresses[i] == NO_SYMBOL &&
			    !strcmp(names[i], cursor.text + 1))
				ret_addresses[i] = cursor.address;
		}
	}
}

static bool find_offsets(struct kallsyms *kallsyms, size_t size, size_t count_at, size_t index_end,
			 uint64_t lstar)
{
	static const char entry[] = "entry_SYSCALL_64";
	size_t bytes = 4 * (size_t)kallsyms->count;
	const size_t places[] = { index_end, align_up(index_end, 8),
				  count_at - 8 - align_up(bytes, 8) };
	struct kallsyms_cursor cursor = {};

	/* The cursor reads an address, so it needs some place within the bytes. */
	if (bytes > size)
		return false;
	kallsyms->offsets = 0;
	do {
		if (!next_of_length(kallsyms, &cursor, length_bit(entry)))
			return false;
	} while (strcmp(cursor.text + 1, entry) != 0);

	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		size_t base_at = align_up(places[i] + bytes, 8);

		if (places[i] > size - bytes)
			continue;
		kallsyms->offsets = places[i];
		kallsyms->base = base_at + 8 <= size ? word_at(kallsyms->bytes + base_at) : 0;
		for (kallsyms->encoding = 0; kallsyms->encoding <= KALLSYMS_FROM_PLACE;
		     kallsyms->encoding++) {
			if (address_of(kallsyms, cursor.index - 1) == lstar)
				return true;
		}
	}
	return false;
}

bool kallsyms_find(const uint8_t *bytes, size_t size, uint64_t address, uint64_t lstar,
		   struct kallsyms *ret)
{
	static const char digits[] = { '0', 0, '1', 0, '2', 0, '3', 0, '4', 0,
				       '5', 0, '6', 0, '7', 0, '8', 0, '9', 0 };
	const uint8_t *found;
	size_t from = 0;

	*ret = (struct kallsyms){ bytes, address };
	/* Tables of digits in UTF-16 look the same, and are cheap to rule out. */
	for (unsigned int matches = 0, tries = 0; matches < 1024 && tries < 2; matches++) {
		size_t index_end, count_at;

		found = memmem(bytes + from, size - from, digits, sizeof(digits));
		if (!found)
			break;
		from = found - bytes + 1;
		index_end = find_tokens(ret, size, found - bytes);
		if (!index_end)
			continue;
		tries++;
		count_at = find_markers_and_names(ret);
		if (count_at && find_offsets(ret, size, count_at, index_end, lstar))
			return true;
	}
	return false;
}
