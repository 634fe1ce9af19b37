// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>

#include "util/text.h"
#include "util/util.h"

/* The length of the character at @at, or 0 if it is not UTF-8 (RFC 3629). Needs no locale. */
static size_t decode_utf8(const unsigned char *at, size_t left, uint32_t *ret)
{
	static const uint32_t least[] = { 0, 0, 0x80, 0x800, 0x10000 };
	size_t length = *at >= 0xf0 ? 4 : *at >= 0xe0 ? 3 : 2;
	uint32_t code = *at & (0xff >> length);

	*ret = *at;
	if (*at < 0x80)
		return 1;
	if (*at < 0xc0 || *at > 0xf4 || length > left)
		return 0;
	for (size_t i = 1; i < length; i++) {
		if ((at[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (at[i] & 0x3f);
	}
	*ret = code;
	return code < least[length] || code > 0x10ffff || code >> 11 == 0xd800 >> 11 ? 0 : length;
}

/* C0, DEL and C1, line separators, and the characters that reverse the text after them. */
static bool steers_terminal(uint32_t code)
{
	return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
	       (code >= 0x2066 && code <= 0x2069);
}

char *text_clean(char *to, size_t size, const char *name, size_t length, bool printable)
{
	const unsigned char *at = (const unsigned char *)name;
	const unsigned char *end = at + strnlen(name, length);
	size_t used = 0;

	while (at < end) {
		uint32_t code;
		size_t bytes = decode_utf8(at, end - at, &code);
		bool escape = !bytes || (printable && steers_terminal(code));

		if (used + (escape ? 4 : bytes) >= size)
			break;
		if (escape) {
			used += snprintf(to + used, size - used, "\\x%02x", *at++);
		} else {
			memcpy(to + used, at, bytes);
			used += bytes;
			at += bytes;
		}
	}
	to[used] = '\0';
	return to;
}

size_t text_width(const char *text)
{
	size_t width = 0;

	for (size_t left = strlen(text), bytes; left; text += bytes, left -= bytes) {
		uint32_t code;
		int columns;

		bytes = max_u64(decode_utf8((const unsigned char *)text, left, &code), 1);
		columns = code < 0x80 ? 1 : wcwidth((wchar_t)code);
		width += columns < 0 ? 1 : columns;
	}
	return width;
}

void text_copy(char *to, size_t size, const char *field, size_t field_size)
{
	size_t length = strnlen(field, min_u64(field_size, size - 1));

	memcpy(to, field, length);
	memset(to + length, 0, size - length);
}

struct short_text format_duration(uint64_t ns)
{
	struct short_text out;

	if (ns < NSEC_PER_USEC)
		snprintf(out.text, sizeof(out.text), "%" PRIu64 " ns", ns);
	else if (ns < NSEC_PER_MSEC)
		snprintf(out.text, sizeof(out.text), "%.2f us", (double)ns / NSEC_PER_USEC);
	else if (ns < NSEC_PER_SEC)
		snprintf(out.text, sizeof(out.text), "%.2f ms", (double)ns / NSEC_PER_MSEC);
	else
		snprintf(out.text, sizeof(out.text), "%.3f s", (double)ns / NSEC_PER_SEC);
	return out;
}

struct short_text format_period(uint64_t ns)
{
	double minutes = (double)ns / (60 * NSEC_PER_SEC);
	struct short_text out;

	if (minutes < 5)
		return format_duration(ns);
	if (minutes < 60)
		snprintf(out.text, sizeof(out.text), "%.1f min", minutes);
	else if (minutes < 48 * 60)
		snprintf(out.text, sizeof(out.text), "%.2f h", minutes / 60);
	else
		snprintf(out.text, sizeof(out.text), "%.2f d", minutes / (24 * 60));
	return out;
}

struct short_text format_size(uint64_t bytes)
{
	int power = (63 - __builtin_clzll(bytes | 1)) / 10;
	struct short_text out;

	if (power)
		snprintf(out.text, sizeof(out.text), "%.1f %ciB",
			 (double)bytes / (double)(1ull << (10 * power)), "KMGTPE"[power - 1]);
	else
		snprintf(out.text, sizeof(out.text), "%" PRIu64 " B", bytes);
	return out;
}
