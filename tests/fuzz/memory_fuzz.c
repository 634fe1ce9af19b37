// SPDX-License-Identifier: MIT
/* A guest's memory, as pieces of an address and a length of 32 bits each and then the bytes. */
#include <string.h>

#include <bpf/libbpf.h>

#include "fuzz/fuzz.h"
#include "introspect/btf_layout.h"
#include "introspect/kernel.h"
#include "introspect/tasks.h"
#include "util/util.h"

#define RAM_BYTES (4u << 20)

static uint8_t ram[RAM_BYTES];
static struct guest_kernel kernel;

static bool fetch(struct guest_memory *memory, uint64_t address, void *to, size_t size)
{
	require(address <= RAM_BYTES && size <= RAM_BYTES - address);
	memcpy(to, ram + address, size);
	return true;
}

static bool is_known(struct task_visitor *visitor, const struct ptwho_space *space)
{
	return space->id % 2;
}

static uint64_t last_cgroup;

static void take(struct task_visitor *visitor, const struct guest_sample *process)
{
	last_cgroup = process->cgroup;
}

static void lay_out(const uint8_t *data, size_t size, bool erase)
{
	for (size_t at = 0; at + 8 <= size;) {
		size_t address = half_word_at(data + at) % RAM_BYTES;
		size_t length = min_u64(half_word_at(data + at + 4),
					min_u64(size - at - 8, RAM_BYTES - address));

		if (erase)
			memset(ram + address, 0, length);
		else
			memcpy(ram + address, data + at + 8, length);
		at += 8 + length;
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const struct guest_registers registers = { 0xffffffff81000080, size % 2 ? 0x214000 : 0,
						   size % 16 == 3 ? CR4_LA57 : 0 };
	struct guest_memory memory = { fetch, { { { 0, RAM_BYTES } } } };
	struct task_visitor visitor = { is_known, take };
	char path[GUEST_CGROUP_BYTES];

	libbpf_set_print(NULL);
	lay_out(data, size, false);
	last_cgroup = 0;
	if (!kernel_find(&memory, &registers, &kernel)) {
		require(layout_is_bounded(&kernel.layout));
		kernel_find_current(&memory, &kernel, 0x110100);
		guest_tasks_walk_newest(&memory, &kernel.layout, &visitor,
					&(struct visited_tasks){});
		guest_tasks_walk(&memory, &kernel.layout, &visitor);
		memory.budget = CGROUP_PATHS_BYTES;
		if (guest_cgroup_path(&memory, &kernel.layout, last_cgroup, path))
			require(*path == '/' && strnlen(path, sizeof(path)) < sizeof(path));
	}
	lay_out(data, size, true);
	return 0;
}
