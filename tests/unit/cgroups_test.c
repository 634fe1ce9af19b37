// SPDX-License-Identifier: MIT
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "attrib/cgroups.h"
#include "util/cgroup_label.h"
#include "util/util.h"

#define ID  "3f4e5d6c7b8a0123456789abcdef0123456789abcdef0123456789abcdef0123"
#define POD "0f1e2d3c_4b5a_6978_8796_a5b4c3d2e1f0"

static void people_read_a_unit_a_container_or_a_pod(void **state)
{
	static const char *const cases[][2] = {
		{ "/", "/" },
		{ "/system.slice/nginx.service", "nginx.service" },
		{ "/machine.slice/machine-qemu\\x2d1\\x2dweb01.scope/libvirt/vcpu0",
		  "machine-qemu-1-web01.scope/libvirt/vcpu0" },
		{ "/system.slice/docker-" ID ".scope", "container 3f4e5d6c7b8a" },
		{ "/docker/" ID, "container 3f4e5d6c7b8a" },
		{ "/docker/" ID "/init.scope", "container 3f4e5d6c7b8a/init.scope" },
		{ "/machine.slice/libpod-conmon-" ID ".scope", "libpod-conmon-" ID ".scope" },
		{ "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod" POD
		  ".slice/cri-containerd-" ID ".scope",
		  "pod 0f1e2d3c/container 3f4e5d6c7b8a" },
		{ "/kubepods/besteffort/pod0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0", "pod 0f1e2d3c" },
		{ "/lxc/101/ns", "/lxc/101/ns" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_string_equal(cgroup_label(cases[i][0]).text, cases[i][1]);
}

static uint32_t get(struct cgroups *cgroups, uint32_t parent, const char *name)
{
	return cgroups_get(cgroups, parent, name, strlen(name));
}

static void a_long_path_is_cut_and_keeps_its_own_number(void **state)
{
	uint32_t number, deepest;
	struct cgroups cgroups;
	char name[256] = {};
	const char *path;

	memset(name, 'x', sizeof(name) - 1);
	cgroups_init(&cgroups);
	number = get(&cgroups, get(&cgroups, get(&cgroups, 0, ""), name), name);
	deepest = get(&cgroups, number, "a");
	assert_int_not_equal(deepest, get(&cgroups, number, "b"));
	path = cgroups_path(&cgroups, deepest);
	assert_string_equal(path + CGROUP_PATH_BYTES - sizeof("x..."), "x...");
	assert_int_equal(strlen(cgroup_label(path).text), sizeof(struct cgroup_label) - 1);
	cgroups_done(&cgroups);
}

static void a_path_is_forgotten_one_call_after_its_last_use(void **state)
{
	struct cgroups cgroups;
	uint32_t root, job;

	cgroups_init(&cgroups);
	root = get(&cgroups, 0, "");
	job = get(&cgroups, root, "job.service");
	cgroups_put(&cgroups, job);
	cgroups_forget_unused(&cgroups);
	assert_int_equal(get(&cgroups, root, "job.service"), job);

	cgroups_put(&cgroups, job);
	cgroups_forget_unused(&cgroups);
	assert_string_equal(cgroups_path(&cgroups, job), "/job.service");
	cgroups_forget_unused(&cgroups);
	assert_null(cgroups_path(&cgroups, job));
	assert_string_equal(cgroups_path(&cgroups, root), "/");
	assert_true(get(&cgroups, root, "job.service") > job);
	cgroups_done(&cgroups);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(people_read_a_unit_a_container_or_a_pod),
		cmocka_unit_test(a_long_path_is_cut_and_keeps_its_own_number),
		cmocka_unit_test(a_path_is_forgotten_one_call_after_its_last_use),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
