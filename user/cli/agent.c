// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "agent/agent.h"
#include "agent/uplink.h"
#include "cli/common/commands.h"
#include "cli/common/options.h"
#include "cli/common/control.h"
#include "live/guests.h"
#include "live/sideband.h"
#include "util/host.h"
#include "util/parse.h"

#define PERIOD_MS   100
#define RING_BYTES  (2u << 20)
#define QUEUE_BYTES (256u << 10) /* for each CPU: more switches than a period could send */
#define NO_PORT	    UINT64_MAX

struct settings {
	const char *serial, *path;
	uint64_t vsock;
	uint64_t duration;
	bool images, no_switches;
};

struct run {
	const struct settings *settings;
	struct sideband *sideband;
	struct agent agent;
	int fd;	   /* or -1 */
	int state; /* the last that we told of: 0 for connected, or an error */
};

static const char *set_port(void *field, const char *value)
{
	uint64_t *port = field;

	return parse_number(value, port) && *port < UINT32_MAX ? NULL : "a port such as 7077";
}

static const struct option_spec agent_options[] = {
	{ "serial", "PORT", "A virtio-serial port's name or path (default " WIRE_PORT_NAME ")",
	  option_text, offsetof(struct settings, serial) },
	{ "vsock", "PORT", "Connect to this vsock port of the host", set_port,
	  offsetof(struct settings, vsock) },
	{ "output", "FILE", "Write a file for --guest-table; - is standard output", option_text,
	  offsetof(struct settings, path), 'o' },
	{ "images", NULL, "Also send where each process maps its code, for --guest-root",
	  option_flag, offsetof(struct settings, images) },
	{ "no-switches", NULL, "Do not follow switches: idle and kernel threads count as processes",
	  option_flag, offsetof(struct settings, no_switches) },
	{ "duration", "TIME", "Stop after this long", option_duration,
	  offsetof(struct settings, duration), 'd' },
	{},
};

static bool has_pti(void)
{
	FILE *file = fopen("/proc/cpuinfo", "re");
	bool found = false;
	char word[64];

	while (file && !found && fscanf(file, "%63s", word) == 1 && strcmp(word, "bogomips") != 0)
		found = !strcmp(word, "pti");
	if (file)
		fclose(file);
	return found;
}

/* The host knows a vCPU by its APIC id. Marks the CPUs that have one in @cpus. */
static int find_cpus(struct agent *agent, __u64 *cpus)
{
	FILE *file = fopen("/proc/cpuinfo", "re");
	unsigned long cpu = PTWHO_MAX_CPUS;
	char *line = NULL;
	size_t size = 0;
	int err = 0;

	while (file && !err && getline(&line, &size, file) > 0) {
		unsigned long value = strtoul(line + strcspn(line, "0123456789"), NULL, 10);

		if (!strncmp(line, "processor\t", strlen("processor\t")))
			cpu = value;
		if (strncmp(line, "apicid\t", strlen("apicid\t")) != 0 || cpu >= PTWHO_MAX_CPUS)
			continue;
		cpus[cpu / 64] |= 1ull << cpu % 64;
		err = switch_sender_add_cpu(&agent->sender, cpu, value);
	}
	free(line);
	if (file)
		fclose(file);
	return err;
}

static int cannot_watch(int err)
{
	const char *remedy = "or name this guest's processes in a CSV file for --guest-table";

	if (!host_may_trace()) {
		cli_error("no permission to load BPF programs; run the agent as root");
		return EXIT_NO_PERMISSION;
	}
	if (err == -ENODATA)
		return cli_error("the kernel has no BTF; use one with CONFIG_DEBUG_INFO_BTF, %s",
				 remedy);
	if (err == -EADDRNOTAVAIL)
		return cli_error(
			"the kernel does not tell where it maps memory; that takes CONFIG_KALLSYMS_ALL and kernel.kptr_restrict below 2");
	return cli_error(
		"cannot attach the BPF programs: %s; use Linux 6.1 or later with ftrace, %s",
		strerror(-err), remedy);
}

static void tell_state(struct run *run, int state)
{
	if (state == run->state)
		return;
	run->state = state;
	if (!state)
		cli_note("connected to the host");
	else if (state == -ENOTCONN || state == -EPIPE)
		cli_note("waiting for the host");
	else if (state == -ENOENT)
		cli_warning(
			"there is no virtio-serial port %s yet; add it to the VM, or use --vsock",
			run->settings->serial);
	else
		cli_warning("cannot reach the host: %s; trying again", strerror(-state));
}

static void disconnect(struct run *run, int err)
{
	close(run->fd);
	run->fd = -1;
	tell_state(run, err);
}

/* Returns whether a new connection to the host was made. */
static bool reconnect(struct run *run)
{
	const struct settings *settings = run->settings;
	int fd = settings->serial ? uplink_open_serial(settings->serial) :
				    uplink_open_vsock(settings->vsock);

	if (fd == -ENOTTY)
		cli_usage_error(&agent_command, "%s is no virtio-serial port; for a file, use -o",
				settings->serial);
	tell_state(run, fd < 0 ? fd : 0);
	run->fd = fd < 0 ? -1 : fd;
	return fd >= 0;
}

static int gather(struct run *run, bool restate)
{
	struct host_moment now = host_moment(0);
	struct agent *agent = &run->agent;
	int unfinished, err;

	agent_set_clock(agent, &now);
	unfinished = sideband_drain(run->sideband, &agent->sink);
	err = unfinished < 0 ? unfinished : 0;
	if (!err && agent_drop_cgroups(agent))
		err = sideband_dump(run->sideband, &agent->sink);
	/* The host takes messages in order, so no switch may come after a later name. */
	if (!err)
		err = sideband_drain_cpus(run->sideband, &agent->sink);
	if (!err && restate)
		err = agent_restate(agent);
	if (!err)
		err = agent_add_switches(agent, run->fd >= 0);
	return err || unfinished ? err : agent_vouch(agent);
}

/* Returns an exit status. An error on the channel to the host is not fatal: we connect again. */
static int send_round(struct run *run, bool restate)
{
	int err = gather(run, restate);

	if (err)
		return cli_error("cannot follow the processes: %s", strerror(-err));
	err = run->fd < 0 ? 0 : uplink_send(run->fd, &run->agent.outbox);
	message_list_empty(&run->agent.outbox);
	if (err && run->settings->path)
		return cli_error("cannot write %s: %s; what was written before can be read",
				 run->settings->path, strerror(-err));
	if (err)
		disconnect(run, err);
	return EXIT_SUCCESS;
}

/* Waits for one period. Returns whether the host needs the whole table again. */
static bool wait_for_round(struct run *run)
{
	int request = uplink_wait(run->settings->path ? -1 : run->fd, PERIOD_MS);

	if (request < 0)
		disconnect(run, request);
	return request > 0 || (!request && run->fd < 0 && reconnect(run));
}

static int stream(struct run *run)
{
	uint64_t duration = run->settings->duration, began = host_now();
	int status = send_round(run, run->fd >= 0 || reconnect(run));
	bool last = false;

	while (!status && !last) {
		bool restate = !control_wants_stop() && wait_for_round(run);

		last = control_wants_stop() || (duration && host_now() - began >= duration);
		status = send_round(run, restate);
	}
	return status;
}

static int open_file(struct run *run, const char *path)
{
	if (!strcmp(path, "-"))
		run->fd = dup(STDOUT_FILENO);
	else
		run->fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	if (run->fd < 0)
		return cli_error("cannot write %s: %s; choose another place with -o", path,
				 strerror(errno));
	cli_note("writing the table to %s", path);
	return EXIT_SUCCESS;
}

static int open_sideband(struct run *run)
{
	__u64 cpus[PTWHO_MAX_CPUS / 64] = {};
	struct sideband_config config = { SIDEBAND_PROCESSES, cpus, QUEUE_BYTES, RING_BYTES };
	unsigned int switches = 0;
	int err = run->settings->no_switches ? 0 : find_cpus(&run->agent, cpus);

	if (err)
		return err;
	if (map_count(&run->agent.sender.cpus))
		switches = SIDEBAND_SWITCHES;
	config.topics |= switches | (run->settings->images ? SIDEBAND_IMAGES : 0);
	err = sideband_open(&config, &run->sideband);
	if (!err || !switches)
		return err;

	/* Names alone need less of the kernel. */
	config.topics &= ~switches;
	err = sideband_open(&config, &run->sideband);
	if (!err)
		cli_warning(
			"cannot follow this kernel's switches, so its idle loop and kernel threads will count as processes");
	return err;
}

static int watch(const struct settings *settings)
{
	struct run run = { settings, .fd = -1, .state = 1 };
	struct host_moment now = host_moment(0);
	int status, err;

	control_catch_signals();
	agent_init(&run.agent, has_pti(), &now);
	/* The other half of what a table may hold is left to the names. */
	if (settings->path)
		run.agent.sender.max_total = GUEST_TABLE_MAX_BYTES / 2;
	err = open_sideband(&run);
	if (!err) {
		now = host_moment(0);
		agent_set_clock(&run.agent, &now);
		err = sideband_dump(run.sideband, &run.agent.sink);
	}
	status = err ? cannot_watch(err) : EXIT_SUCCESS;
	if (!status && settings->path)
		status = open_file(&run, settings->path);
	if (!status)
		status = stream(&run);

	if (run.fd >= 0)
		close(run.fd);
	sideband_close(run.sideband);
	agent_done(&run.agent);
	return status;
}

static int run(int argc, char **argv)
{
	struct settings settings = { .vsock = NO_PORT };
	const struct option_group groups[] = { { agent_options, &settings }, {} };
	int first = options_parse(&agent_command, groups, argc, argv);
	int choices = !!settings.serial + !!settings.path + (settings.vsock != NO_PORT);

	if (first < argc)
		cli_usage_error(&agent_command, "agent takes no operand, but got '%s'",
				argv[first]);
	if (choices > 1)
		cli_usage_error(&agent_command, "choose one of --serial, --vsock and --output");
	if (settings.path && !strcmp(settings.path, "-") && isatty(STDOUT_FILENO))
		cli_usage_error(&agent_command, "the table is binary; redirect it or use -o FILE");
	if (!choices)
		settings.serial = WIRE_PORT_NAME;
	return watch(&settings);
}

const struct command agent_command = {
	.name = "agent",
	.summary = "In a Linux guest, tell the host the names of its processes",
	.operands = "",
	.examples =
		"  ptwho agent                 # host: record --agent connect:/run/web01.sock\n"
		"  ptwho agent --vsock 7077    # host: record --agent vsock:7077\n"
		"  ptwho agent -o web01.names  # host: report --guest-table web01=web01.names\n",
	.details =
		"It needs root and a kernel with BTF, but neither PT nor the module. It sends each\n"
		"process's page-table root, pid, name and lifetime, and when each thread runs, with\n"
		"its name and cgroup. Without --images it sends nothing else. It runs until SIGINT\n"
		"or SIGTERM, and connects again whenever the host comes back.\n",
	.run = run,
};
