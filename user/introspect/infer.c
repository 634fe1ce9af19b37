// SPDX-License-Identifier: MIT
#include "introspect/infer.h"

#include <stdlib.h>
#include <string.h>

#include "introspect/kallsyms.h"
#include "util/util.h"

/* The fields that we need lie within this much of a task_struct, and of an mm_struct. */
#define TASK_BYTES 6144
#define MM_BYTES   512

/* init_task is near the start of the data, which follows the read-only data after some padding. */
#define MAX_DATA_BYTES (6u << 20)
#define CHUNK_BYTES    (64u << 10)

#define TEXT_BYTES (512u << 10)

/* real_parent and parent, and the lists of children and siblings, come before group_leader. */
#define PARENT_TO_LEADER 48

/* The first three tasks of the list, whose pids are 0, 1 and 2. */
struct first_tasks {
	uint8_t bytes[3][TASK_BYTES];
};

static uint64_t read_pointer(struct guest_memory *memory, const struct kernel_image *image,
			     uint64_t address)
{
	return memory_word(memory, image_translate(memory, image, address));
}

/* init_task is its own parent, in two fields, and its own leader. Its name is at @comm. */
static bool take_init_task(struct guest_memory *memory, const struct kernel_image *image,
			   uint64_t comm, struct guest_layout *layout)
{
	uint8_t bytes[TASK_BYTES - PTWHO_COMM_BYTES];
	uint64_t start = (comm & ~7ull) - sizeof(bytes);

	memory_read(memory, start - image->shift, bytes, sizeof(bytes));
	for (size_t at = 0; at + PARENT_TO_LEADER + 8 <= sizeof(bytes); at += 8) {
		uint64_t task = word_at(bytes + at);

		if (task <= start || task >= start + at || task % 8 ||
		    word_at(bytes + at + 8) != task ||
		    word_at(bytes + at + PARENT_TO_LEADER) != task)
			continue;
		layout->init_task = task;
		layout->task.real_parent = start + at - task;
		layout->task.group_leader = layout->task.real_parent + PARENT_TO_LEADER;
		layout->task.comm = comm - task;
		return true;
	}
	return false;
}

static bool find_init_task(struct guest_memory *memory, const struct kernel_image *image,
			   struct guest_layout *layout)
{
	static const char name[] = "swapper/0";
	uint64_t data = image->rodata + image->rodata_bytes;
	uint8_t bytes[CHUNK_BYTES + sizeof(name)];

	for (uint64_t at = data; at - data < MAX_DATA_BYTES; at += CHUNK_BYTES) {
		const uint8_t *found;

		/* The padding has been freed, so it may hold anything. It is no longer mapped. */
		if (image_translate(memory, image, at + CHUNK_BYTES - 1) == NOT_MAPPED)
			continue;
		memory_read(memory, at - image->shift, bytes, sizeof(bytes));
		found = memmem(bytes, sizeof(bytes), name, sizeof(name));
		if (found && take_init_task(memory, image, at + (found - bytes), layout))
			return true;
	}
	return false;
}

/* Two steps along the list of tasks lead to kthreadd. */
static bool find_list(struct guest_memory *memory, const struct kernel_image *image,
		      struct first_tasks *first, struct guest_layout *layout)
{
	memory_read(memory, layout->init_task - image->shift, first->bytes[0], TASK_BYTES);
	for (size_t at = 0; at < layout->task.real_parent; at += 8) {
		uint64_t init = word_at(first->bytes[0] + at), kthreadd, name;

		if (init >> 56 != 0xff || is_in_image(init))
			continue;
		kthreadd = read_pointer(memory, image, init);
		name = read_pointer(memory, image, kthreadd - at + layout->task.comm);
		if (memcmp(&name, "kthreadd", sizeof(name)) != 0)
			continue;
		layout->task.tasks = at;
		/* A task_struct may be shorter than this, and be the last thing in memory. */
		memory_read(memory, image_translate(memory, image, init - at), first->bytes[1],
			    layout->task.comm);
		memory_read(memory, image_translate(memory, image, kthreadd - at), first->bytes[2],
			    layout->task.comm);
		return true;
	}
	return false;
}

static bool find_pids(const struct first_tasks *first, struct guest_layout *layout)
{
	const uint64_t pair = 1ull << 32 | 1;

	for (size_t at = layout->task.real_parent; at > layout->task.tasks; at -= 4) {
		if (!word_at(first->bytes[0] + at) && word_at(first->bytes[1] + at) == pair &&
		    word_at(first->bytes[2] + at) == 2 * pair) {
			layout->task.pid = at;
			layout->task.tgid = at + 4;
			return true;
		}
	}
	return false;
}

/* Every root shares its last entry with the kernel's. */
static bool find_pgd(struct guest_memory *memory, const struct kernel_image *image, uint64_t mm,
		     struct guest_layout *layout)
{
	uint64_t shared = memory_word(memory, image->root + LAST_ENTRY) & PTE_ADDRESS;
	uint8_t bytes[MM_BYTES];

	memory_read(memory, image_translate(memory, image, mm), bytes, sizeof(bytes));
	for (size_t at = 0; at < sizeof(bytes); at += 8) {
		uint64_t pgd = word_at(bytes + at);

		if (pgd >> 56 == 0xff && pgd % PAGE_BYTES == 0 &&
		    (read_pointer(memory, image, pgd + LAST_ENTRY) & PTE_ADDRESS) == shared) {
			layout->mm.pgd = at;
			return true;
		}
	}
	return false;
}

/* Of the three, only pid 1 has an mm, and its active_mm is the same. */
static bool find_mm(struct guest_memory *memory, const struct kernel_image *image,
		    const struct first_tasks *first, struct guest_layout *layout)
{
	for (size_t at = layout->task.tasks; at < layout->task.pid; at += 8) {
		uint64_t mm = word_at(first->bytes[1] + at);

		if (mm && word_at(first->bytes[1] + at + 8) == mm &&
		    !word_at(first->bytes[0] + at) && !word_at(first->bytes[2] + at) &&
		    find_pgd(memory, image, mm, layout)) {
			layout->task.mm = at;
			layout->task.active_mm = at + 8;
			return true;
		}
	}
	return false;
}

/* start_time and start_boottime are read one after the other, and follow two counts of switches. */
static bool looks_like_start(const uint8_t *field)
{
	uint64_t start = word_at(field);

	return start >= 100 * NSEC_PER_USEC && word_at(field + 8) - start < 10 * NSEC_PER_MSEC &&
	       word_at(field - 16);
}

static void find_start_time(const struct first_tasks *first, struct guest_layout *layout)
{
	for (size_t at = layout->task.group_leader; at + 16 <= layout->task.comm; at += 8) {
		const uint8_t *idle = first->bytes[0] + at;

		if (word_at(idle) || word_at(idle + 8) || !word_at(idle - 8) ||
		    !looks_like_start(first->bytes[1] + at) ||
		    !looks_like_start(first->bytes[2] + at) ||
		    word_at(first->bytes[2] + at) - word_at(first->bytes[1] + at) > NSEC_PER_SEC)
			continue;
		layout->task.start_time = at;
		layout->task.nivcsw = at - 8;
		layout->task.nvcsw = at - 16;
	}
}

bool infer_tasks(struct guest_memory *memory, const struct kernel_image *image,
		 struct guest_layout *layout)
{
	struct first_tasks first = {};

	if (!find_init_task(memory, image, layout) || !find_list(memory, image, &first, layout) ||
	    !find_pids(&first, layout) || !find_mm(memory, image, &first, layout))
		return false;
	find_start_time(&first, layout);
	return true;
}

static int64_t displacement(const uint8_t *bytes)
{
	return (int32_t)half_word_at(bytes);
}

static bool is_rex_w(uint8_t byte)
{
	return (byte & 0xf8) == 0x48;
}

/* lock xadd %reg, last_mm_ctx_id(%rip); and soon mov %reg, ctx_id(%mm) */
bool infer_mm_ids(struct guest_memory *memory, uint64_t mm_init, struct guest_layout *layout)
{
	const size_t reach = 48;
	uint8_t code[2048];

	memory_read(memory, mm_init - layout->image_shift, code, sizeof(code));
	for (size_t at = 0; at + reach + 8 < sizeof(code); at++) {
		const uint8_t *add = code + at;

		/* With one CPU, the kernel has patched the lock prefix away. */
		if (!is_rex_w(add[0]) || add[1] != 0x0f || add[2] != 0xc1 ||
		    (add[3] & 0xc7) != 0x05)
			continue;
		for (const uint8_t *store = add + 8; store < add + reach; store++) {
			/* A base of %r12 takes one more byte. */
			uint32_t offset = half_word_at(store + 3 + ((store[2] & 7) == 4));

			if (!is_rex_w(store[0]) || (store[0] ^ add[0]) & 4 || store[1] != 0x89 ||
			    (store[2] & 0xf8) != (0x80 | (add[3] & 0x38)) || offset >= PAGE_BYTES)
				continue;
			layout->last_mm_id = mm_init + at + 8 + displacement(add + 4);
			layout->mm.ctx_id = offset;
			return true;
		}
	}
	return false;
}

/* mov %gs:current_task, %reg; with an absolute address, or one relative to %rip */
uint64_t infer_current_task(struct guest_memory *memory, const struct kernel_image *image,
			    uint64_t getpid)
{
	uint8_t code[64];

	memory_read(memory, getpid - image->shift, code, sizeof(code));
	for (size_t at = 0; at + 9 <= sizeof(code); at++) {
		const uint8_t *load = code + at;

		if (load[0] != 0x65 || !is_rex_w(load[1]) || load[2] != 0x8b)
			continue;
		if ((load[3] & 0xc7) == 0x04 && load[4] == 0x25)
			return displacement(load + 5);
		if ((load[3] & 0xc7) == 0x05)
			return getpid + at + 8 + displacement(load + 4);
	}
	return NO_SYMBOL;
}

/* add __per_cpu_offset(,%reg,8), %reg is by far the commonest addition of that form. */
uint64_t infer_per_cpu_offsets(struct guest_memory *memory, const struct kernel_image *image,
			       uint64_t text)
{
	uint8_t *code = malloc(TEXT_BYTES);
	uint64_t leader = NO_SYMBOL;
	size_t lead = 0;

	if (!code)
		return NO_SYMBOL;
	memory_read(memory, text - image->shift, code, TEXT_BYTES);
	/* Boyer and Moore's vote finds a majority in one pass. */
	for (const uint8_t *add = code; add + 8 <= code + TEXT_BYTES; add++) {
		if (add[1] != 0x03 || !is_rex_w(add[0]) || (add[2] & 0xc7) != 0x04 ||
		    (add[3] & 0xc7) != 0xc5)
			continue;
		if (!lead)
			leader = displacement(add + 4);
		lead += leader == (uint64_t)displacement(add + 4) ? 1 : -1;
	}
	free(code);
	return leader;
}
