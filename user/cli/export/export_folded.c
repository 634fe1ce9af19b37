// SPDX-License-Identifier: MIT
/* Stacks as flame graph tools read them: "owner;outer;inner weight". */
#include <inttypes.h>

#include "cli/common/flow_session.h"
#include "cli/export/export.h"
#include "export/fold.h"
#include "record/host_time.h"

static void write_line(const struct fold_frame *frame, uint64_t weight, FILE *stream)
{
	const char *names[MAX_FOLD_DEPTH];
	size_t count = 0;

	for (; frame; frame = frame->parent)
		names[count++] = frame->name->text;
	while (count--) {
		fputs_unlocked(names[count], stream);
		putc_unlocked(count ? ';' : ' ', stream);
	}
	fprintf(stream, "%" PRIu64 "\n", weight);
}

static void write_lines(const struct flow_session *flow, FILE *stream)
{
	const struct ptwho_host *host = analysis_host(flow->session->analysis);
	const struct fold_frame *frame;
	struct fold fold;

	if (!host_time_has_ns(host))
		cli_warning("the weights are in TSC ticks; give --tsc-khz to have them in ns");
	if (fold_stacks(&fold, flow->flow))
		cli_need(NULL);
	map_for_each(&fold.frames, frame) {
		uint64_t ns = host_time_to_ns(host, frame->self);

		if (ns && !ferror(stream))
			write_line(frame, ns, stream);
	}
	fold_done(&fold);
}

int export_folded(struct export *export)
{
	struct flow_session flow;
	int status = flow_session_begin(&flow, &export->session, false);

	if (!status)
		status = session_run(&export->session);
	if (!status)
		status = flow_session_decode(&flow, NULL, NULL);
	if (!status)
		write_lines(&flow, export->file.stream);
	flow_session_end(&flow);
	return status;
}
