// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <stdio.h>

#include "cli/common/host_limits.h"
#include "cli/common/perf_messages.h"
#include "cli/common/session.h"
#include "record/host_time.h"
#include "record/names.h"
#include "stats/label.h"
#include "util/parse.h"
#include "util/util.h"

#define MAX_THREADS 1024

static const char *set_threads(void *field, const char *value)
{
	uint64_t *threads = field;

	if (!parse_number(value, threads) || !*threads || *threads > MAX_THREADS)
		return "a number from 1 to 1024";
	return NULL;
}

static const struct option_spec session_options[] = {
	{ "threads", "N", "Use at most N threads (default: one a core, up to 16)", set_threads,
	  offsetof(struct session, threads) },
	{},
};

static const struct option_spec live_options[] = {
	{ "live", NULL, "Trace this host now, and read no file", option_flag,
	  offsetof(struct session, live) },
	{},
};

static void begin(struct session *session, const struct command *command,
		  const struct option_group *own, bool may_be_live, int argc, char **argv)
{
	static const struct option_spec none[] = { {} };
	const struct option_group groups[] = {
		own ? *own : (struct option_group){ none },
		{ may_be_live ? live_options : none, session },
		{ command->has_own_formats ? none : output_options, &session->format },
		{ select_options, &session->input.selection },
		{ session_options, session },
		{ command->follows_flow ? flow_options : none, &session->code },
		{ input_options, &session->input },
		{},
	};
	int first;

	*session = (struct session){};
	first = options_parse(command, groups, argc, argv);
	if (!session->live)
		input_set_operands(&session->input, command, argc - first, argv + first);
	else if (first < argc)
		cli_usage_error(command, "--live reads no file; leave out one or the other");

	if (analysis_new(&session->analysis) ||
	    analysis_use_threads(session->analysis, session->threads))
		cli_need(NULL);
	session->sink = analysis_sink(session->analysis);
	losses_init(&session->losses);
	analysis_select(session->analysis, &session->input.selection);
	session_listen_to_all(session, &session->losses.listener);
	losses_init(&session->selected);
	if (selection_names_someone(&session->input.selection))
		session_listen(session, &session->selected.listener);
}

void session_begin(struct session *session, const struct command *command,
		   const struct option_group *own, int argc, char **argv)
{
	begin(session, command, own, false, argc, argv);
}

void session_begin_or_live(struct session *session, const struct command *command,
			   const struct option_group *own, int argc, char **argv)
{
	begin(session, command, own, true, argc, argv);
}

void session_listen(struct session *session, struct listener *listener)
{
	listener->hears = HEARS_SELECTED;
	analysis_listen(session->analysis, listener);
}

void session_listen_with_gaps(struct session *session, struct listener *listener)
{
	listener->hears = HEARS_SELECTED_OR_UNKNOWN;
	analysis_listen(session->analysis, listener);
}

void session_listen_to_all(struct session *session, struct listener *listener)
{
	listener->hears = HEARS_SELECTED_TIME;
	analysis_listen(session->analysis, listener);
}

uint64_t session_selected_time(const struct session *session)
{
	bool is_narrow = selection_names_someone(&session->input.selection);
	const struct losses *sums = is_narrow ? &session->selected : &session->losses;

	return sums->total - sums->unattributed;
}

const char *session_cgroup(const struct session *session, uint32_t number)
{
	return cgroups_path(analysis_cgroups(session->analysis), number);
}

bool session_check_cgroups(const struct session *session)
{
	const char *why = why_no_cgroups(analysis_host(session->analysis));

	if (why)
		cli_warning("%s", why);
	return !why;
}

int session_run(struct session *session)
{
	const char *name = input_name(&session->input);
	int status = input_run(&session->input, session->sink);
	int err;

	if (status)
		return status;
	err = analysis_finish(session->analysis);
	input_warn_of_range(&session->input);
	if (err)
		return input_explain(&session->input, name, err);
	if (!session->losses.bytes && selection_is_all(&session->input.selection))
		return cli_error(
			"%s holds no trace that can be decoded; record again, and run 'ptwho check' if it stays empty",
			name);
	return 0;
}

static void warn_of_losses(struct session *session)
{
	const struct losses *losses = &session->losses;
	const struct loss *unstated = &losses->by_cause[PTWHO_GAP_UNSTATED];

	for (unsigned int cause = 0; cause < PTWHO_GAP_CAUSES; cause++) {
		const struct loss *loss = &losses->by_cause[cause];

		if (!loss->count || !gap_cause_advice(cause))
			continue;
		cli_warning("%" PRIu64 " gap%s, %s in all (%s): %s", loss->count,
			    loss->count == 1 ? "" : "s",
			    session_format_time(session, loss->time).text, gap_cause_name(cause),
			    input_gap_advice(&session->input, cause));
		session->input.lossy = true;
	}
	if (!selection_is_all(&session->input.selection)) {
		if (!session_selected_time(session) && !session->has_match &&
		    (!session->input.selection.cgroups.count || session_check_cgroups(session)))
			cli_warning(
				"nothing that ran matches the selection; 'ptwho report' and 'ptwho info' show what the file holds");
	} else if (unstated->bytes == losses->bytes) {
		cli_warning(
			"the trace never says what runs, since it has no PIP packet; trace the kernel too, not only user mode");
	} else if (!losses->total) {
		cli_warning(
			"the trace has no host time stamps to measure by, so go by its bytes; enable TSC packets to get times");
	}
	if (analysis_met_skz84(session->analysis))
		cli_warning(
			"some TMA packets are corrupt, as Xeons write them in a guest (erratum SKZ84); to read past them, name the CPU, such as with --cpu-model 6/85/7");
	if (analysis_host(session->analysis)->flags & PTWHO_HOST_TSC_UNSTABLE)
		cli_warning("the host's TSC was unstable, so times within a tick may be off");
}

int session_end(struct session *session, int status)
{
	if (!status)
		warn_of_losses(session);
	analysis_free(session->analysis);
	return status ?: input_status(&session->input);
}

const char *session_clock_name(const struct session *session)
{
	return analysis_host(session->analysis)->flags & PTWHO_HOST_HAS_CLOCK ? "monotonic" : "tsc";
}

uint64_t session_from_ns(const struct session *session, uint64_t ns)
{
	return host_time_from_ns(analysis_host(session->analysis), ns);
}

struct short_text session_format_time(const struct session *session, uint64_t time)
{
	const struct ptwho_host *host = analysis_host(session->analysis);
	struct short_text out;

	if (host_time_has_ns(host))
		return format_duration(host_time_to_ns(host, time));
	snprintf(out.text, sizeof(out.text), "%" PRIu64 " ticks", time);
	return out;
}

void session_time_cell(const struct session *session, struct table *table, const char *key,
		       uint64_t time)
{
	if (table_format(table) == OUTPUT_TABLE)
		table_quantity(table, key, time, session_format_time(session, time).text);
	else
		table_number(table, key, time);
}

void session_time_cell_if(const struct session *session, struct table *table, const char *key,
			  bool is_known, uint64_t time)
{
	if (is_known)
		session_time_cell(session, table, key, time);
	else
		table_null(table, key);
}

static const char *name_source(const struct identity *who)
{
	static const char *const names[] = {
		[1 + PTWHO_NAMED_BY_AGENT] = "agent",
		[1 + PTWHO_NAMED_BY_TABLE] = "table",
		[1 + PTWHO_NAMED_BY_MEMORY] = "memory",
	};

	return who->named_by < ARRAY_SIZE(names) ? names[who->named_by] : NULL;
}

static void address_cell(struct table *table, const char *key, uint64_t address)
{
	if (address == NO_ADDRESS)
		table_null(table, key);
	else
		table_hex(table, key, address);
}

void identity_cells(struct table *table, const struct identity *who, const char *cgroup)
{
	static const char *const places[] = {
		[WHERE_UNKNOWN] = "unknown",
		[WHERE_HOST] = "host",
		[WHERE_GUEST] = "guest",
	};
	enum release before;

	/* Unknown time always has a cause. A row for a whole CPU is in no one place. */
	table_text(table, "where", who->where || who->cause ? places[who->where] : NULL);
	address_cell(table, "cr3", who->cr3);
	address_cell(table, "vmcs", who->vmcs);
	table_text(table, "vm", *who->vm ? who->vm : NULL);
	table_id(table, "vm_pid", who->vm_pid);
	table_id(table, "vcpu", who->vcpu);
	table_bool(table, "nested", who->flags & IDENTITY_NESTED);
	table_id(table, "pid", who->pid);
	table_id(table, "tid", who->tid);
	table_text(table, "comm", *who->comm ? who->comm : NULL);
	before = table_since(table, RELEASE_0_2);
	if (table_format(table) != OUTPUT_TABLE) {
		table_text(table, "cgroup", cgroup);
		table_text(table, "vm_id", *who->vm_uuid ? who->vm_uuid : NULL);
		table_text(table, "named_by", name_source(who));
	}
	table_text(table, "includes", who->flags & IDENTITY_MIXED ? MIXED_WITH : NULL);
	table_bool(table, "owner_estimated", who->flags & IDENTITY_ESTIMATED);
	table_since(table, before);
}

void session_identity_cells(const struct session *session, struct table *table,
			    const struct identity *who)
{
	identity_cells(table, who, session_cgroup(session, who->cgroup));
}
