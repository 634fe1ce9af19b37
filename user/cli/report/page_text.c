// SPDX-License-Identifier: MIT
#include "cli/report/page.h"

void page_write_text(FILE *out, const char *name, size_t length)
{
	char clean[TEXT_CLEAN_BYTES(sizeof(struct sentence))];

	for (const char *c = text_clean(clean, sizeof(clean), name, length, true); *c; c++) {
		if (strchr("<>&\"'", *c))
			fprintf(out, "&#%d;", *c);
		else
			fputc(*c, out);
	}
}
