// SPDX-License-Identifier: MIT
/* What bounds the reading of a guest's memory. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "introspect/devices.h"
#include "introspect/process.h"
#include "introspect/sandbox.h"
#include "util/util.h"

static bool is_kept(const char *path)
{
	struct guest_slot slots[] = { { 0, 0x2000, 0x10000 }, { 0x2000, 0x1000, 0x12000 } };
	char line[256];
	FILE *maps;

	snprintf(line, sizeof(line), "11000-12000 rw-s 00000000 00:05 7    %s\n", path);
	maps = fmemopen(line, strlen(line), "r");
	assert_non_null(maps);
	assert_true(drop_device_slots(maps, slots, ARRAY_SIZE(slots)));
	fclose(maps);
	assert_int_equal(slots[1].bytes, 0x1000);
	return slots[0].bytes;
}

static void slots_of_memory_are_kept_and_those_of_devices_are_not(void **state)
{
	static const char *const memory[] = { "",
					      "/dev/zero (deleted)",
					      "/dev/shm/vm",
					      "/dev/hugepages/vm",
					      "/dev/dax0.0",
					      "/memfd:ram (deleted)" };
	static const char *const devices[] = { "anon_inode:[vfio-device]",
					       "/dev/vfio/devices/vfio0",
					       "/dev/dri/renderD128",
					       "/jail/dev/vhost-vdpa-0",
					       "/dmabuf:",
					       "/sys/devices/pci0000:00/0000:00:02.0/resource0" };

	for (size_t i = 0; i < ARRAY_SIZE(memory); i++)
		assert_true(is_kept(memory[i]));
	for (size_t i = 0; i < ARRAY_SIZE(devices); i++)
		assert_false(is_kept(devices[i]));
}

static void maps_that_cannot_be_read_are_a_failure(void **state)
{
	FILE *folder = fopen("/", "re");

	assert_non_null(folder);
	assert_false(drop_device_slots(folder, NULL, 0));
	fclose(folder);
}

static void a_stopped_reader_is_reaped_later(void **state)
{
	struct reader_process process = { fork(), -1 };
	struct dying_readers dying = {};
	pid_t pid = process.pid;
	siginfo_t info;

	if (!pid) {
		pause();
		_exit(0);
	}
	assert_true(pid > 0);
	reader_process_stop(&process, &dying);
	assert_int_equal(waitid(P_PID, pid, &info, WEXITED | WNOWAIT), 0);
	dying_readers_reap(&dying);
	assert_int_equal(dying.count, 0);
	assert_int_equal(waitpid(pid, NULL, WNOHANG), -1);
	dying_readers_done(&dying);
}

static void shared_memory_counts_towards_the_sandboxs_limit(void **state)
{
	pid_t pid = fork();
	int status;

	if (!pid) {
		if (sandbox_enter())
			_exit(2);
		_exit(mmap(NULL, 512u << 20, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
			   0) != MAP_FAILED ||
		      errno != ENOMEM);
	}
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_int_equal(status, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(slots_of_memory_are_kept_and_those_of_devices_are_not),
		cmocka_unit_test(maps_that_cannot_be_read_are_a_failure),
		cmocka_unit_test(a_stopped_reader_is_reaped_later),
		cmocka_unit_test(shared_memory_counts_towards_the_sandboxs_limit),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
