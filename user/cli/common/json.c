// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "cli/common/cli.h"
#include "cli/common/json.h"
#include "util/text.h"

/* Like standard output itself, these are the process's. */
static unsigned int depth;
static bool after_value;

static bool is_plain(const char *text)
{
	while (*text >= ' ' && *text <= '~' && *text != '"' && *text != '\\')
		text++;
	return !*text;
}

static void put_escaped(const char *text)
{
	size_t length = strlen(text);
	char *clean = cli_need(malloc(TEXT_CLEAN_BYTES(length)));

	text_clean(clean, TEXT_CLEAN_BYTES(length), text, length, false);
	for (const unsigned char *at = (const unsigned char *)clean; *at; at++) {
		/* C1 controls are legal in JSON, but JSON is often shown on a terminal. */
		if (at[0] == 0xc2 && at[1] < 0xa0)
			printf("\\u%04x", *++at);
		else if (*at < ' ' || *at == 0x7f)
			printf("\\u%04x", *at);
		else if (*at == '"' || *at == '\\')
			printf("\\%c", *at);
		else
			putchar_unlocked(*at);
	}
	free(clean);
}

static void put_string(const char *text)
{
	putchar_unlocked('"');
	if (is_plain(text))
		fputs_unlocked(text, stdout);
	else
		put_escaped(text);
	putchar_unlocked('"');
}

static void begin_value(const char *key)
{
	if (after_value)
		fputs_unlocked(", ", stdout);
	after_value = true;
	if (key) {
		put_string(key);
		fputs_unlocked(": ", stdout);
	}
}

void json_open(const char *key, char bracket)
{
	begin_value(key);
	putchar_unlocked(bracket);
	after_value = false;
	depth++;
}

void json_close(char bracket)
{
	putchar_unlocked(bracket);
	after_value = --depth;
	if (!depth)
		putchar_unlocked('\n');
}

void json_text(const char *key, const char *text)
{
	begin_value(key);
	if (text)
		put_string(text);
	else
		fputs_unlocked("null", stdout);
}

void json_number(const char *key, uint64_t value)
{
	begin_value(key);
	printf("%" PRIu64, value);
}

void json_signed(const char *key, int64_t value)
{
	begin_value(key);
	printf("%" PRId64, value);
}

void json_real(const char *key, double value)
{
	if (!isfinite(value)) {
		json_null(key);
		return;
	}
	begin_value(key);
	printf("%.6g", value);
}

void json_hex(const char *key, uint64_t value)
{
	begin_value(key);
	printf("\"0x%" PRIx64 "\"", value);
}

void json_bool(const char *key, bool value)
{
	begin_value(key);
	fputs_unlocked(value ? "true" : "false", stdout);
}

void json_null(const char *key)
{
	json_text(key, NULL);
}
