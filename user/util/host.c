// SPDX-License-Identifier: MIT
#include "util/host.h"

#include <cpuid.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include <linux/capability.h>

#include "util/parse.h"
#include "util/util.h"

#define CPUID_1_ECX_VMX	       (1u << 5)
#define CPUID_1_ECX_HYPERVISOR (1u << 31)
#define CPUID_7_EBX_PT	       (1u << 25)
#define CPUID_HYPERVISOR_LEAF  0x40000000
#define CPUID_BRAND_LEAF       0x80000002

#define SECURE_BOOT_PATH "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"

static int64_t read_clock(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

uint64_t host_thread_time(void)
{
	return read_clock(CLOCK_THREAD_CPUTIME_ID);
}

uint64_t host_now(void)
{
	return read_clock(CLOCK_MONOTONIC);
}

static void fill_field(char *field, size_t size, const char *text)
{
	memcpy(field, text, strnlen(text, size));
}

static void read_boot_id(__u8 id[16])
{
	FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
	char digits[3];

	for (int i = 0; file && i < 16 && fscanf(file, "%2[0-9a-f]%*[-]", digits) == 1; i++)
		id[i] = strtoul(digits, NULL, 16);
	if (file)
		fclose(file);
}

void host_describe(struct ptwho_host *ret)
{
	struct utsname system = {};
	struct host_cpu cpu;

	(void)uname(&system);
	host_probe_cpu(&cpu);
	*ret = (struct ptwho_host){
		.realtime_offset = read_clock(CLOCK_REALTIME) - read_clock(CLOCK_MONOTONIC),
		.recorder = "ptwho " PTWHO_VERSION,
	};
	fill_field(ret->name, sizeof(ret->name), system.nodename);
	fill_field(ret->kernel, sizeof(ret->kernel), system.release);
	fill_field(ret->cpu_name, sizeof(ret->cpu_name), cpu.name);
	read_boot_id(ret->boot_id);
}

static void read_brand(char *name, size_t size)
{
	unsigned int words[13] = {};
	const char *brand = (const char *)words;

	for (size_t i = 0; i < 3; i++) {
		unsigned int *r = &words[4 * i];

		__get_cpuid(CPUID_BRAND_LEAF + i, &r[0], &r[1], &r[2], &r[3]);
	}
	snprintf(name, size, "%.48s", brand + strspn(brand, " "));
}

void host_probe_cpu(struct host_cpu *ret)
{
	unsigned int eax, ebx, ecx, edx;

	*ret = (struct host_cpu){};
	__cpuid(0, eax, ebx, ecx, edx);
	ret->intel = ebx == signature_INTEL_ebx;
	ret->pt = __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (ebx & CPUID_7_EBX_PT);
	__cpuid(1, eax, ebx, ecx, edx);
	ret->vmx = ecx & CPUID_1_ECX_VMX;
	ret->hypervisor = ecx & CPUID_1_ECX_HYPERVISOR;
	if (ret->hypervisor) {
		unsigned int words[3];

		__cpuid(CPUID_HYPERVISOR_LEAF, eax, words[0], words[1], words[2]);
		memcpy(ret->hypervisor_name, words, sizeof(words));
	}
	read_brand(ret->name, sizeof(ret->name));
}

/* The lowest limit of @cgroup, which is a path such as "/system.slice", and of those above it. */
static uint64_t cgroup_memory(char *cgroup)
{
	uint64_t lowest = UINT64_MAX, limit;

	for (;;) {
		char path[PATH_MAX], line[32], *slash = strrchr(cgroup, '/');

		snprintf(path, sizeof(path), "/sys/fs/cgroup%s/memory.max", cgroup);
		if (!host_read_line(path, line, sizeof(line)) && parse_number(line, &limit))
			lowest = min_u64(lowest, limit);
		if (!slash)
			return lowest;
		*slash = '\0';
	}
}

uint64_t host_memory(void)
{
	uint64_t bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
	FILE *cgroups = fopen("/proc/self/cgroup", "re");
	char line[PATH_MAX / 2];

	if (!cgroups)
		return bytes;
	while (fgets(line, sizeof(line), cgroups)) {
		line[strcspn(line, "\n")] = '\0';
		if (!strncmp(line, "0::", 3))
			bytes = min_u64(bytes, cgroup_memory(line + 3));
	}
	fclose(cgroups);
	return bytes;
}

bool host_kernel_at_least(unsigned long major, unsigned long minor)
{
	struct utsname system = {};
	unsigned long first;
	char *rest;

	(void)uname(&system);
	first = strtoul(system.release, &rest, 10);
	if (first != major)
		return first > major;
	return *rest == '.' && strtoul(rest + 1, NULL, 10) >= minor;
}

static ssize_t read_start(const char *path, void *buffer, size_t size)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t got;

	if (fd < 0)
		return -errno;
	got = read(fd, buffer, size);
	if (got < 0)
		got = -errno;
	close(fd);
	return got;
}

int host_read_line(const char *path, char *line, size_t size)
{
	ssize_t got = read_start(path, line, size - 1);

	line[got < 0 ? 0 : got] = '\0';
	line[strcspn(line, "\n")] = '\0';
	return got < 0 ? (int)got : 0;
}

static bool is_built_in(const char *module)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "/sys/module/%s/parameters", module);
	if (access(path, F_OK))
		return false;
	/* Only a loadable module has "holders", and has it for as long as it has parameters. */
	snprintf(path, sizeof(path), "/sys/module/%s/holders", module);
	return access(path, F_OK);
}

bool host_has_module(const char *name)
{
	char path[PATH_MAX], state[16];

	snprintf(path, sizeof(path), "/sys/module/%s/initstate", name);
	if (host_read_line(path, state, sizeof(state)))
		return is_built_in(name);
	return !strcmp(state, "live");
}

bool host_has_btf(const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "/sys/kernel/btf/%s", is_built_in(name) ? "vmlinux" : name);
	return !access(path, F_OK);
}

static bool is_capable(unsigned int capability)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};

	return !syscall(SYS_capget, &header, sets) &&
	       (sets[CAP_TO_INDEX(capability)].effective >> (capability % 32) & 1);
}

bool host_may_trace(void)
{
	return is_capable(CAP_SYS_ADMIN) || (is_capable(CAP_BPF) && is_capable(CAP_PERFMON));
}

/* See proc_map_files_lookup() and proc_map_files_get_link() in the kernel. */
bool host_may_open_mappings(void)
{
	return is_capable(CAP_SYS_PTRACE) &&
	       (is_capable(CAP_SYS_ADMIN) || is_capable(CAP_CHECKPOINT_RESTORE));
}

/* On Ubuntu, DKMS takes the key of the package shim-signed and makes none of its own. */
const char *host_dkms_certificate(void)
{
	static const char ubuntus[] = "/var/lib/shim-signed/mok/MOK.der";
	static const char own[] = "/var/lib/dkms/mok.pub";

	if (!access(own, F_OK))
		return own;
	return access(ubuntus, F_OK) ? NULL : ubuntus;
}

static bool is_switched_on(const char *parameter_path)
{
	char value[4];

	(void)host_read_line(parameter_path, value, sizeof(value));
	return value[0] == 'Y';
}

/* Each line is "NUMBER:CONTROLLERS:PATH". That of the v2 hierarchy has 0 and no controllers. */
struct host_cgroups host_cgroups(void)
{
	FILE *file = fopen("/proc/self/cgroup", "re");
	struct host_cgroups found = {};
	char *line = NULL;
	size_t room;

	if (!file)
		return found;
	while (getline(&line, &room, file) > 0) {
		char *rest = line, *number = strsep(&rest, ":"), *controllers = strsep(&rest, ":");

		found.has_v2 |= !strcmp(number, "0");
		while (controllers)
			found.has_v1_cpu |= !strcmp(strsep(&controllers, ","), "cpu");
	}
	free(line);
	fclose(file);
	return found;
}

bool host_has_ept(void)
{
	return is_switched_on("/sys/module/kvm_intel/parameters/ept");
}

enum host_lockdown host_lockdown(void)
{
	char modes[64];

	(void)host_read_line("/sys/kernel/security/lockdown", modes, sizeof(modes));
	if (strstr(modes, "[confidentiality]"))
		return HOST_LOCKDOWN_CONFIDENTIALITY;
	return strstr(modes, "[integrity]") ? HOST_LOCKDOWN_INTEGRITY : HOST_LOCKDOWN_NONE;
}

bool host_secure_boot(void)
{
	unsigned char variable[5] = {}; /* four bytes of attributes, then the value */

	return read_start(SECURE_BOOT_PATH, variable, sizeof(variable)) > 0 && variable[4] == 1;
}

bool host_demands_signatures(void)
{
	return is_switched_on("/sys/module/module/parameters/sig_enforce") ||
	       host_lockdown() != HOST_LOCKDOWN_NONE;
}
