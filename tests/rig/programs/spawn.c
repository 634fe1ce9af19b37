// SPDX-License-Identifier: MIT
/* Short-lived processes, each of which execs under a name of its own. */
#include <getopt.h>
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "burn.h"
#include "workload.h"

#define CHILD_FLAG "--as-child"

static const char usage[] =
	"usage: spawn [OPTIONS] COUNT\n"
	"  --prefix TEXT   names are TEXT0, TEXT1, ... (job)\n"
	"  --work US       how long each one computes (200)\n"
	"  --parallel N    how many live at a time (1)\n"
	"  --pin CPU,...   pin the processes to these CPUs in turn\n"
	"  --no-exec       compute in the forked copy, and never exec\n"
	"  --vfork         compute in the parent's address space too, before the exec\n"
	"  --from-thread   exec from a second thread, which takes over the first one's id\n";

static struct {
	const char *prefix;
	char *work;
	unsigned int count, parallel;
	struct list cpus;
	bool vfork, from_thread, no_exec;
} settings = { .prefix = "job", .work = "200", .parallel = 1 };

static void parse_arguments(int argc, char **argv)
{
	static const struct option options[] = {
		{ "prefix", required_argument, NULL, 'n' },
		{ "work", required_argument, NULL, 'w' },
		{ "parallel", required_argument, NULL, 'j' },
		{ "pin", required_argument, NULL, 'p' },
		{ "no-exec", no_argument, NULL, 'x' },
		{ "vfork", no_argument, NULL, 'v' },
		{ "from-thread", no_argument, NULL, 't' },
		{ 0 },
	};
	int option;

	while ((option = getopt_long(argc, argv, "", options, NULL)) != -1 && option != '?') {
		if (option == 'n')
			settings.prefix = optarg;
		else if (option == 'w')
			settings.work = optarg;
		else if (option == 'j')
			settings.parallel = parse_number(optarg, 1, 1000);
		else if (option == 'p')
			settings.cpus = parse_list(optarg, 0, CPU_SETSIZE - 1);
		else if (option == 'x')
			settings.no_exec = true;
		else if (option == 't')
			settings.from_thread = true;
		else
			settings.vfork = true;
	}
	if (option == '?' || optind != argc - 1) {
		fputs(usage, stderr);
		exit(EXIT_USAGE);
	}
	settings.count = parse_number(argv[optind], 1, 1000000);
}

static void reap(void)
{
	int status;

	if (wait(&status) < 0 || status)
		errx(EXIT_FAILURE, "a child failed");
}

static void *become(void *name)
{
	execl(name, name, CHILD_FLAG, settings.work, NULL);
	_exit(EXIT_FAILURE);
}

static pid_t start(char *name, unsigned int nth, unsigned long work)
{
	/* Sharing the parent's address space for a while is the point of --vfork. */
	// NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
	pid_t pid = settings.vfork ? vfork() : fork();

	if (pid == 0) {
		pthread_t second;

		pin(0, &settings.cpus, nth);
		if (settings.no_exec) {
			burn(work);
			_exit(EXIT_SUCCESS);
		}
		if (settings.vfork)
			burn(work);
		else if (settings.from_thread && !pthread_create(&second, NULL, become, name))
			pause();
		become(name);
	}
	// NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
	if (pid < 0)
		err(EXIT_FAILURE, "fork");
	return pid;
}

static char *name_of(unsigned int nth)
{
	static char name[NAME_MAX];

	snprintf(name, sizeof(name), "%s%u", settings.prefix, nth);
	return name;
}

int main(int argc, char **argv)
{
	char folder[] = "/tmp/spawn.XXXXXX";
	unsigned int alive = 0;
	unsigned long work;

	if (argc == 3 && strcmp(argv[1], CHILD_FLAG) == 0) {
		burn(parse_number(argv[2], 0, INT_MAX));
		return EXIT_SUCCESS;
	}
	parse_arguments(argc, argv);
	work = parse_number(settings.work, 0, INT_MAX);
	if (!mkdtemp(folder) || chdir(folder))
		err(EXIT_FAILURE, "%s", folder);

	/* A process is named after the path that it execs, even if that is a link. */
	for (unsigned int nth = 0; nth < settings.count; nth++, alive++) {
		char *name = name_of(nth);

		for (; alive >= settings.parallel; alive--)
			reap();
		if (symlink("/proc/self/exe", name))
			err(EXIT_FAILURE, "%s/%s", folder, name);
		printf("process pid=%d name=%s\n", start(name, nth, work), name);
	}
	while (alive--)
		reap();

	for (unsigned int nth = 0; nth < settings.count; nth++)
		unlink(name_of(nth));
	rmdir(folder);
	return EXIT_SUCCESS;
}
