// SPDX-License-Identifier: MIT
/*
 * The simulated machine's end of a run.
 *
 *   rigctl ready            waits at the snapshot point, unpacks the input, prints the boot's
 * number rigctl run COMMAND...   relays its output, sends /work/out and ends the run with its
 * status rigctl kexec            boots /boot/vmlinuz, after which the script runs again
 *
 * Files travel as cpio archives. The simulator copies their data straight to and from mapped pages,
 * since under SMAP it walks the page tables for every byte that read() or write() copies.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <linux/reboot.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hypercall.h"

#define PAGE_SIZE    4096
#define CPIO_MAGIC   "070701"
#define CPIO_TRAILER "TRAILER!!!"

/* The "new ASCII" header: every field is eight hexadecimal digits. */
struct cpio_header {
	char magic[6];
	char inode[8], mode[8], uid[8], gid[8], links[8], mtime[8], size[8];
	char devices[4][8];
	char name_size[8], checksum[8];
};

static uint32_t hypercall(uint32_t request, uintptr_t first, size_t second)
{
	uint32_t result = RIG_LEAF;

	asm volatile("cpuid"
		     : "+a"(result), "+c"(request)
		     : "D"(first), "S"(second)
		     : "rbx", "rdx", "memory");
	return result;
}

static void transfer(uint32_t request, const void *data, size_t size)
{
	int advice = request == RIG_READ_INPUT ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
	const char *at = data;

	while (size) {
		size_t offset = (uintptr_t)at % PAGE_SIZE, moved;

		if (madvise((void *)(at - offset), offset + size, advice))
			err(1, "no room for a file; raise --memory");
		moved = hypercall(request, (uintptr_t)at, size);
		at += moved;
		size -= moved;
	}
}

static void transfer_file(uint32_t request, int fd, size_t size)
{
	int protection = request == RIG_READ_INPUT ? PROT_READ | PROT_WRITE : PROT_READ;
	void *data;

	if (!size)
		return;
	data = mmap(NULL, size, protection, MAP_SHARED, fd, 0);
	if (data == MAP_FAILED)
		err(1, "mmap");
	transfer(request, data, size);
	munmap(data, size);
}

/* Names and data both end on a multiple of four bytes. */
static void transfer_padding(uint32_t request, size_t size)
{
	char padding[4] = { 0 };

	transfer(request, padding, -size % 4);
}

static size_t parse_field(const char field[8])
{
	char digits[9] = { 0 };

	memcpy(digits, field, 8);
	return strtoul(digits, NULL, 16);
}

static void receive_text(char text[PATH_MAX], size_t size)
{
	if (size >= PATH_MAX)
		errx(1, "a name in the input is too long");
	transfer(RIG_READ_INPUT, text, size);
	text[size] = '\0';
}

static void receive_entry(const char *path, mode_t mode, size_t size)
{
	char target[PATH_MAX];
	int fd;

	if (S_ISDIR(mode)) {
		if (mkdir(path, mode) && errno != EEXIST)
			err(1, "%s", path);
		return;
	}
	if (unlink(path) && errno != ENOENT)
		err(1, "%s", path);
	if (S_ISLNK(mode)) {
		receive_text(target, size);
		if (symlink(target, path))
			err(1, "%s", path);
		return;
	}
	fd = open(path, O_RDWR | O_CREAT | O_EXCL, mode);
	if (fd < 0 || ftruncate(fd, (off_t)size))
		err(1, "%s", path);
	transfer_file(RIG_READ_INPUT, fd, size);
	close(fd);
}

static int ready(void)
{
	uint32_t boot;

	do
		boot = hypercall(RIG_READY, 0, 0);
	while (!boot);

	umask(0);
	if (chdir("/"))
		err(1, "/");
	for (;;) {
		struct cpio_header header = { 0 };
		char path[PATH_MAX];

		transfer(RIG_READ_INPUT, &header, sizeof(header));
		receive_text(path, parse_field(header.name_size));
		if (!strcmp(path, CPIO_TRAILER))
			break;
		transfer_padding(RIG_READ_INPUT, sizeof(header) + parse_field(header.name_size));
		receive_entry(path, parse_field(header.mode), parse_field(header.size));
		transfer_padding(RIG_READ_INPUT, parse_field(header.size));
	}
	printf("%u\n", boot);
	return 0;
}

static void send_header(const char *path, mode_t mode, size_t size)
{
	char header[sizeof(struct cpio_header) + 1];
	size_t name_size = strlen(path) + 1;

	snprintf(header, sizeof(header), CPIO_MAGIC "%08x%08x%016x%08x%08x%08x%032x%08x%08x", 0,
		 mode, 0, 1, 0, (uint32_t)size, 0, (uint32_t)name_size, 0);
	transfer(RIG_WRITE_OUTPUT, header, sizeof(struct cpio_header));
	transfer(RIG_WRITE_OUTPUT, path, name_size);
	transfer_padding(RIG_WRITE_OUTPUT, sizeof(struct cpio_header) + name_size);
}

/* Sends folders and regular files. Sockets, links and the like mean nothing outside. */
static int send_entry(const char *path, const struct stat *status, int type, struct FTW *where)
{
	if (S_ISDIR(status->st_mode) && where->level > 0) {
		send_header(path, status->st_mode, 0);
	} else if (S_ISREG(status->st_mode)) {
		int fd = open(path, O_RDONLY);

		if (fd < 0)
			err(1, "%s", path);
		send_header(path, status->st_mode, status->st_size);
		transfer_file(RIG_WRITE_OUTPUT, fd, status->st_size);
		transfer_padding(RIG_WRITE_OUTPUT, status->st_size);
		close(fd);
	}
	return 0;
}

/* Passes on what the pipe holds now, and no more: a background process may never stop writing. */
static void relay(int fd, uint32_t request)
{
	static char buffer[1 << 16];
	int pending = 0;

	ioctl(fd, FIONREAD, &pending);
	while (pending > 0) {
		ssize_t size = read(fd, buffer, sizeof(buffer));

		if (size < 0)
			err(1, "read");
		transfer(request, buffer, size);
		pending -= (int)size;
	}
}

static int run_and_relay(char **command)
{
	int out[2], errors[2], status, ended;
	struct pollfd events[3];
	pid_t child;

	if (pipe2(out, O_CLOEXEC) || pipe2(errors, O_CLOEXEC))
		err(1, "pipe");
	child = fork();
	if (!child) {
		setsid();
		dup2(out[1], STDOUT_FILENO);
		dup2(errors[1], STDERR_FILENO);
		execvp(command[0], command);
		err(127, "%s", command[0]);
	}
	ended = (int)syscall(SYS_pidfd_open, child, 0);
	if (ended < 0)
		err(1, "cannot start %s", command[0]);

	events[0] = (struct pollfd){ .fd = ended, .events = POLLIN };
	events[1] = (struct pollfd){ .fd = out[0], .events = POLLIN };
	events[2] = (struct pollfd){ .fd = errors[0], .events = POLLIN };
	while (!events[0].revents) {
		if (poll(events, 3, -1) < 0 && errno != EINTR)
			err(1, "poll");
		relay(out[0], RIG_WRITE_STDOUT);
		relay(errors[0], RIG_WRITE_STDERR);
	}
	if (waitpid(child, &status, 0) < 0)
		err(1, "wait");
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

/* When one of its tables is full, lockdep stops checking, and says so only at the debug level. */
static void check_lockdep(void)
{
	static const char complaint[] = "<3>BUG: lockdep has turned itself off\n";
	FILE *file = fopen("/proc/lockdep_stats", "r");
	char line[256];
	int on = 0;

	if (!file)
		return;
	while (fgets(line, sizeof(line), file))
		on |= strstr(line, " debug_locks:") && strstr(line, " 1\n");
	fclose(file);
	if (!on && write(open("/dev/kmsg", O_WRONLY), complaint, strlen(complaint)) < 0)
		err(1, "/dev/kmsg");
}

static int run(char **command)
{
	int status;

	hypercall(RIG_START, 0, 0);
	status = run_and_relay(command);
	check_lockdep();
	if (!chdir("/work/out") && nftw(".", send_entry, 16, FTW_PHYS))
		err(1, "/work/out");
	send_header(CPIO_TRAILER, 0, 0);
	return (int)hypercall(RIG_EXIT, status, 0);
}

static int kexec(void)
{
	int kernel = open("/boot/vmlinuz", O_RDONLY),
	    initramfs = open("/boot/initrd.img", O_RDONLY);
	FILE *file = fopen("/proc/cmdline", "r");
	char arguments[2048];

	if (kernel < 0 || initramfs < 0)
		errx(1, "/boot is empty; run the rig with --boot-files");
	if (!file || !fgets(arguments, sizeof(arguments), file))
		err(1, "/proc/cmdline");
	fclose(file);
	arguments[strcspn(arguments, "\n")] = '\0';
	if (!syscall(SYS_kexec_file_load, kernel, initramfs, strlen(arguments) + 1, arguments, 0))
		reboot(LINUX_REBOOT_CMD_KEXEC);
	err(1, "kexec");
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "ready"))
		return ready();
	if (argc > 2 && !strcmp(argv[1], "run"))
		return run(argv + 2);
	if (argc == 2 && !strcmp(argv[1], "kexec"))
		return kexec();
	errx(2, "usage: rigctl ready | run COMMAND... | kexec");
}
