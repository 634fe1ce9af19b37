// SPDX-License-Identifier: MIT
#include <string.h>
#include <time.h>

#include "cli/common/select_options.h"
#include "util/date.h"
#include "util/util.h"

/* A name may contain a comma, so the option is repeated and takes no list. */
const char *option_names(void *field, const char *value)
{
	struct name_list *list = field;

	if (!*value)
		return "a name";
	if (list->count == MAX_SELECTED)
		return "at most 64 of these; a pattern such as 'web*' stands for many";
	list->names[list->count++] = value;
	return NULL;
}

static const char *add_pids(void *field, const char *value)
{
	char *copy = cli_need(strdup(value)), *rest = copy;
	struct pid_list *list = field;
	bool sound = true;

	while (rest && sound) {
		uint64_t pid;

		sound = parse_number(strsep(&rest, ","), &pid) && pid <= INT32_MAX &&
			list->count < MAX_SELECTED;
		if (sound)
			list->pids[list->count++] = (int32_t)pid;
	}
	free(copy);
	return sound ? NULL : "up to 64 process or thread ids, such as 412,413";
}

static const char *set_moment(void *field, const char *value)
{
	bool has_sign = *value == '+' || *value == '-';
	struct moment *moment = field;
	struct timespec now;
	struct date_choice date;

	clock_gettime(CLOCK_REALTIME, &now);
	if (parse_number(value, &moment->value)) {
		moment->kind = MOMENT_CLOCK;
	} else if (!strncmp(value, "start-", 6) && parse_duration(value + 6, &moment->value)) {
		moment->kind = MOMENT_BEFORE_START;
	} else if ((has_sign || value[strspn(value, "0123456789.")]) &&
		   parse_duration(value + has_sign, &moment->value)) {
		moment->kind = *value == '-' ? MOMENT_BEFORE_END : MOMENT_AFTER_START;
	} else if (parse_date(value, now.tv_sec * (int64_t)NSEC_PER_SEC + now.tv_nsec, &date)) {
		*moment = (struct moment){ MOMENT_DATE, date.first > 0 ? date.first : 0 };
		if (date.last != date.first)
			cli_warning(
				"'%s' occurs twice, since summer time ends then; the first is taken, and the second is %s",
				value, format_exact_date(date.last).text);
	} else {
		return "a time after the start (1.5s), before the end (-5m), a date (2026-03-01 14:05, with a zone such as UTC or +0100 if it is not local) or a whole number as in --json";
	}
	return NULL;
}

#define FIELD(name) .offset = offsetof(struct selection, name)

const struct option_spec select_options[] = {
	{ "vm", "NAME|PID", "Only this VM, also by its vm_id; may be a pattern, and repeated",
	  option_names, FIELD(vms) },
	{ "pid", "LIST", "Only these processes or threads", add_pids, FIELD(pids) },
	{ "comm", "NAME", "Only processes or threads of this name; may be a pattern, and repeated",
	  option_names, FIELD(comms) },
	{ "cgroup", "PATTERN",
	  "Only this cgroup and those below it: a path, a unit or a container's id; may be repeated",
	  option_names, FIELD(cgroups) },
	{ "cpus", "LIST", "Only these CPUs, such as 0-3,8", option_cpus, FIELD(cpus) },
	{ "from", "TIME",
	  "Begin at 1.5s after the start, -5m before the end, a date such as '2026-03-01 14:05' or '1h ago', or a whole number as in --json",
	  set_moment, FIELD(from) },
	{ "to", "TIME", "End there", set_moment, FIELD(to) },
	{},
};
