// SPDX-License-Identifier: MIT
/* Asks the rig's PT model for its state, or for a fault. */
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

static int print_status(void)
{
	struct ptm_reply reply;

	for (unsigned int cpu = 0; (reply = ptm_request(PTM_QUERY, cpu, 0)).done; cpu++)
		printf("status cpu=%u trace_en=%u accesses=%u\n", cpu, reply.ebx, reply.ecx);
	return EXIT_SUCCESS;
}

static int send_request(enum ptm_request request, const char *subject, const char *ticks)
{
	if (!ptm_request(request, parse_number(subject, 0, UINT32_MAX),
			 ticks ? parse_number(ticks, 0, UINT32_MAX) : DEFAULT_OVERFLOW_TICKS)
		     .done)
		errx(EXIT_FAILURE, "there is no cpu %s", subject);
	return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	if (!ptm_request(PTM_QUERY, 0, 0).done)
		errx(EXIT_FAILURE, "this works only in the rig, and not in a guest");
	if (argc == 2 && strcmp(argv[1], "status") == 0)
		return print_status();

	for (size_t i = 0; i < sizeof(commands) / sizeof(*commands); i++) {
		enum ptm_request request = commands[i].request;

		if ((argc == 3 || (argc == 4 && request == PTM_FAULT_OVERFLOW)) &&
		    strcmp(argv[1], commands[i].name) == 0)
			return send_request(request, argv[2], argv[3]);
	}
	fputs(usage, stderr);
	return EXIT_USAGE;
}
