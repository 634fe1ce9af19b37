// SPDX-License-Identifier: MIT
#include <getopt.h>
#include <limits.h>
#include <stdio.h>

#include "vmm.h"

#define DEFAULT_DURATION_MS 100

static const char usage[] =
	"usage: vmm [OPTIONS], as in: vmm -name guest=web01,debug-threads=on --weights 3,1\n"
	"  -name, --id, -uuid, --vsock, --ignore TEXT\n"
	"                      ignored; they are for tools that read the command line\n"
	"  --guest NAME|PATH   guest-NAME beside vmm: spaces, or spaces32 for PAE (spaces)\n"
	"  --vcpus N           (1)\n"
	"  --duration MS       0 for no limit; SIGTERM ends it too (100, or 0 with --rounds)\n"
	"  --pin CPU,...       pin the vCPUs to these CPUs in turn\n"
	"  --migrate MS        this often, move each vCPU to the next CPU of --pin\n"
	"  --ready FILE        write a line there (a FIFO will do) once the vCPUs have started\n"
	"  --tsc-offset TICKS  the guest's TSC minus the host's (KVM starts it near zero)\n"
	"  --tsc-jump TICKS    add this to the offset half way through --duration\n"
	"  --tsc-khz KHZ       scale the guest's TSC; the host's runs at 200000\n"
	"  --io-sleep MS, --io-spin MS   how long it takes over the guest's first I/O exit\n"
	"  --vhost             send packets through vhost-net from a thread of its own\n"
	"For the guest:\n"
	"  --weights W,...     an address space for each, with that share of a round (1)\n"
	"  --slice US          the work for a weight of 1 (250)\n"
	"  --rounds N          end after this many rounds\n"
	"  --io N, --cpuid N   exits in each round: to vmm, and to KVM alone\n"
	"  --halt US           halt this long in each round, until an APIC timer interrupt\n"
	"  --argument N        for a guest's own use\n";

static const struct option options[] = {
	{ "name", required_argument, NULL, 'n' },
	{ "id", required_argument, NULL, 'n' },
	{ "uuid", required_argument, NULL, 'n' },
	{ "vsock", required_argument, NULL, 'n' },
	{ "ignore", required_argument, NULL, 'n' },
	{ "guest", required_argument, NULL, 'g' },
	{ "vcpus", required_argument, NULL, 'v' },
	{ "duration", required_argument, NULL, 'd' },
	{ "pin", required_argument, NULL, 'p' },
	{ "migrate", required_argument, NULL, 'm' },
	{ "ready", required_argument, NULL, 'y' },
	{ "tsc-offset", required_argument, NULL, 'o' },
	{ "tsc-jump", required_argument, NULL, 'j' },
	{ "tsc-khz", required_argument, NULL, 'k' },
	{ "io-sleep", required_argument, NULL, 'S' },
	{ "io-spin", required_argument, NULL, 'B' },
	{ "vhost", no_argument, NULL, 'V' },
	{ "weights", required_argument, NULL, 'w' },
	{ "slice", required_argument, NULL, 's' },
	{ "rounds", required_argument, NULL, 'r' },
	{ "io", required_argument, NULL, 'i' },
	{ "cpuid", required_argument, NULL, 'c' },
	{ "halt", required_argument, NULL, 'h' },
	{ "argument", required_argument, NULL, 'a' },
	{ 0 },
};

static void set_weights(struct guest_config *config, const char *text)
{
	struct list weights = parse_list(text, 1, 1000);

	_Static_assert(MAX_LIST <= GUEST_MAX_SPACES, "each weight needs an address space");
	config->spaces = weights.count;
	for (unsigned int i = 0; i < weights.count; i++)
		config->weight[i] = weights.at[i];
}

static void apply(struct settings *settings, int option, const char *value)
{
	switch (option) {
	case 'n':
		break;
	case 'g':
		settings->guest = value;
		break;
	case 'v':
		settings->vcpus = parse_number(value, 1, GUEST_MAX_VCPUS);
		break;
	case 'd':
		settings->duration_ms = parse_number(value, 0, INT_MAX);
		break;
	case 'p':
		settings->cpus = parse_list(value, 0, CPU_SETSIZE - 1);
		break;
	case 'm':
		settings->migrate_ms = parse_number(value, 1, INT_MAX);
		break;
	case 'y':
		settings->ready_file = value;
		break;
	case 'o':
		settings->sets_tsc_offset = true;
		settings->tsc_offset = parse_number(value, LLONG_MIN, LLONG_MAX);
		break;
	case 'j':
		settings->tsc_jump = parse_number(value, LLONG_MIN, LLONG_MAX);
		break;
	case 'k':
		settings->tsc_khz = parse_number(value, 1, INT_MAX);
		break;
	case 'S':
		settings->io_sleep_ms = parse_number(value, 1, INT_MAX);
		break;
	case 'B':
		settings->io_spin_ms = parse_number(value, 1, INT_MAX);
		break;
	case 'V':
		settings->vhost = true;
		break;
	case 'w':
		set_weights(&settings->config, value);
		break;
	case 's':
		settings->config.slice_us = parse_number(value, 0, 100000);
		break;
	case 'r':
		settings->config.rounds = parse_number(value, 1, INT_MAX);
		break;
	case 'i':
		settings->config.io_exits = parse_number(value, 0, INT_MAX);
		break;
	case 'c':
		settings->config.cpuid_exits = parse_number(value, 0, INT_MAX);
		break;
	case 'h':
		settings->config.halt_us = parse_number(value, 0, 4000000);
		break;
	case 'a':
		settings->config.argument = parse_number(value, 0, UINT32_MAX);
		break;
	default:
		fputs(usage, stderr);
		exit(EXIT_USAGE);
	}
}

void parse_arguments(int argc, char **argv, struct settings *settings)
{
	int option;

	*settings = (struct settings){
		.guest = "spaces",
		.vcpus = 1,
		.duration_ms = UINT_MAX,
		.config = { .slice_us = 250, .spaces = 1, .weight = { 1 } },
	};
	while ((option = getopt_long_only(argc, argv, "", options, NULL)) != -1)
		apply(settings, option, optarg);
	if (optind != argc)
		errx(EXIT_USAGE, "'%s' is not an option", argv[optind]);

	if (settings->duration_ms == UINT_MAX)
		settings->duration_ms = settings->config.rounds ? 0 : DEFAULT_DURATION_MS;
	if (settings->migrate_ms && settings->cpus.count < 2)
		errx(EXIT_USAGE, "--migrate needs --pin with two CPUs or more");
	if (settings->tsc_jump && settings->duration_ms < 2)
		errx(EXIT_USAGE, "--tsc-jump needs a --duration");
}
