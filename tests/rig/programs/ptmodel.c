// SPDX-License-Identifier: MIT
/* Asks the rig's PT model for its state, a fault or a defect. */
#include <stdio.h>

#include "rig/model/control.h"
#include "workload.h"

#define DEFAULT_OVERFLOW_TICKS 200000

static const char usage[] =
	"usage: ptmodel status                 each CPU's TraceEn, and its count of RTIT accesses\n"
	"       ptmodel overflow CPU [TICKS]   lose packets for that long (1 ms), then send OVF\n"
	"       ptmodel error CPU              set STATUS.Error\n"
	"       ptmodel lose CPU               clear TraceEn\n"
	"       ptmodel refuse CPU             raise #GP at the next write that sets TraceEn\n"
	"       ptmodel break CPU DEFECT [N]   give it a lasting defect; see docs/rig-model.md\n"
	"       ptmodel mend CPU               end all its defects\n"
	"       ptmodel hypervisor 0|1         set CPUID's hypervisor bit\n"
	"       ptmodel mark NUMBER            add a line to the truth log\n";

static const struct {
	const char *name;
	enum ptm_request request;
} commands[] = {
	{ "overflow", PTM_FAULT_OVERFLOW }, { "error", PTM_FAULT_ERROR },
	{ "lose", PTM_FAULT_LOST },	    { "refuse", PTM_FAULT_REFUSE },
	{ "hypervisor", PTM_HYPERVISOR },   { "mark", PTM_MARK },
};

static const char *const defects[PTM_DEFECTS] = {
	[PTM_MUTE] = "mute",
	[PTM_LATE_ERROR] = "late-error",
	[PTM_CORRUPT_REGION] = "corrupt-region",
	[PTM_CORRUPT_END] = "corrupt-end",
	[PTM_IGNORE_STOP] = "ignore-stop",
	[PTM_SKEW_TSC] = "skew-tsc",
	[PTM_DROP_WRAPS] = "drop-wraps",
	[PTM_DROP_PIP] = "drop-pip",
	[PTM_WRONG_PIP] = "wrong-pip",
	[PTM_WRONG_NR] = "wrong-nr",
	[PTM_LEAK_PCID] = "leak-pcid",
	[PTM_SLOW_CODE] = "slow-code",
	[PTM_SLOW_PIP] = "slow-pip",
	[PTM_SLOW_STOP] = "slow-stop",
};

static int print_status(void)
{
	struct ptm_reply reply;

	for (unsigned int cpu = 0; (reply = ptm_request(PTM_QUERY, cpu, 0)).done; cpu++)
		printf("status cpu=%u trace_en=%u accesses=%u\n", cpu, reply.ebx, reply.ecx);
	return EXIT_SUCCESS;
}

static int send_request(enum ptm_request request, const char *subject, const char *amount)
{
	if (!ptm_request(request, parse_number(subject, 0, UINT32_MAX),
			 amount ? parse_number(amount, 0, UINT32_MAX) : DEFAULT_OVERFLOW_TICKS)
		     .done)
		errx(EXIT_FAILURE, "there is no cpu %s", subject);
	return EXIT_SUCCESS;
}

static int plant_defect(const char *cpu, const char *name, const char *amount)
{
	for (int i = 0; i < PTM_DEFECTS; i++)
		if (strcmp(name, defects[i]) == 0)
			return send_request(PTM_DEFECT + i, cpu, amount ? amount : "1");
	errx(EXIT_USAGE, "there is no defect '%s'", name);
}

static int mend(const char *cpu)
{
	for (int i = 0; i < PTM_DEFECTS; i++)
		send_request(PTM_DEFECT + i, cpu, "0");
	return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	if (!ptm_request(PTM_QUERY, 0, 0).done)
		errx(EXIT_FAILURE, "this works only in the rig, and not in a guest");
	if (argc == 2 && strcmp(argv[1], "status") == 0)
		return print_status();
	if ((argc == 4 || argc == 5) && strcmp(argv[1], "break") == 0)
		return plant_defect(argv[2], argv[3], argv[4]);
	if (argc == 3 && strcmp(argv[1], "mend") == 0)
		return mend(argv[2]);

	for (size_t i = 0; i < sizeof(commands) / sizeof(*commands); i++) {
		enum ptm_request request = commands[i].request;

		if ((argc == 3 || (argc == 4 && request == PTM_FAULT_OVERFLOW)) &&
		    strcmp(argv[1], commands[i].name) == 0)
			return send_request(request, argv[2], argv[3]);
	}
	fputs(usage, stderr);
	return EXIT_USAGE;
}
