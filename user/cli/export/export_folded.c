// SPDX-License-Identifier: MIT
/* Stacks as flame graph tools read them: "owner;outer;inner weight". */
#include <inttypes.h>

#include "cli/common/flow_session.h"
#include "cli/export/export.h"
#include "flow/names.h"
#include "flow/stack.h"
#include "record/host_time.h"
#include "stats/label.h"
#include "util/string_table.h"

/* Keyed by name, so that threads or functions with the same name are summed in one line. */
struct line_key {
	const struct line *parent;
	const char *name; /* interned, so equal names have equal pointers */
};

struct line {
	uint64_t time;
};

struct folding {
	struct flow_session flow;
	struct map lines;
	struct string_table names;
};

static struct line *get_line(struct folding *folding, const struct line *parent, const char *name)
{
	const struct table_string *known = string_table_get(&folding->names, name);

	if (!known)
		return cli_need(NULL);
	return cli_need(map_get(&folding->lines, &(struct line_key){ parent, known->text }));
}

static struct line *get_owner_line(struct folding *folding, const struct line *parent,
				   const char *name, const char *prefix, uint64_t number)
{
	char fallback[40], *clean;
	struct line *line;

	snprintf(fallback, sizeof(fallback), "%s 0x%" PRIx64, prefix, number);
	clean = cli_need(frame_text(*name ? name : number == NO_ADDRESS ? "[unknown]" : fallback));
	line = get_line(folding, parent, clean);
	free(clean);
	return line;
}

static void fold_owner(struct folding *folding, const struct owner *owner)
{
	const struct identity *who = &owner->who;
	struct line *path[MAX_SHOWN_FRAMES + 1] = {};

	if (who->where == WHERE_GUEST)
		path[0] = get_owner_line(folding, NULL, label_vm_name(who).text, "vmcs", who->vmcs);
	path[0] = get_owner_line(folding, path[0], who->comm, "cr3", who->cr3);
	for (const struct node *node = owner->root; (node = node_next(node, owner->root));) {
		path[node->depth] = get_line(folding, path[node->depth - 1],
					     flow_session_name(&folding->flow, node->function));
		path[node->depth]->time += node->counts.self;
	}
}

static void write_line(const struct folding *folding, const struct line *line, uint64_t weight,
		       FILE *stream)
{
	const char *names[MAX_SHOWN_FRAMES + 2];
	size_t count = 0;

	while (line) {
		const struct line_key *key = map_key(&folding->lines, line);

		names[count++] = key->name;
		line = key->parent;
	}
	while (count--) {
		fputs_unlocked(names[count], stream);
		putc_unlocked(count ? ';' : ' ', stream);
	}
	fprintf(stream, "%" PRIu64 "\n", weight);
}

static void write_lines(struct folding *folding, FILE *stream)
{
	const struct ptwho_host *host = analysis_host(folding->flow.session->analysis);
	const struct line *line;

	if (!host_time_has_ns(host))
		cli_warning("the weights are in TSC ticks; give --tsc-khz to have them in ns");
	for (const struct owner *owner = NULL;
	     (owner = flow_next_owner(folding->flow.flow, owner));)
		fold_owner(folding, owner);
	map_for_each(&folding->lines, line) {
		uint64_t ns = host_time_to_ns(host, line->time);

		if (ns && !ferror(stream))
			write_line(folding, line, ns, stream);
	}
}

int export_folded(struct export *export)
{
	struct folding folding = { .lines = MAP_OF(struct line_key, struct line) };
	int status = flow_session_begin(&folding.flow, &export->session, false);

	if (!status)
		status = session_run(&export->session);
	if (!status)
		status = flow_session_decode(&folding.flow, NULL, NULL);
	if (!status)
		write_lines(&folding, export->file.stream);
	map_clear(&folding.lines);
	string_table_done(&folding.names);
	flow_session_end(&folding.flow);
	return status;
}
