// SPDX-License-Identifier: MIT
#include "cli/common/flow_session.h"
#include "cli/export/export.h"
#include "export/pprof.h"

int export_pprof(struct export *export)
{
	struct session *session = &export->session;
	struct flow_session flow;
	int status;

	/* pprof can join the lines of a function by itself. */
	session->code.lines |= session->code.inlined;
	status = flow_session_begin(&flow, session, false);
	if (!status)
		status = session_run(session);
	if (!status)
		status = flow_session_decode(&flow, NULL, NULL);
	if (!status && pprof_write(export->file.stream, flow.flow, session->analysis,
				   session->losses.start, session->losses.end))
		cli_need(NULL);
	flow_session_end(&flow);
	return status;
}
