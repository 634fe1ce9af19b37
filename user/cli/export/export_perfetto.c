// SPDX-License-Identifier: MIT
#include <inttypes.h>

#include "cli/common/flow_session.h"
#include "cli/export/export.h"
#include "export/perfetto_calls.h"
#include "export/perfetto_spans.h"
#include "export/perfetto_tasks.h"

/* A browser gives the viewer about 2 GB. docs/timelines.md has the memory that a slice takes. */
#define MAX_VIEWABLE_SLICES 4000000

static void warn(const struct session *session, uint64_t slices)
{
	const struct ptwho_host *host = analysis_host(session->analysis);

	if (slices > MAX_VIEWABLE_SLICES)
		cli_warning(
			"%" PRIu64
			" slices may be more than Perfetto's viewer can load, which is about %d million; export less with --from, --to, --vm, --cpus or --min-call, or open it through 'trace_processor --httpd'",
			slices, MAX_VIEWABLE_SLICES / 1000000);
	if (!(host->flags & PTWHO_HOST_HAS_CLOCK) && !host->tsc_khz)
		cli_warning(
			"the TSC's frequency is not known, so each tick is shown as 1 ns; give --tsc-khz");
}

static int draw_calls(struct flow_session *flow, struct perfetto *writer, uint64_t shortest)
{
	struct perfetto_calls calls;
	int status;

	perfetto_calls_init(&calls, writer, session_from_ns(flow->session, shortest));
	status = flow_session_decode(flow, NULL, &calls.observer);
	perfetto_calls_done(&calls);
	return status;
}

int export_perfetto(struct export *export)
{
	struct perfetto_spans *spans = cli_need(malloc(sizeof(*spans)));
	struct session *session = &export->session;
	struct perfetto writer;
	const struct ptwho_task_hooks hooks = perfetto_task_hooks(&writer);
	struct flow_session flow = {};
	struct lifecycle *tasks;
	int status;

	perfetto_init(&writer, export->file.stream, analysis_host(session->analysis));
	perfetto_spans_init(spans, &writer, session->analysis, &session->input.selection);
	session_listen_with_gaps(session, &spans->listener);
	if (lifecycle_new(session->analysis, &session->input.selection, ALL_SOURCES, &hooks,
			  &tasks))
		cli_need(NULL);

	status = export->no_calls ? 0 : flow_session_begin(&flow, session, true);
	if (!status)
		status = session_run(session);
	if (!status && flow.flow && flow_has_branches(flow.flow))
		status = draw_calls(&flow, &writer, export->min_call);
	if (!status) {
		if (perfetto_spans_finish(spans) || lifecycle_finish(tasks))
			cli_need(NULL);
		perfetto_finish(&writer);
		warn(session, writer.slices);
	}
	flow_session_end(&flow);
	lifecycle_free(tasks);
	perfetto_spans_done(spans);
	free(spans);
	perfetto_done(&writer);
	return status;
}
