// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "cli/common/cli.h"
#include "cli/common/json.h"
#include "util/text.h"

/* The writer's state is global, as standard output is. */
static unsigned int depth;
static bool after_value;

static bool is_plain(const char *text)
{
	while (*text >= ' ' && *text <= '~' && *text != '"' && *text != '\\')
		text++;
	return !*text;
}

static void write_escaped(FILE *out, const char *text, bool for_html)
{
	size_t length = strlen(text);
	char *clean = cli_need(malloc(TEXT_CLEAN_BYTES(length)));

	text_clean(clean, TEXT_CLEAN_BYTES(length), text, length, for_html);
	for (const unsigned char *at = (const unsigned char *)clean; *at; at++) {
		/* C1 controls are legal in JSON, but JSON is often shown on a terminal. */
		if (at[0] == 0xc2 && at[1] < 0xa0)
			fprintf(out, "\\u%04x", *++at);
		else if (*at < ' ' || *at == 0x7f || (for_html && *at == '<'))
			fprintf(out, "\\u%04x", *at);
		else if (*at == '"' || *at == '\\')
			fprintf(out, "\\%c", *at);
		else
			putc_unlocked(*at, out);
	}
	free(clean);
}

void json_write_string(FILE *out, const char *text, bool for_html)
{
	putc_unlocked('"', out);
	if (!for_html && is_plain(text))
		fputs_unlocked(text, out);
	else
		write_escaped(out, text, for_html);
	putc_unlocked('"', out);
}

static void begin_value(const char *key)
{
	if (after_value)
		fputs_unlocked(", ", stdout);
	after_value = true;
	if (key) {
		json_write_string(stdout, key, false);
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
		json_write_string(stdout, text, false);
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
