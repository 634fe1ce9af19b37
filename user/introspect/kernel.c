// SPDX-License-Identifier: MIT
#include "introspect/kernel.h"

#include <stdlib.h>
#include <string.h>

#include "introspect/btf_layout.h"
#include "introspect/infer.h"
#include "util/util.h"

#define MAX_GUEST_CPUS 1024

/* A CPU's static variables take less than this. */
#define MAX_PER_CPU_BYTES (1u << 20)

enum symbol {
	START_BTF,
	STOP_BTF,
	INIT_TASK,
	LAST_MM_CTX_ID,
	CURRENT_TASK,
	PCPU_HOT,
	PER_CPU_OFFSET,
	GETPID,
	MM_INIT,
	MM_INIT_ISRA,
	MM_INIT_CONSTPROP,
	SYMBOLS
};

static const char *const symbol_names[SYMBOLS] = {
	[START_BTF] = "__start_BTF",
	[STOP_BTF] = "__stop_BTF",
	[INIT_TASK] = "init_task",
	[LAST_MM_CTX_ID] = "last_mm_ctx_id",
	[CURRENT_TASK] = "current_task",
	[PCPU_HOT] = "pcpu_hot",
	[PER_CPU_OFFSET] = "__per_cpu_offset",
	[GETPID] = "__x64_sys_getpid",
	[MM_INIT] = "mm_init",
	/* gcc renames a function whose arguments it has changed. */
	[MM_INIT_ISRA] = "mm_init.isra.0",
	[MM_INIT_CONSTPROP] = "mm_init.constprop.0",
};

struct statements {
	uint64_t symbols[SYMBOLS];
	bool has_btf;
	uint16_t current_in_hot;
};

enum memory_trouble kernel_read_symbols(struct guest_memory *memory,
					const struct kernel_image *image, uint64_t lstar,
					struct kallsyms *ret)
{
	uint64_t size = image->rodata_bytes;
	uint8_t *bytes = size <= memory->budget ? malloc(size) : NULL;
	bool whole;

	if (!bytes)
		return MEMORY_NO_SYMBOLS;
	whole = memory_read(memory, image->rodata - image->shift, bytes, size);
	if (kallsyms_find(bytes, size, image->rodata, lstar, ret))
		return MEMORY_FINE;
	free(bytes);
	return whole ? MEMORY_NO_SYMBOLS : MEMORY_NOT_RESIDENT;
}

static enum memory_trouble read_statements(struct guest_memory *memory, uint64_t lstar,
					   struct guest_kernel *kernel, struct statements *stated)
{
	const struct kernel_image *image = &kernel->image;
	struct kallsyms kallsyms;
	enum memory_trouble trouble = kernel_read_symbols(memory, image, lstar, &kallsyms);
	uint64_t start, stop;

	if (trouble)
		return trouble;
	kallsyms_look_up(&kallsyms, symbol_names, SYMBOLS, stated->symbols);
	start = stated->symbols[START_BTF] - image->rodata;
	stop = stated->symbols[STOP_BTF] - image->rodata;
	stated->has_btf = start < stop && stop <= image->rodata_bytes &&
			  layout_from_btf(kallsyms.bytes + start, stop - start, &kernel->layout,
					  &stated->current_in_hot);
	free((void *)kallsyms.bytes);
	return MEMORY_FINE;
}

/* What BTF says has the last word: inference takes the fields to be in their usual order. */
static bool infer_the_rest(struct guest_memory *memory, const struct statements *stated,
			   struct guest_kernel *kernel)
{
	struct guest_layout *layout = &kernel->layout;
	struct guest_layout inferred = { .image_shift = layout->image_shift };
	const uint64_t *symbols = stated->symbols;

	layout->init_task = symbols[INIT_TASK];
	layout->last_mm_id = symbols[LAST_MM_CTX_ID];
	if (stated->has_btf && layout->init_task != NO_SYMBOL && layout->last_mm_id != NO_SYMBOL)
		return true;

	if (!infer_tasks(memory, &kernel->image, &inferred))
		return false;
	for (int i = MM_INIT; !infer_mm_ids(memory, symbols[i], &inferred); i++) {
		if (i == MM_INIT_CONSTPROP)
			return false;
	}
	layout->init_task = inferred.init_task;
	layout->last_mm_id = inferred.last_mm_id;
	if (!stated->has_btf)
		*layout = inferred;
	return true;
}

static void find_per_cpu(struct guest_memory *memory, const struct statements *stated,
			 struct guest_kernel *kernel)
{
	const uint64_t *symbols = stated->symbols;

	kernel->current_task = symbols[CURRENT_TASK];
	if (symbols[PCPU_HOT] != NO_SYMBOL && stated->has_btf)
		kernel->current_task = symbols[PCPU_HOT] + stated->current_in_hot;
	if (kernel->current_task == NO_SYMBOL)
		kernel->current_task = infer_current_task(memory, &kernel->image, symbols[GETPID]);
	kernel->per_cpu_offsets = symbols[PER_CPU_OFFSET];
	if (kernel->per_cpu_offsets == NO_SYMBOL)
		kernel->per_cpu_offsets =
			infer_per_cpu_offsets(memory, &kernel->image, symbols[GETPID]);
}

static uint64_t field(struct guest_memory *memory, const struct guest_layout *layout,
		      uint64_t object, uint16_t offset)
{
	return memory_word(memory, guest_physical(layout, object + offset));
}

static bool is_process(struct guest_memory *memory, const struct guest_layout *layout,
		       uint64_t task, uint32_t pid)
{
	return (uint32_t)field(memory, layout, task, layout->task.pid) == pid &&
	       (uint32_t)field(memory, layout, task, layout->task.tgid) == pid &&
	       field(memory, layout, task, layout->task.group_leader) == task &&
	       field(memory, layout, task, layout->task.real_parent) == layout->init_task;
}

/* Finds the direct map and kthreadd, and holds every offset against the first three tasks. */
static bool complete_and_check(struct guest_memory *memory, struct guest_kernel *kernel)
{
	struct guest_layout *layout = &kernel->layout;
	uint16_t tasks = layout->task.tasks;
	uint64_t init = field(memory, layout, layout->init_task, tasks) - tasks, mm, id, name;

	layout->direct_map = init - image_translate(memory, &kernel->image, init);
	layout->kthreadd = field(memory, layout, init, tasks) - tasks;
	name = field(memory, layout, layout->kthreadd, layout->task.comm);
	mm = field(memory, layout, init, layout->task.mm);
	id = field(memory, layout, mm, layout->mm.ctx_id);
	return is_process(memory, layout, layout->init_task, 0) &&
	       is_process(memory, layout, init, 1) &&
	       is_process(memory, layout, layout->kthreadd, 2) &&
	       !memcmp(&name, "kthreadd", sizeof(name)) &&
	       field(memory, layout, init, layout->task.active_mm) == mm && id > 1 &&
	       id <= field(memory, layout, layout->last_mm_id, 0) &&
	       !((field(memory, layout, field(memory, layout, mm, layout->mm.pgd), LAST_ENTRY) ^
		  memory_word(memory, kernel->image.root + LAST_ENTRY)) &
		 PTE_ADDRESS);
}

static bool has_current_task(struct guest_memory *memory, const struct guest_kernel *kernel)
{
	const struct guest_layout *layout = &kernel->layout;
	uint64_t first_cpu = field(memory, layout, kernel->per_cpu_offsets, 0);
	uint64_t task = field(memory, layout, first_cpu + kernel->current_task, 0);
	uint64_t leader = field(memory, layout, task, layout->task.group_leader);

	return leader && field(memory, layout, leader, layout->task.group_leader) == leader;
}

enum memory_trouble kernel_find(struct guest_memory *memory,
				const struct guest_registers *registers, struct guest_kernel *ret)
{
	struct statements stated = {};
	enum memory_trouble trouble;

	*ret = (struct guest_kernel){};
	memory->budget = KERNEL_SEARCH_BYTES;
	trouble = image_find(memory, registers, &ret->image);
	if (trouble)
		return trouble;
	ret->layout.image_shift = ret->image.shift;
	trouble = read_statements(memory, registers->lstar, ret, &stated);
	if (trouble)
		return trouble;
	if (!infer_the_rest(memory, &stated, ret) || !complete_and_check(memory, ret))
		return MEMORY_NO_LAYOUT;
	find_per_cpu(memory, &stated, ret);
	return has_current_task(memory, ret) ? MEMORY_FINE : MEMORY_NO_LAYOUT;
}

uint64_t kernel_find_current(struct guest_memory *memory, const struct guest_kernel *kernel,
			     uint64_t anchor)
{
	/*
	 * Until 6.14 per-CPU addresses count from the start of a CPU's area. Since then they are in
	 * the image, and the current task is among the first, well before KVM's variables.
	 */
	uint64_t first = is_in_image(kernel->current_task) ? kernel->current_task : 0;
	uint64_t offsets[MAX_GUEST_CPUS], nearest = MAX_PER_CPU_BYTES, found = 0;

	memory_read(memory, kernel->per_cpu_offsets - kernel->image.shift, offsets,
		    sizeof(offsets));
	for (size_t cpu = 0; cpu < MAX_GUEST_CPUS; cpu++) {
		uint64_t area = offsets[cpu] + first - kernel->layout.direct_map;

		/* Other variables follow the table, but their values are not so aligned. */
		if ((offsets[cpu] - offsets[0]) % PAGE_BYTES)
			break;
		if (anchor - area < nearest) {
			nearest = anchor - area;
			found = area - first + kernel->current_task;
		}
	}
	return found;
}
