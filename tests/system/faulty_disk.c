// SPDX-License-Identifier: MIT
/*
 * For LD_PRELOAD: a disk with the faults that a test asks for, by files in the directory $FAULTS.
 *
 *	stall	writes to captures wait while it exists
 *	full	they store half of their bytes, and fail
 *	size	the disk has as many bytes as this file, for the one directory that is asked about
 *
 *	history-stall, history-full
 *		as the first two, for the files of a history
 *	history-kill
 *		SIGKILL comes in the middle of a write to one: the Nth, if this file has N bytes
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAGE_BYTES 4096

static bool has_fault(const char *name, struct stat *ret)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", getenv("FAULTS"), name);
	return !stat(path, ret);
}

static bool has_in_path(int fd, const char *text)
{
	char link[32], path[PATH_MAX] = "";

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	return readlink(link, path, sizeof(path) - 1) > 0 && strstr(path, text);
}

static bool is_capture(int fd)
{
	return has_in_path(fd, ".ptwho");
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved */
ssize_t write(int fd, const void *bytes, size_t size)
{
	struct stat fault;

	while (is_capture(fd) && has_fault("stall", &fault))
		usleep(10000);
	if (!is_capture(fd) || !has_fault("full", &fault))
		return syscall(SYS_write, fd, bytes, size);
	syscall(SYS_write, fd, bytes, size / 2);
	errno = ENOSPC;
	return -1;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
ssize_t pwrite64(int fd, const void *bytes, size_t size, off64_t offset)
{
	static _Atomic long writes;
	struct stat fault;
	bool kills;

	if (!has_in_path(fd, "Z.db"))
		return syscall(SYS_pwrite64, fd, bytes, size, offset);
	while (has_fault("history-stall", &fault))
		usleep(10000);
	kills = has_fault("history-kill", &fault) && ++writes == fault.st_size;
	if (!kills && !has_fault("history-full", &fault))
		return syscall(SYS_pwrite64, fd, bytes, size, offset);
	/* The kernel copies a page at a time, and looks for a fatal signal only between pages. */
	if ((offset + size - 1) / PAGE_BYTES > offset / PAGE_BYTES)
		syscall(SYS_pwrite64, fd, bytes, PAGE_BYTES - offset % PAGE_BYTES, offset);
	if (kills)
		kill(getpid(), SIGKILL);
	errno = ENOSPC;
	return -1;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int fstatvfs(int fd, struct statvfs *ret)
{
	struct stat disk, file;
	const struct dirent *entry;
	DIR *directory;

	*ret = (struct statvfs){ .f_frsize = 1 };
	if (!has_fault("size", &disk))
		return 0;
	ret->f_blocks = disk.st_size;
	directory = fdopendir(openat(fd, ".", O_RDONLY));
	while (directory && (entry = readdir(directory))) {
		if (!fstatat(fd, entry->d_name, &file, 0) && S_ISREG(file.st_mode))
			disk.st_size -= file.st_size;
	}
	ret->f_bavail = disk.st_size > 0 ? disk.st_size : 0;
	return directory ? closedir(directory) : -1;
}
