// SPDX-License-Identifier: MIT
#include <inttypes.h>

#include "cli/export.h"
#include "sink/perfetto_spans.h"
#include "sink/perfetto_tasks.h"

/* A browser gives the viewer about 2 GB. docs/timelines.md has the memory that a slice takes. */
#define MOST_VIEWABLE_SLICES 4000000

static void warn(const struct study *study, uint64_t slices)
{
	const struct ptwho_host *host = analysis_host(study->analysis);

	if (slices > MOST_VIEWABLE_SLICES)
		cli_warning(
			"%" PRIu64
			" slices may be more than Perfetto's viewer can load, which is about %d million; export less with --from, --to, --vm or --cpus, or open it through 'trace_processor --httpd'",
			slices, MOST_VIEWABLE_SLICES / 1000000);
	if (!(host->flags & PTWHO_HOST_HAS_CLOCK) && !host->tsc_khz)
		cli_warning(
			"the TSC's frequency is not known, so each tick is shown as 1 ns; give --tsc-khz");
}

int export_perfetto(struct export *export)
{
	struct perfetto_spans *spans = cli_need(malloc(sizeof(*spans)));
	struct study *study = &export->study;
	struct perfetto writer;
	const struct ptwho_task_hooks hooks = perfetto_task_hooks(&writer);
	struct lifecycle *tasks;
	int status;

	perfetto_init(&writer, export->file.stream, analysis_host(study->analysis));
	perfetto_spans_init(spans, &writer, study->analysis, &study->reading.selection);
	study_listen_with_gaps(study, &spans->listener);
	if (lifecycle_new(study->analysis, &study->reading.selection, ALL_SOURCES, &hooks, &tasks))
		cli_need(NULL);

	status = study_run(study);
	if (!status) {
		if (perfetto_spans_finish(spans) || lifecycle_finish(tasks))
			cli_need(NULL);
		perfetto_finish(&writer);
		warn(study, writer.slices);
	}
	lifecycle_free(tasks);
	perfetto_spans_done(spans);
	free(spans);
	perfetto_done(&writer);
	return status;
}
