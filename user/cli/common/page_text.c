// SPDX-License-Identifier: MIT
#include "cli/common/page_text.h"

#include <string.h>

#include "stats/label.h"
#include "util/text.h"

EMBED(page_style, "user/cli/report/page/style.css");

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

void page_write_head(FILE *out, const char *host, size_t length)
{
	fputs("<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
	      "<meta name=\"viewport\" content=\"width=device-width\">\n"
	      "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
	      "style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n<title>ptwho ",
	      out);
	page_write_text(out, host, length);
	fprintf(out, "</title>\n<style>\n%s</style>\n", page_style);
}
