// SPDX-License-Identifier: MIT
/*
 * Searches an image of a guest's memory as --introspect does, and prints what it finds. It reads
 * the image as it would a VMM's memory, after dropping the pages from HOLE_START to HOLE_END.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "introspect/kernel.h"
#include "introspect/tasks.h"
#include "util/host.h"

static struct vmm_memory vmm;
static struct guest_kernel kernel;

static bool is_known(struct task_visitor *visitor, const struct ptwho_space *space)
{
	return false;
}

static void print_process(struct task_visitor *visitor, const struct guest_sample *process)
{
	struct vmm_memory own = vmm;
	char path[GUEST_CGROUP_BYTES];
	bool has_path;

	own.memory.budget = CGROUP_PATHS_BYTES;
	has_path = guest_cgroup_path(&own.memory, &kernel.layout, process->cgroup, path);
	printf("process pid=%d comm=%.16s root=%llu cgroup=%s\n", process->pid, process->comm,
	       process->space.root, has_path ? path : "none");
}

static void print_layout(const struct guest_layout *layout)
{
	printf("layout init_task=%llu last_mm_id=%llu tasks=%u mm=%u active_mm=%u pid=%u tgid=%u "
	       "real_parent=%u group_leader=%u comm=%u start_time=%u nvcsw=%u nivcsw=%u pgd=%u "
	       "ctx_id=%u current_task=%" PRIu64 " per_cpu_offsets=%" PRIu64 "\n",
	       layout->init_task, layout->last_mm_id, layout->task.tasks, layout->task.mm,
	       layout->task.active_mm, layout->task.pid, layout->task.tgid,
	       layout->task.real_parent, layout->task.group_leader, layout->task.comm,
	       layout->task.start_time, layout->task.nvcsw, layout->task.nivcsw, layout->mm.pgd,
	       layout->mm.ctx_id, kernel.current_task, kernel.per_cpu_offsets);
}

static size_t present_pages(const char *ram, size_t size)
{
	size_t count = 0;

	for (size_t at = 0; at < size; at += PAGE_BYTES) {
		uint64_t entry;

		count += pread(vmm.pagemap, &entry, 8, (uintptr_t)(ram + at) / PAGE_BYTES * 8) ==
				 8 &&
			 entry >> 63;
	}
	return count;
}

int main(int argc, char **argv)
{
	int fd = argc >= 7 ? open(argv[1], O_RDONLY) : -1;
	size_t size = lseek(fd, 0, SEEK_END);
	uint64_t numbers[5], began;
	enum memory_trouble trouble;
	char *ram;

	if (fd < 0) {
		fputs("usage: find_kernel IMAGE LSTAR CR3 CR4 HOLE_START HOLE_END [GS_BASE...]\n",
		      stderr);
		return 2;
	}
	for (int i = 0; i < 5; i++)
		numbers[i] = strtoull(argv[2 + i], NULL, 0);
	ram = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, fd, 0);
	if (ram == MAP_FAILED || madvise(ram + numbers[3], numbers[4] - numbers[3], MADV_DONTNEED))
		return 1;
	vmm_memory_init(&vmm, open("/proc/self/mem", O_RDONLY),
			open("/proc/self/pagemap", O_RDONLY));
	vmm.memory.slots.slots[0] = (struct guest_slot){ 0, size, (uintptr_t)ram };

	began = host_thread_time();
	trouble = kernel_find(&vmm.memory,
			      &(struct guest_registers){ numbers[0], numbers[1], numbers[2] },
			      &kernel);
	printf("search trouble=%d bytes=%" PRIu64 " ns=%" PRIu64 " levels=%u pti=%d", trouble,
	       KERNEL_SEARCH_BYTES - vmm.memory.budget, host_thread_time() - began,
	       kernel.image.levels, kernel.image.pti);
	printf(" rodata=%" PRIu64 " rodata_bytes=%" PRIu64 " faulted_in=%zu\n",
	       kernel.image.rodata - kernel.image.shift, kernel.image.rodata_bytes,
	       present_pages(ram + numbers[3], numbers[4] - numbers[3]));
	print_layout(&kernel.layout);
	if (trouble)
		return 0;
	for (int i = 7; i < argc; i++) {
		uint64_t current = guest_physical(&kernel.layout,
						  strtoull(argv[i], NULL, 0) + kernel.current_task);

		printf("cpu current=%" PRIu64 " found=%" PRIu64 "\n", current,
		       kernel_find_current(&vmm.memory, &kernel, current + 0x8000));
	}
	guest_tasks_walk(&vmm.memory, &kernel.layout,
			 &(struct task_visitor){ is_known, print_process });
	return 0;
}
