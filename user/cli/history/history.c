// SPDX-License-Identifier: MIT
#include <errno.h>
#include <string.h>
#include <time.h>

#include "cli/common/commands.h"
#include "cli/common/select_options.h"
#include "cli/history/gaps.h"
#include "cli/history/names.h"
#include "cli/history/print.h"
#include "cli/history/select.h"
#include "cli/history/server_options.h"
#include "fleet/remote.h"
#include "history/directory.h"
#include "history/file.h"
#include "util/date.h"
#include "util/util.h"

#define ROWS_FOR_PEOPLE 20
#define ROWS_OF_CHARTS	10
#define MAX_STALLS	20000
#define CHART_STEPS	200

/* In 1973. A smaller whole number is more likely in seconds than in ns. */
#define MIN_WHOLE_DATE 100000000000000000ull

#define MINUTE (60 * SECOND)
#define HOUR   (60 * MINUTE)
#define DAY    (24 * HOUR)

#define KIND_NAMES "vm, vcpu, process, cgroup, holder, stall or host"

static const char *set_kind(void *field, const char *value)
{
	for (int kind = 0; kind < SUBJECT_KINDS; kind++) {
		if (kind != SUBJECT_LOSS && !strcmp(value, subject_kinds[kind].name)) {
			*(enum subject_kind *)field = kind;
			return NULL;
		}
	}
	return KIND_NAMES;
}

static const char *set_sort(void *field, const char *value)
{
	for (int measure = 0; measure < MEASURES; measure++) {
		if (!strcmp(value, measure_names[measure])) {
			*(enum measure *)field = measure;
			return NULL;
		}
	}
	return "a field such as time, steal, throttled, exits or worst_stall";
}

static const char *set_period(void *field, const char *value)
{
	uint64_t *ns = field;

	if (!parse_duration(value, ns) || !*ns || *ns % SECOND || *ns > 10000 * DAY)
		return "whole seconds, up to 10000d, such as 30s, 5m, 1h or 7d";
	return NULL;
}

static const char *set_limit(void *field, const char *value)
{
	return parse_number(value, field) && *(uint64_t *)field ? NULL : "a number from 1 up";
}

#define AT(field) .offset = offsetof(struct question, field)

static const struct option_spec history_options[] = {
	{ "by", "WHAT", "A row for each " KIND_NAMES " (default vm)", set_kind, AT(kind) },
	{ "sort", "FIELD", "Rank by this field, and show its trend and change (default time)",
	  set_sort, AT(sort) },
	{ "limit", "N",
	  "Only the first N rows (default 20 for people and for stalls, 10 in a page)", set_limit,
	  AT(limit) },
	{ "step", "TIME", "Give a trend, in steps such as 1m or 1d", set_period, AT(step) },
	{ "compare", "TIME", "Give the change against the period that much earlier, such as 7d",
	  set_period, AT(compare) },
	{ "min", "TIME", "With --by stall, leave out shorter ones", option_duration,
	  AT(min_stall) },
	{ "html", "FILE", "Write a page with stacked charts", option_text, AT(html) },
	{ "host", "NAME", "Only this host; may be a pattern, and repeated", option_names,
	  AT(hosts) },
	{},
};

static void check_moment(const struct moment *moment)
{
	if (moment->kind == MOMENT_CLOCK && moment->value < MIN_WHOLE_DATE)
		cli_usage_error(
			&history_command,
			"a whole number is in ns since 1970; for seconds since then put @ before it, and give a duration its unit");
}

static void check_question(struct question *question)
{
	const struct command *command = &history_command;
	bool is_of_stalls = question->kind == SUBJECT_STALL;

	check_moment(&question->selection.from);
	check_moment(&question->selection.to);
	if (question->selection.cpus.count)
		cli_usage_error(command,
				"a history has no figures by CPU; use --cpus with 'ptwho report'");
	if (question->sort != MEASURE_TIME && !kind_has_measure(question->kind, question->sort))
		cli_usage_error(command, "the rows of --by %s have no %s; sort by another field",
				subject_kinds[question->kind].name, measure_names[question->sort]);
	if (is_of_stalls && (question->step || question->compare))
		cli_usage_error(
			command,
			"single stalls have no trend or change; use --by vm --sort worst_stall");
	if (is_of_stalls && question->limit > MAX_STALLS)
		cli_usage_error(command, "--limit is at most %d for stalls", MAX_STALLS);
	if (!is_of_stalls && question->min_stall)
		cli_usage_error(command, "--min needs --by stall");
	if (question->html && question->format != OUTPUT_TABLE)
		cli_usage_error(command,
				"--html is a format of its own; leave out --json and --csv");
	if (question->step && question->compare && question->format != OUTPUT_TABLE)
		cli_usage_error(
			command,
			"the rows of --step have no change; ask for the trend and for --compare apart");

	if (!question->limit && question->html && !is_of_stalls)
		question->limit = ROWS_OF_CHARTS;
	if (!question->limit && (is_of_stalls || question->format == OUTPUT_TABLE))
		question->limit = ROWS_FOR_PEOPLE;
}

/* @first and @last are the history's ends. */
static int64_t resolve(const struct moment *moment, int64_t first, int64_t last, int64_t otherwise)
{
	__int128_t date = moment->value;

	if (moment->kind == MOMENT_NONE)
		date = otherwise;
	else if (moment->kind == MOMENT_AFTER_START)
		date = first + date;
	else if (moment->kind == MOMENT_BEFORE_START)
		date = first - date;
	else if (moment->kind == MOMENT_BEFORE_END)
		date = last - date;
	if (date < 0)
		return 0;
	return date > MAX_DATE ? MAX_DATE : (int64_t)date;
}

static int64_t choose_step(const struct history_range *range)
{
	static const int64_t steps[] = { SECOND,      5 * SECOND, 15 * SECOND, MINUTE,	 5 * MINUTE,
					 15 * MINUTE, HOUR,	  4 * HOUR,    12 * HOUR };
	int64_t least = (range->to - range->from) / CHART_STEPS + 1;

	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		if (steps[i] >= least)
			return steps[i];
	}
	return round_date_up(least, DAY);
}

/* So that a step of a day begins at local midnight, or where the zone is not whole hours, near it.
 */
static int64_t local_origin(int64_t date)
{
	time_t seconds = date / SECOND;
	struct tm local = {};

	localtime_r(&seconds, &local);
	return round_date_down(-local.tm_gmtoff * SECOND, HOUR);
}

/* A clock that was once far ahead has left dates from which nobody means to count back. */
static int64_t believable_end(int64_t first, int64_t last)
{
	int64_t now = time(NULL) * SECOND;

	return first < now && last > now + HOUR ? now : last;
}

static struct history_range asked_range(const struct question *question, int64_t first,
					int64_t last)
{
	const struct selection *selection = &question->selection;
	bool counts_back = selection->from.kind == MOMENT_BEFORE_END || question->compare;
	int64_t end = believable_end(first, last), compared;
	struct history_range range = { .to = resolve(&selection->to, first, end,
						     counts_back ? end : last) };

	compared = range.to - (int64_t)question->compare;
	range.from = resolve(&selection->from, first, end,
			     question->compare && compared > first ? compared : first);
	if (selection->from.kind && selection->to.kind && range.from >= range.to)
		cli_usage_error(&history_command, "the range ends before it begins; swap the two");
	range.step = (int64_t)question->step;
	if (!range.step && question->html && question->kind != SUBJECT_STALL)
		range.step = choose_step(&range);
	range.origin = local_origin(range.from);
	return range;
}

static void warn_of_file(const char *path, int error)
{
	cli_warning("cannot read %s: %s; the other files answer without it%s", path,
		    history_strerror(error), error == HISTORY_CORRUPT ? "; you may remove it" : "");
}

static int explain(const char *name, const char *problem, int err)
{
	if (*problem)
		return cli_error("%s", problem);
	if (err == -ENODATA || err == -ENOENT)
		return cli_error(
			"%s holds no history; the service keeps one, and 'ptwho collect --replay CAPTURES --set history.directory=DIRECTORY' makes one",
			name);
	if (err == -ENOTDIR)
		return cli_error(
			"%s is no directory; name the history's directory, or read a capture with 'ptwho report'",
			name);
	if (err == -E2BIG)
		return cli_error(
			"a trend has at most %d steps, and all together %d; raise --step, or lower --limit",
			MAX_STEPS, MAX_POINTS);
	if (err == -EACCES) {
		cli_error("you may not read %s; try sudo", name);
		return EXIT_NO_PERMISSION;
	}
	return cli_error("cannot read %s: %s", name, strerror(-err));
}

static int present(const struct answer *answer, const struct history_range *asked)
{
	const struct question *question = answer->question;
	bool needs_exits = question->kind == SUBJECT_STALL || question->kind == SUBJECT_HOLDER;
	int status = 0;

	if (needs_exits && !(answer->range.flags & PTWHO_HOST_EXITS))
		return cli_error(
			"that time was recorded without VM exits and wakes, which stalls and holders are found by; do not set providers = no-exits");
	if (question->html)
		status = print_page(answer);
	else
		print_answer(answer);
	gaps_warn(answer, asked);
	if (!answer->selected_count && !answer->stall_count &&
	    selection_names_someone(&question->selection))
		cli_warning(
			"nothing in that time matches the selection; leave it out to see the names that exist");
	return status;
}

/* Returns an exit status, or -EAGAIN if the source asks for another try. */
static int try_to_answer(const struct question *question, struct history_source *source,
			 const char *name)
{
	struct history_range asked;
	struct answer answer;
	int64_t first, last;
	int result = source->extent(source, &first, &last);

	if (result)
		return result == -EAGAIN ? result : explain(name, source->problem, result);
	asked = asked_range(question, first, last);
	answer_init(&answer, question);
	answer.range = asked;
	result = asked.from < asked.to ? answer_find(&answer, source) : -ENODATA;
	if (!result)
		result = present(&answer, &asked);
	else if (result == -ENODATA && !*source->problem)
		result = cli_error("%s has no data for that time%s; it reaches from %s to %s", name,
				   question->hosts.count ? " and host" : "",
				   format_date(first).text, format_date(last).text);
	else if (result != -EAGAIN)
		result = explain(name, source->problem, result);
	answer_done(&answer);
	return result;
}

static bool has_host(const void *question, const char *host)
{
	return select_has_host(question, host);
}

static bool has_vm(const void *context, const struct subject *vm)
{
	const struct question *question = context;
	struct identity who = identity_of_subject(vm);

	return selection_has_vm(&question->selection.vms, &who);
}

static int open_server(const struct question *question, const struct server_settings *where,
		       struct history_source **ret)
{
	const struct selection *selection = &question->selection;
	struct remote_scope scope = { has_host, .context = question,
				      .selects = selection_names_someone(selection),
				      .selects_by_pid = selection->pids.count };
	struct clickhouse server;

	/* In the earlier period the VM may have had another name, on another host. */
	if (selection->vms.count && !question->compare && question->kind != SUBJECT_VM)
		scope.has_vm = has_vm;
	server_options_open(&history_command, where, &server);
	return history_open_server(&server, &scope, ret);
}

static int run(int argc, char **argv)
{
	struct server_settings where = {};
	struct question question = { SUBJECT_VM, MEASURE_TIME };
	const struct option_group groups[] = { { history_options, &question },
					       { select_options, &question.selection },
					       { output_options, &question.format },
					       { server_options, &where },
					       {} };
	int first = options_parse(&history_command, groups, argc, argv);
	const char *name = first < argc ? argv[first] : HISTORY_DIRECTORY;
	struct history_source *source;
	int result;

	if (argc - first > !where.url)
		cli_usage_error(&history_command, "history takes one directory, or --server");
	server_options_check(&history_command, &where);
	check_question(&question);
	if (where.url) {
		name = "the server";
		result = open_server(&question, &where, &source);
	} else {
		result = history_open_directory(name, warn_of_file, &source);
	}
	if (result)
		return explain(name, "", result);
	do
		result = try_to_answer(&question, source, name);
	while (result == -EAGAIN);
	source->close(source);
	return result;
}

const struct command history_command = {
	.name = "history",
	.summary = "Look back at the totals and stalls that the service has kept",
	.operands = "[DIRECTORY | --server URL]",
	.examples = "  ptwho history --by holder --vm web01 --from -1d\n"
		    "  ptwho history --sort steal --from -7d --step 6h\n"
		    "  ptwho history --by process --from -1d --compare 7d\n"
		    "  ptwho history --by stall --from -30d\n"
		    "  ptwho history --from -1d --html day.html\n"
		    "  ptwho history --server http://localhost:8123 --sort steal --from -7d\n",
	.details =
		"The default directory is " HISTORY_DIRECTORY ". Without --from and --to it\n"
		"sums all that is kept. A whole number as a time is in ns since 1970. A history\n"
		"has no VM's pid and no CPUs, so --vm takes no pid, and --cpus is refused.\n",
	.run = run,
};
