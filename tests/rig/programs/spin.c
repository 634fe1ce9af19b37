// SPDX-License-Identifier: MIT
/* A busy process, with named threads that share its address space. */
#include <getopt.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "burn.h"
#include "workload.h"

#define SLICE_US 500

static const char usage[] =
	"usage: spin [OPTIONS]\n"
	"  --name NAME      the process's name; other threads are NAME-1, NAME-2, ... (spin)\n"
	"  --threads N      counting the first (1)\n"
	"  --duration MS    (100)\n"
	"  --pin CPU,...    pin the threads to these CPUs in turn\n"
	"  --sleep US       sleep this long after every 500 us of work\n"
	"  --rename NAME    give the process this name half way\n";

static struct {
	const char *name, *rename;
	unsigned int threads, duration, sleep;
	struct list cpus;
} settings = { .name = "spin", .threads = 1, .duration = 100 };

static uint64_t start_ms;

static void parse_arguments(int argc, char **argv)
{
	static const struct option options[] = {
		{ "name", required_argument, NULL, 'n' },
		{ "threads", required_argument, NULL, 't' },
		{ "duration", required_argument, NULL, 'd' },
		{ "pin", required_argument, NULL, 'p' },
		{ "sleep", required_argument, NULL, 's' },
		{ "rename", required_argument, NULL, 'r' },
		{ 0 },
	};
	int option;

	while ((option = getopt_long(argc, argv, "", options, NULL)) != -1 && option != '?') {
		if (option == 'n')
			settings.name = optarg;
		else if (option == 't')
			settings.threads = parse_number(optarg, 1, MAX_LIST);
		else if (option == 'd')
			settings.duration = parse_number(optarg, 1, INT_MAX);
		else if (option == 'p')
			settings.cpus = parse_list(optarg, 0, CPU_SETSIZE - 1);
		else if (option == 's')
			settings.sleep = parse_number(optarg, 0, INT_MAX);
		else
			settings.rename = optarg;
	}
	if (option == '?' || optind != argc) {
		fputs(usage, stderr);
		exit(EXIT_USAGE);
	}
}

static void take_name(const char *name)
{
	prctl(PR_SET_NAME, name);
	printf("thread pid=%d tid=%d name=%s\n", getpid(), gettid(), name);
	fflush(stdout);
}

static void spin_until(unsigned int elapsed_ms)
{
	while (now_ms() - start_ms < elapsed_ms) {
		burn(SLICE_US);
		if (settings.sleep)
			usleep(settings.sleep);
	}
}

static void *run_thread(void *argument)
{
	unsigned int nth = (uintptr_t)argument;
	char name[NAME_MAX];

	snprintf(name, sizeof(name), "%s-%u", settings.name, nth);
	pin(0, &settings.cpus, nth);
	take_name(name);
	spin_until(settings.duration);
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t threads[MAX_LIST];
	uintptr_t started = 1;

	parse_arguments(argc, argv);
	take_name(settings.name);
	start_ms = now_ms();
	for (; started < settings.threads; started++) {
		errno = pthread_create(&threads[started], NULL, run_thread, (void *)started);
		if (errno)
			err(EXIT_FAILURE, "cannot start a thread");
	}
	pin(0, &settings.cpus, 0);

	if (settings.rename) {
		spin_until(settings.duration / 2);
		take_name(settings.rename);
	}
	spin_until(settings.duration);
	while (--started)
		pthread_join(threads[started], NULL);
	return EXIT_SUCCESS;
}
