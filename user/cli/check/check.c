// SPDX-License-Identifier: MIT
#include "cli/check/check.h"

#include <stdio.h>

#include "cli/common/commands.h"
#include "cli/common/json.h"
#include "cli/common/table.h"
#include "util/text.h"

static const char *const verdict_names[] = {
	[VERDICT_OK] = "ok",
	[VERDICT_WARNING] = "warning",
	[VERDICT_FAILED] = "failed",
	[VERDICT_SKIPPED] = "skipped",
};

static void print_line(const char *verdict, const char *name, const char *text)
{
	char clean[TEXT_CLEAN_BYTES(sizeof(((struct diagnosis *)NULL)->cause))];

	printf("%-9s%-13s%s\n", verdict, name,
	       text_clean(clean, sizeof(clean), text, strlen(text), true));
}

static void print_for_people(const struct checklist *list, bool selftest)
{
	if (selftest)
		puts("```\nptwho " PTWHO_VERSION " check --selftest");
	for (size_t i = 0; i < list->count; i++) {
		const struct finding *finding = &list->findings[i];

		print_line(verdict_names[finding->verdict], finding->name, finding->text.cause);
		if (finding->text.remedy[0])
			print_line("", "  remedy:", finding->text.remedy);
	}
	if (selftest)
		printf("```\nThe selftest %s. The block above is what a bug report needs.\n",
		       list->status ? "did not pass" : "passed");
	else
		puts(list->status ? "This machine cannot record." : "This machine can record.");
}

static void print_for_scripts(const struct checklist *list, enum output_format format)
{
	struct table *table = table_new(format);

	if (format == OUTPUT_JSON) {
		json_open(NULL, '{');
		json_text("version", PTWHO_VERSION);
		json_bool("ok", !list->status);
		json_open("checks", '[');
	}
	for (size_t i = 0; i < list->count; i++) {
		const struct finding *finding = &list->findings[i];

		table_text(table, "name", finding->name);
		table_text(table, "status", verdict_names[finding->verdict]);
		table_text(table, "detail", finding->text.cause);
		table_text(table, "remedy", finding->text.remedy[0] ? finding->text.remedy : NULL);
		(void)table_end_row(table);
	}
	table_finish(table);
	if (format == OUTPUT_JSON) {
		json_close(']');
		json_close('}');
	}
}

static const struct option_spec check_options[] = {
	{ "selftest", NULL, "Also trace a known workload, and verify who it says ran",
	  .set = option_flag },
	{},
};

static int run(int argc, char **argv)
{
	enum output_format format = OUTPUT_TABLE;
	struct checklist list = {};
	bool selftest = false;
	const struct option_group groups[] = {
		{ check_options, &selftest },
		{ output_options, &format },
		{},
	};
	int first = options_parse(&check_command, groups, argc, argv);

	if (first < argc)
		cli_usage_error(&check_command, "check takes no operand such as '%s'", argv[first]);
	check_prerequisites(&list);
	if (selftest && list.status)
		checklist_add(&list, "selftest", VERDICT_SKIPPED, "this machine cannot record");
	else if (selftest)
		check_selftest(&list);

	if (format == OUTPUT_TABLE)
		print_for_people(&list, selftest);
	else
		print_for_scripts(&list, format);
	free(list.findings);
	return list.status;
}

const struct command check_command = {
	.name = "check",
	.summary = "List what recording needs, and the remedy for what is missing",
	.examples = "  ptwho check\n"
		    "  ptwho check --selftest\n",
	.details = "The exit status is that of the first failure: 3 for no PT, 4 for no module,\n"
		   "5 for no permission, 6 if PT is busy, and otherwise 1.\n",
	.run = run,
};
