/* SPDX-License-Identifier: MIT */
/*
 * JSON on standard output, as a stream. Each outermost value takes one line. @key is NULL for a
 * value that is not a member of an object.
 */
#ifndef CLI_COMMON_JSON_H
#define CLI_COMMON_JSON_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* @bracket is '{' or '[' to open, and '}' or ']' to close. */
void json_open(const char *key, char bracket);
void json_close(char bracket);

void json_text(const char *key, const char *text); /* any bytes; NULL gives null */
void json_number(const char *key, uint64_t value);
void json_signed(const char *key, int64_t value);
void json_real(const char *key, double value);
void json_hex(const char *key, uint64_t value); /* as a string */
void json_bool(const char *key, bool value);
void json_null(const char *key);

/* One quoted string. With @for_html it is printable, and cannot end a <script> element. */
void json_write_string(FILE *out, const char *text, bool for_html);

#endif /* CLI_COMMON_JSON_H */
