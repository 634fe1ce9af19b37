/* SPDX-License-Identifier: MIT */
/* Names and quantities as text. */
#ifndef UTIL_TEXT_H
#define UTIL_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Room for text_clean() of a text of @bytes bytes. */
#define TEXT_CLEAN_BYTES(bytes) (4 * (bytes) + 1)

/*
 * Makes a name from a user or a guest valid UTF-8, by writing each stray byte as \xNN. With
 * @printable, so are the characters that steer a terminal. Takes at most @length bytes, stops at a
 * NUL, and cuts at a character's end where @size is too small. Returns @to.
 */
char *text_clean(char *to, size_t size, const char *name, size_t length, bool printable);

/* The terminal columns of clean text. Exact only where LC_CTYPE is a UTF-8 locale. */
size_t text_width(const char *text);

/* Copies a field that is padded with NUL and may be full, and terminates the copy. */
void text_copy(char *to, size_t size, const char *field, size_t field_size);

/* Returned by value, so that a call can stand among printf()'s arguments. */
struct short_text {
	char text[32];
};

struct short_text format_duration(uint64_t ns); /* "12.35 ms" */
struct short_text format_period(uint64_t ns); /* likewise, but also "12.5 min", "3.0 h", "30.0 d" */
struct short_text format_size(uint64_t bytes); /* "1.5 MiB" */

#endif /* UTIL_TEXT_H */
