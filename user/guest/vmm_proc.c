// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "guest/vm_name.h"
#include "guest/vmm_proc.h"
#include "util/cgroup_label.h"
#include "util/text.h"
#include "util/util.h"

#define MAX_FILE_BYTES (256u << 10)

/* The drain waits for this, and a cgroup with more processes is hardly that of one VM. */
#define MAX_UNIT_PROCESSES 64

void vmm_read_file(struct window *file, const char *path)
{
	*file = (struct window){ .fd = open(path, O_RDONLY | O_CLOEXEC) };
	if (file->fd < 0)
		return;
	if (window_fill(file, MAX_FILE_BYTES))
		file->size = 0;
	close(file->fd);
}

static void read_process_file(struct window *file, int32_t pid, const char *name)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	vmm_read_file(file, path);
}

/* Checks the comm: in another pid namespace, or after a quick exit, the pid may be another's. */
void vmm_read_own_file(struct window *file, const struct ptwho_vcpu *vcpu, const char *name)
{
	size_t length = strnlen(vcpu->vmm_comm, sizeof(vcpu->vmm_comm));
	struct window comm;

	read_process_file(file, vcpu->vm_pid, name);
	read_process_file(&comm, vcpu->vm_pid, "comm");
	if (comm.size != length + 1 || memcmp(comm.bytes, vcpu->vmm_comm, length) != 0)
		file->size = 0;
	window_done(&comm);
}

/* Copies the file's text up to its first NUL, and frees the window. */
static void take_text(char *to, size_t size, struct window *file)
{
	text_copy(to, size, file->size ? (const char *)file->bytes : "", file->size);
	window_done(file);
}

/* In clock ticks since the boot, or UINT64_MAX if the process is gone. */
static uint64_t start_time(int32_t pid)
{
	struct window file;
	char stat[1024];
	const char *at;

	read_process_file(&file, pid, "stat");
	take_text(stat, sizeof(stat), &file);
	/* It is field 22. Field 2 is the comm, which may hold any character. */
	at = strrchr(stat, ')');
	for (int field = 2; at && field < 22; field++)
		at = strchr(at + 1, ' ');
	return at ? strtoull(at, NULL, 10) : UINT64_MAX;
}

static bool matches(const char *pattern, const char *text)
{
	return !fnmatch(pattern, text, FNM_EXTMATCH);
}

/*
 * The comm of a script is the script's name, so the program counts too. The command line is not
 * read: that takes the process's mmap lock, for which the drain might wait long.
 */
static bool is_shell(int32_t pid)
{
	char comm[64], link[64], program[PATH_MAX] = "";
	struct window file;

	read_process_file(&file, pid, "comm");
	take_text(comm, sizeof(comm), &file);
	if (matches("?(a|ba|da|*.)sh\n", comm))
		return true;
	snprintf(link, sizeof(link), "/proc/%d/exe", pid);
	return readlink(link, program, sizeof(program) - 1) > 0 &&
	       matches("*/?(a|ba|da)sh?( ?deleted?)", program);
}

/*
 * Whether the cgroup began with the VMM, or with a script that starts it. In one that began with
 * cron, sshd or a manager of VMs, the VMM is only a visitor.
 */
static bool began_with(const char *cgroup, int32_t vm_pid)
{
	static const char *const mounts[] = { "/sys/fs/cgroup", "/sys/fs/cgroup/unified" };
	char path[PATH_MAX + 64], pids[MAX_UNIT_PROCESSES * sizeof("4194304\n")] = "", *end;
	uint64_t began = start_time(vm_pid);
	unsigned int count = 0;
	struct window file;
	int32_t pid;

	for (size_t i = 0; i < ARRAY_SIZE(mounts) && !*pids; i++) {
		snprintf(path, sizeof(path), "%s%s/cgroup.procs", mounts[i], cgroup);
		vmm_read_file(&file, path);
		take_text(pids, sizeof(pids), &file);
	}
	for (const char *at = pids; (pid = (int32_t)strtol(at, &end, 10)); at = end) {
		if (++count == MAX_UNIT_PROCESSES || (start_time(pid) < began && !is_shell(pid)))
			return false;
	}
	return count;
}

/* Logins and terminal windows, slices, and units for which systemd-run has made up a name. */
static bool is_anybodys(const char *cgroup)
{
	return matches("/", cgroup) || matches("*.slice", cgroup) ||
	       matches("/user.slice/*.scope", cgroup) ||
	       matches("*/@(init|session-*).scope", cgroup) ||
	       matches("*/run-@([ur]+([0-9a-f])|p+([0-9])-i+([0-9])).@(scope|service)", cgroup);
}

void vmm_find_unit(const struct ptwho_vcpu *vcpu, char ret[PTWHO_VM_NAME_BYTES])
{
	char lines[PATH_MAX] = "\n", *cgroup;
	struct cgroup_label label;
	struct window file;

	memset(ret, 0, PTWHO_VM_NAME_BYTES);
	vmm_read_own_file(&file, vcpu, "cgroup");
	take_text(lines + 1, sizeof(lines) - 1, &file);
	/* The line of cgroup v2. */
	cgroup = strstr(lines, "\n0::/");
	if (!cgroup)
		return;
	cgroup += strlen("\n0::");
	cgroup[strcspn(cgroup, "\n")] = '\0';

	label = cgroup_label(cgroup);
	/* A pod outlives the restarts of its containers. */
	if (matches("@(pod|container) *", label.text))
		vm_name_fit(ret, PTWHO_VM_NAME_BYTES, label.text, strcspn(label.text, "/"));
	else if (!is_anybodys(cgroup) && began_with(cgroup, vcpu->vm_pid))
		vm_name_fit(ret, PTWHO_VM_NAME_BYTES, label.text, strlen(label.text));
}
