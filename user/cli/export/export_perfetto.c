// SPDX-License-Identifier: MIT
#include <inttypes.h>

#include "cli/common/flow_study.h"
#include "cli/export/export.h"
#include "export/perfetto_calls.h"
#include "export/perfetto_spans.h"
#include "export/perfetto_tasks.h"

/* A browser gives the viewer about 2 GB. docs/timelines.md has the memory that a slice takes. */
#define MOST_VIEWABLE_SLICES 4000000

static void warn(const struct study *study, uint64_t slices)
{
	const struct ptwho_host *host = analysis_host(study->analysis);

	if (slices > MOST_VIEWABLE_SLICES)
		cli_warning(
			"%" PRIu64
			" slices may be more than Perfetto's viewer can load, which is about %d million; export less with --from, --to, --vm, --cpus or --min-call, or open it through 'trace_processor --httpd'",
			slices, MOST_VIEWABLE_SLICES / 1000000);
	if (!(host->flags & PTWHO_HOST_HAS_CLOCK) && !host->tsc_khz)
		cli_warning(
			"the TSC's frequency is not known, so each tick is shown as 1 ns; give --tsc-khz");
}

static int draw_calls(struct flow_study *flow, struct perfetto *writer, uint64_t shortest)
{
	struct perfetto_calls calls;
	int status;

	perfetto_calls_init(&calls, writer, study_from_ns(flow->study, shortest));
	status = flow_study_decode(flow, NULL, &calls.observer);
	perfetto_calls_done(&calls);
	return status;
}

int export_perfetto(struct export *export)
{
	struct perfetto_spans *spans = cli_need(malloc(sizeof(*spans)));
	struct study *study = &export->study;
	struct perfetto writer;
	const struct ptwho_task_hooks hooks = perfetto_task_hooks(&writer);
	struct flow_study flow = {};
	struct lifecycle *tasks;
	int status;

	perfetto_init(&writer, export->file.stream, analysis_host(study->analysis));
	perfetto_spans_init(spans, &writer, study->analysis, &study->reading.selection);
	study_listen_with_gaps(study, &spans->listener);
	if (lifecycle_new(study->analysis, &study->reading.selection, ALL_SOURCES, &hooks, &tasks))
		cli_need(NULL);

	status = export->no_calls ? 0 : flow_study_begin(&flow, study, true);
	status = status ?: study_run(study);
	if (!status && flow.flow && flow_has_branches(flow.flow))
		status = draw_calls(&flow, &writer, export->min_call);
	if (!status) {
		if (perfetto_spans_finish(spans) || lifecycle_finish(tasks))
			cli_need(NULL);
		perfetto_finish(&writer);
		warn(study, writer.slices);
	}
	flow_study_end(&flow);
	lifecycle_free(tasks);
	perfetto_spans_done(spans);
	free(spans);
	perfetto_done(&writer);
	return status;
}
