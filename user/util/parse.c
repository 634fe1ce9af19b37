// SPDX-License-Identifier: MIT
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "util/parse.h"
#include "util/util.h"

struct unit {
	const char *names; /* each with a space before and after it */
	uint64_t factor;
};

static const struct unit size_units[] = {
	{ " b ", 1 },
	{ " k kb kib ", 1ull << 10 },
	{ " m mb mib ", 1ull << 20 },
	{ " g gb gib ", 1ull << 30 },
	{ " t tb tib ", 1ull << 40 },
	{ NULL, 1 },
};

static const struct unit time_units[] = {
	{ " ns ", 1 },
	{ " us ", NSEC_PER_USEC },
	{ " ms ", NSEC_PER_MSEC },
	{ " s sec second seconds ", NSEC_PER_SEC },
	{ " m min minute minutes ", 60 * NSEC_PER_SEC },
	{ " h hour hours ", 3600 * NSEC_PER_SEC },
	{ " d day days ", 86400 * NSEC_PER_SEC },
	{ NULL, NSEC_PER_SEC },
};

static const char *skip_blanks(const char *text)
{
	return text + strspn(text, " \t");
}

/* strtoull() alone would take a sign and leading blanks. */
static bool take_digits(const char **text, int base, uint64_t *ret)
{
	char *end;

	if (!isdigit((unsigned char)**text))
		return false;
	errno = 0;
	*ret = strtoull(*text, &end, base);
	*text = end;
	return !errno;
}

static bool is_among(const char *names, const char *word, size_t length)
{
	for (; names[1]; names = strchr(names + 1, ' ')) {
		if (!strncasecmp(names + 1, word, length) && names[1 + length] == ' ')
			return true;
	}
	return false;
}

/*
 * Parses a decimal number and its unit. If @bare, the unit may be missing, and the factor is then
 * that of the table's last entry.
 */
static bool take_quantity(const char **text, const struct unit *unit, bool bare, uint64_t *ret)
{
	uint64_t whole = 0, fraction = 0, scale = 1;
	const char *at = *text;
	size_t letters = 0;
	__uint128_t value;

	if (!(at[0] == '.' && isdigit((unsigned char)at[1])) && !take_digits(&at, 10, &whole))
		return false;
	if (*at == '.') {
		for (at++; isdigit((unsigned char)*at) && scale < 1e18; at++, scale *= 10)
			fraction = fraction * 10 + (*at - '0');
	}
	at = skip_blanks(at);
	while (isalpha((unsigned char)at[letters]))
		letters++;
	while (unit->names && !is_among(unit->names, at, letters))
		unit++;
	if (!unit->names && (*at || !bare))
		return false;

	value = (__uint128_t)whole * unit->factor + (__uint128_t)fraction * unit->factor / scale;
	*ret = value;
	*text = skip_blanks(at + letters);
	return value <= INT64_MAX;
}

bool parse_number(const char *text, uint64_t *ret)
{
	uint64_t value;

	if (!take_digits(&text, strncasecmp(text, "0x", 2) ? 10 : 16, &value) || *text)
		return false;
	*ret = value;
	return true;
}

bool parse_size(const char *text, uint64_t *ret_bytes)
{
	uint64_t bytes;

	if (!take_quantity(&text, size_units, true, &bytes) || *text)
		return false;
	*ret_bytes = bytes;
	return true;
}

bool parse_duration(const char *text, uint64_t *ret_ns)
{
	const char *at = text;
	uint64_t total = 0, part;

	do {
		if (!take_quantity(&at, time_units, at == text, &part) || total + part > INT64_MAX)
			return false;
		total += part;
	} while (*at);
	*ret_ns = total;
	return true;
}

bool parse_cpu_list(const char *text, struct cpu_list *ret)
{
	struct cpu_list list = {};

	do {
		uint64_t first, last;

		text = skip_blanks(text);
		if (!take_digits(&text, 10, &first))
			return false;
		last = first;
		if (*text == '-' && (text++, !take_digits(&text, 10, &last)))
			return false;
		if (last < first || last >= PTWHO_MAX_CPUS)
			return false;
		for (; first <= last; first++) {
			list.count += !cpu_list_has(&list, first);
			list.bits[first / 64] |= 1ull << (first % 64);
		}
		text = skip_blanks(text);
	} while (*text++ == ',');

	if (text[-1])
		return false;
	*ret = list;
	return true;
}

bool parse_bool(const char *text, bool *ret)
{
	bool yes = is_among(" yes true on 1 ", text, strlen(text));

	if (strchr(text, ' ') || (!yes && !is_among(" no false off 0 ", text, strlen(text))))
		return false;
	*ret = yes;
	return true;
}
