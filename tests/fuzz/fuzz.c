// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "cli/common/commands.h"
#include "fuzz/fuzz.h"
#include "util/io.h"
#include "util/util.h"

static const struct {
	const struct command *command;
	const char *options;
} readings[] = {
	{ &report_command, "" },
	{ &report_command, "--json --by thread" },
	{ &report_command, "--csv --by vcpu" },
	{ &report_command, "--by cpu --from 1ms --to -1ms" },
	{ &report_command, "--by exit,process" },
	{ &report_command, "--by task" },
	{ &report_command, "--html /dev/null" },
	{ &timeline_command, "--comm *a*" },
	{ &events_command, "--context --stacks --samples" },
	{ &events_command, "--json" },
	{ &info_command, "" },
	{ &packets_command, "--count --vm *" },
	{ &export_command, "--format perf -o /dev/null" },
	{ &export_command, "--format raw --cpu 0 -o /dev/null" },
	{ &report_command, "--by function" },
	{ &export_command, "--format folded --comm j* -o /dev/null" },
	{ &export_command, "--format perfetto --min-call 0 -o /dev/null" },
	{ &events_command, "--stacks --sample-period 1us --to 1ms" },
	{ &export_command, "--format perfetto -o /dev/null" },
	{ &report_command, "--by stall --min 100us" },
	{ &report_command, "--json --by cgroup --cgroup *.scope" },
	{ &top_command, "--json --interval 100ms --to 1s" },
	{ &export_command, "--format pprof -o /dev/null" },
};

const char *fuzz_file(const void *bytes, size_t size)
{
	static char path[32];
	static int fd;

	if (!fd) {
		fd = memfd_create("input", 0);
		snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	}
	require(!ftruncate(fd, 0) && !lseek(fd, 0, SEEK_SET) && !write_all(fd, bytes, size));
	return path;
}

uint8_t *fuzz_copy(const uint8_t *bytes, size_t size)
{
	uint8_t *copy = malloc(size ?: 1);

	require(copy);
	return memcpy(copy, bytes, size);
}

void fuzz_read(uint8_t choice, const void *bytes, size_t size)
{
	const struct command *command = readings[choice % ARRAY_SIZE(readings)].command;
	bool has_threads =
		command != &info_command && command != &packets_command && command != &top_command;
	char line[256], *rest = line, *argv[32] = {};
	int argc = 0;

	snprintf(line, sizeof(line), "%s %s %s %s", command->name,
		 readings[choice % ARRAY_SIZE(readings)].options, has_threads ? "--threads 1" : "",
		 fuzz_file(bytes, size));
	while ((argv[argc] = strtok_r(rest, " ", &rest)))
		argc++;
	command->run(argc, argv);
}

/* The linker puts the first between libFuzzer and the target, which it renames to the second. */
int timed_case(const uint8_t *data, size_t size) __asm__("__wrap_LLVMFuzzerTestOneInput");
int plain_case(const uint8_t *data, size_t size) __asm__("__real_LLVMFuzzerTestOneInput");

/* libFuzzer's own limit is by the clock, so on a busy machine it has to be generous. */
int timed_case(const uint8_t *data, size_t size)
{
	const char *limit = getenv("FUZZ_CASE_SECONDS");
	clock_t began = clock();
	int result = plain_case(data, size);

	require(!limit || clock() - began <= strtod(limit, NULL) * CLOCKS_PER_SEC);
	return result;
}
