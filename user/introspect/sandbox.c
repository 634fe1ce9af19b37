// SPDX-License-Identifier: MIT
#include "introspect/sandbox.h"

#include <errno.h>
#include <grp.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/audit.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>

#include "introspect/protocol.h"
#include "util/util.h"

#define NOBODY		 65534
#define MAX_MEMORY_BYTES (512u << 20)

#define LOAD(field)    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_##action)
#define ALLOW(call)    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), RETURN(ALLOW)

static int filter_calls(void)
{
	struct sock_filter filter[] = {
		LOAD(arch),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 1, 0),
		RETURN(KILL_PROCESS),
		LOAD(nr),
		ALLOW(pread64),
		ALLOW(read),
		ALLOW(write),
		ALLOW(ppoll),
		ALLOW(clock_gettime),
		ALLOW(brk),
		ALLOW(mremap),
		ALLOW(munmap),
		ALLOW(exit_group),
		ALLOW(restart_syscall),
		/* mmap(), but not of code. The C library copes with the rest failing. */
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mmap, 0, 3),
		LOAD(args[2]),
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 1, 0),
		RETURN(ALLOW),
		RETURN(ERRNO | EPERM),
	};

	return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		     &(struct sock_fprog){ ARRAY_SIZE(filter), filter });
}

int sandbox_enter(void)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct no_capabilities[2] = {};

	prctl(PR_SET_NAME, "ptwho-reader");
	for (int fd = 0; fd < READER_SOCKET; fd++)
		close(fd);
	closefrom(READER_FDS);
	/* The service's thread that starts us has a higher priority, for the sake of the rings. */
	if (getpriority(PRIO_PROCESS, 0) < 0)
		setpriority(PRIO_PROCESS, 0, 0);
	/* The service may not change its user. The filter leaves that user nothing to do anyway. */
	if ((setgroups(0, NULL) || setresgid(NOBODY, NOBODY, NOBODY) ||
	     setresuid(NOBODY, NOBODY, NOBODY)) &&
	    errno != EPERM && errno != EINVAL)
		return -errno;
	/* Not being dumpable keeps the guest's memory from core files and debuggers. */
	if (syscall(SYS_capset, &header, no_capabilities) || prctl(PR_SET_DUMPABLE, 0) ||
	    setrlimit(RLIMIT_AS, &(struct rlimit){ MAX_MEMORY_BYTES, MAX_MEMORY_BYTES }) ||
	    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || filter_calls())
		return -errno;
	return 0;
}
