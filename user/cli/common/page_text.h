/* SPDX-License-Identifier: MIT */
/* What the HTML pages of `report` and `history` share. */
#ifndef CLI_COMMON_PAGE_TEXT_H
#define CLI_COMMON_PAGE_TEXT_H

#include <stdio.h>

/* Makes the file at @path a string called @name. */
#define EMBED(name, path)                                                            \
	extern const char name[] __attribute__((visibility("hidden"))); /* NOLINT */ \
	__asm__(".pushsection .rodata\n" #name ": .incbin \"" path "\"\n.byte 0\n.popsection")

/* At most @length bytes of a name or a sentence, as text in HTML. */
void page_write_text(FILE *out, const char *name, size_t length);

/* Begins a page that loads nothing else, with the common style. The head is left open. */
void page_write_head(FILE *out, const char *host, size_t length);

#endif /* CLI_COMMON_PAGE_TEXT_H */
