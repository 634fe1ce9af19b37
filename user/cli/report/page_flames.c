// SPDX-License-Identifier: MIT
/* The flame graph of a branch capture. page/flames.js draws it. */
#include <inttypes.h>

#include "cli/common/json.h"
#include "cli/report/page.h"
#include "export/fold.h"
#include "record/host_time.h"

/* These keep the graph under 3 MB, whatever the names are. */
#define MAX_FRAMES	30000
#define MAX_NAMES_BYTES (1u << 20)
#define MAX_NAME_BYTES	300

struct flame {
	const struct fold_frame *frame;
	uint64_t total;
};

struct flames {
	const struct page *page;
	struct fold fold;
	struct flame *sorted; /* the longest first, so a frame comes after its callers */
	size_t count;	      /* how many of them took any time */
	size_t *places;	      /* by a frame's number, its place in .sorted */
	size_t *names;	      /* by a name's number, its place in the page's list from 1 on, or 0 */
};

static int compare_flames(const void *left, const void *right)
{
	const struct flame *a = left, *b = right;

	if (a->total != b->total)
		return a->total > b->total ? -1 : 1;
	return a->frame->number < b->frame->number ? -1 : 1;
}

static void sort_flames(struct flames *flames)
{
	size_t all = map_count(&flames->fold.frames);
	struct flame *sorted = cli_need(calloc(all + 1, sizeof(*sorted)));
	const struct fold_frame *frame;

	map_for_each(&flames->fold.frames, frame)
		sorted[frame->number] = (struct flame){ frame, frame->self };
	for (size_t i = all; i--;) {
		if (sorted[i].frame->parent)
			sorted[sorted[i].frame->parent->number].total += sorted[i].total;
	}
	qsort(sorted, all, sizeof(*sorted), compare_flames);

	flames->sorted = sorted;
	flames->places = cli_need(calloc(all + 1, sizeof(size_t)));
	for (; sorted[flames->count].total; flames->count++)
		flames->places[sorted[flames->count].frame->number] = flames->count;
}

/* Returns a bound on the bytes that it wrote. */
static size_t write_name(FILE *out, const char *name)
{
	char text[MAX_NAME_BYTES + sizeof("...")];
	size_t bytes = sizeof("\"\",");

	text_clean(text, MAX_NAME_BYTES + 1, name, SIZE_MAX, true);
	if (strlen(name) > MAX_NAME_BYTES)
		memcpy(text + strlen(text), "...", sizeof("..."));
	json_write_string(out, text, true);
	for (const char *c = text; *c; c++)
		bytes += strchr("<>&\"\\", *c) ? strlen("\\u003c") : 1;
	return bytes;
}

/* Writes the names of the longest frames, as far as there is room. Returns how many frames. */
static size_t write_names(struct flames *flames)
{
	FILE *out = flames->page->out;
	size_t shown = 0, named = 0, bytes = 0;

	flames->names = cli_need(calloc(flames->fold.names.count + 1, sizeof(size_t)));
	fputs("\"names\":[\"all\"", out);
	for (; shown < min_u64(flames->count, MAX_FRAMES) && bytes < MAX_NAMES_BYTES; shown++) {
		const struct table_string *name = flames->sorted[shown].frame->name;

		if (flames->names[name->number])
			continue;
		flames->names[name->number] = ++named;
		fputc(',', out);
		bytes += write_name(out, name->text);
	}
	fputs("],\n", out);
	return shown;
}

/* The index in KINDS of page/flames.js. */
static int kind_of(const struct function *function)
{
	enum {
		OWNER,
		USER,
		KERNEL,
		INLINED,
		UNKNOWN
	};

	if (!function)
		return OWNER;
	if (function->kind >= FUNCTION_INCOMPLETE)
		return UNKNOWN;
	if (function->inlined)
		return INLINED;
	return is_kernel_address(function->address) ? KERNEL : USER;
}

/* Each frame is its caller's place from 1 on, its name, its kind, and its total and self time. */
static void write_frames(const struct flames *flames, size_t shown)
{
	const struct ptwho_host *host = analysis_host(flames->page->session->analysis);
	FILE *out = flames->page->out;

	fprintf(out, "\"ticks\":%d,\"frames\":[", !host_time_has_ns(host));
	for (size_t i = 0; i < shown; i++) {
		const struct fold_frame *frame = flames->sorted[i].frame;

		fprintf(out, "%s[%zu,%zu,%d,%" PRIu64 ",%" PRIu64 "]", i ? "," : "",
			frame->parent ? flames->places[frame->parent->number] + 1 : 0,
			flames->names[frame->name->number], kind_of(frame->function),
			host_time_to_ns(host, flames->sorted[i].total),
			host_time_to_ns(host, frame->self));
	}
	fputc(']', out);
}

static void write_graph(struct flames *flames, const char *script)
{
	const struct session *session = flames->page->session;
	FILE *out = flames->page->out;
	size_t shown;

	fputs("<section>\n<div class=\"bar\"><h2>Flame graph</h2><output id=\"pointed\"></output>\n"
	      "<output id=\"found\"></output>\n"
	      "<input id=\"search\" type=\"search\" placeholder=\"Find a function\" aria-label=\"Find a function\"></div>\n"
	      "<noscript><p>The flame graph needs JavaScript.</p></noscript>\n"
	      "<div id=\"flames\"></div>\n<script id=\"stacks\" type=\"application/json\">\n{",
	      out);
	shown = write_names(flames);
	write_frames(flames, shown);
	fprintf(out,
		"}\n</script>\n<div id=\"kinds\"></div>\n"
		"<p class=\"faint\">A frame is as wide as its CPU time, and what it calls hangs below it. "
		"Click one to zoom, and the top row to go back.");
	if (shown < flames->count)
		fprintf(out,
			" %zu frames of %s or less are left out; choose less with --vm, --comm, --from or --to to see them.",
			flames->count - shown,
			session_format_time(session, flames->sorted[shown].total).text);
	fprintf(out, "</p>\n<script>\n%s</script>\n</section>\n", script);
}

void page_write_flames(const struct page *page, const char *script)
{
	struct flames flames = { page };

	if (fold_stacks(&flames.fold, page->flow))
		cli_need(NULL);
	sort_flames(&flames);
	if (flames.count)
		write_graph(&flames, script);
	fold_done(&flames.fold);
	free(flames.sorted);
	free(flames.places);
	free(flames.names);
}
