// SPDX-License-Identifier: MIT
/* Changes its executable mappings in each way there is, forks, and prints the maps of both. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

#define PAGE 4096L
#define CODE (PROT_READ | PROT_EXEC)

static char *map(void *place, long pages, int protection, int fd, long first_page)
{
	int flags = MAP_PRIVATE | (fd < 0 ? MAP_ANONYMOUS : 0) | (place ? MAP_FIXED : 0);
	char *start = mmap(place, pages * PAGE, protection, flags, fd, first_page * PAGE);

	if (start == MAP_FAILED)
		err(EXIT_FAILURE, "mmap");
	return start;
}

static void print_maps(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512];

	if (!maps)
		err(EXIT_FAILURE, "/proc/self/maps");
	while (fgets(line, sizeof(line), maps))
		printf("%d %s", getpid(), line);
	fclose(maps);
	fflush(stdout);
}

int main(int argc, char **argv)
{
	int fd = argc == 2 ? open(argv[1], O_RDONLY) : -1;
	char *code;
	pid_t child;

	if (fd < 0)
		errx(EXIT_USAGE,
		     "usage: map-code FILE; the child is killed, and the parent gives 7");
	code = map(NULL, 12, CODE, fd, 2);
	munmap(code + 2 * PAGE, PAGE);
	map(code + 5 * PAGE, 1, PROT_READ, -1, 0);
	map(code + 8 * PAGE, 1, CODE, fd, 0);
	map(code + 2 * PAGE, 1, CODE, fd, 4); /* fills the hole, so that three mappings merge */
	munmap(map(NULL, 3, CODE, fd, 0), 3 * PAGE);
	mprotect(map(NULL, 2, PROT_READ | PROT_WRITE, -1, 0), PAGE, CODE);

	child = fork();
	if (!child) {
		munmap(code, PAGE);
		print_maps();
		raise(SIGKILL);
	}
	waitpid(child, NULL, 0);
	print_maps();
	return 7;
}
