// SPDX-License-Identifier: MIT
#include "introspect/image.h"

#include <string.h>

#include "util/util.h"

#define PTE_PRESENT  (1ull << 0)
#define PTE_WRITABLE (1ull << 1)
#define PTE_LARGE    (1ull << 7)
#define PTE_NX	     (1ull << 63)
#define ENTRIES	     512

/* KASLR moves the image by multiples of this, both virtually and physically. */
#define IMAGE_ALIGNMENT (2ull << 20)

/* The kernel's root is in its data, no further than this after its entry code. */
#define MAX_ROOT_DISTANCE (96ull << 20)

/* Memory may hold dead kernels, and the guest's own guests'. */
#define MAX_CANDIDATES 16

static unsigned int shift_of(unsigned int level)
{
	return 3 + 9 * level;
}

/* Descends to the entry for @address at level @last, or to a large page above it. 0 if absent. */
static uint64_t find_entry(struct guest_memory *memory, uint64_t table, unsigned int *level,
			   unsigned int last, uint64_t address)
{
	for (;; --*level) {
		uint64_t index = (address >> shift_of(*level)) % ENTRIES;
		uint64_t entry = memory_word(memory, table + index * sizeof(entry));

		if (!(entry & PTE_PRESENT))
			return 0;
		if (*level <= last || (*level <= 3 && entry & PTE_LARGE))
			return entry;
		table = entry & PTE_ADDRESS;
	}
}

static uint64_t translate(struct guest_memory *memory, uint64_t root, unsigned int level,
			  uint64_t address)
{
	uint64_t entry = find_entry(memory, root, &level, 1, address);
	uint64_t within = (1ull << shift_of(level)) - 1;

	return entry ? (entry & PTE_ADDRESS & ~within) | (address & within) : NOT_MAPPED;
}

uint64_t image_translate(struct guest_memory *memory, const struct kernel_image *image,
			 uint64_t address)
{
	return translate(memory, image->root, image->levels, address);
}

static bool is_entry_code(struct guest_memory *memory, uint64_t physical)
{
	static const uint8_t endbr64[] = { 0xf3, 0x0f, 0x1e, 0xfa },
			     swapgs[] = { 0x0f, 0x01, 0xf8 };
	uint8_t code[8];

	memory_read(memory, physical, code, sizeof(code));
	return !memcmp(code + (memcmp(code, endbr64, sizeof(endbr64)) ? 0 : sizeof(endbr64)),
		       swapgs, sizeof(swapgs));
}

/* The tables that the kernel boots on map its image too, but not all of memory. */
static bool has_direct_map(struct guest_memory *memory, uint64_t root)
{
	uint64_t entries[ENTRIES / 2 - 1];

	memory_read(memory, root + PAGE_BYTES / 2, entries, sizeof(entries));
	for (size_t i = 0; i < ARRAY_SIZE(entries); i++) {
		if (entries[i] & PTE_PRESENT)
			return true;
	}
	return false;
}

/* Looks for a page of the image that maps both itself and the entry code at physical @entry. */
static bool find_root(struct guest_memory *memory, uint64_t lstar, uint64_t entry,
		      struct kernel_image *image)
{
	uint64_t first = entry & ~(PAGE_BYTES - 1);

	image->shift = lstar - entry;
	for (uint64_t root = first; root - first < MAX_ROOT_DISTANCE && memory->budget;
	     root += PAGE_BYTES) {
		uint64_t last = memory_word(memory, root + LAST_ENTRY);

		/* The table below it is in the image too, which rules out most pages at once. */
		if (!(last & PTE_PRESENT) || (last & PTE_ADDRESS) - first >= MAX_ROOT_DISTANCE)
			continue;
		image->root = root;
		if (image_translate(memory, image, lstar) == entry &&
		    image_translate(memory, image, root + image->shift) == root &&
		    has_direct_map(memory, root))
			return true;
	}
	return false;
}

static enum memory_trouble search_all(struct guest_memory *memory, uint64_t lstar,
				      struct kernel_image *ret)
{
	struct kernel_image image = *ret;
	unsigned int candidates = 0, found = 0;

	for (size_t i = 0; i < MAX_GUEST_SLOTS; i++) {
		const struct guest_slot *slot = &memory->slots.slots[i];

		for (uint64_t at = (lstar - slot->start) % IMAGE_ALIGNMENT;
		     at < slot->bytes && memory->budget; at += IMAGE_ALIGNMENT) {
			if (!is_entry_code(memory, slot->start + at))
				continue;
			if (++candidates > MAX_CANDIDATES)
				return MEMORY_SEVERAL_KERNELS;
			if (find_root(memory, lstar, slot->start + at, &image) && !found++)
				*ret = image;
		}
	}
	if (found > 1)
		return MEMORY_SEVERAL_KERNELS;
	return found && memory->budget ? MEMORY_FINE : MEMORY_NO_KERNEL;
}

struct range {
	uint64_t start, bytes;
};

static void extend(struct range *run, struct kernel_image *image, uint64_t entry, uint64_t address,
		   uint64_t bytes)
{
	if ((entry & (PTE_PRESENT | PTE_WRITABLE | PTE_NX)) != (PTE_PRESENT | PTE_NX))
		return;
	if (run->start + run->bytes != address)
		*run = (struct range){ address };
	run->bytes += bytes;
	if (run->bytes > image->rodata_bytes) {
		image->rodata = run->start;
		image->rodata_bytes = run->bytes;
	}
}

/* It is the longest range of the image that can be neither written nor run. */
static void find_rodata(struct guest_memory *memory, struct kernel_image *image)
{
	unsigned int level = image->levels;
	uint64_t upper = find_entry(memory, image->root, &level, 3, GUEST_IMAGE_START);
	uint64_t directory[ENTRIES], table[ENTRIES];
	struct range run = {};

	memory_read(memory, upper & PTE_ADDRESS, directory, sizeof(directory));
	for (size_t i = 0; i < ENTRIES; i++) {
		uint64_t address = GUEST_IMAGE_START + i * IMAGE_ALIGNMENT;

		if (!(directory[i] & PTE_PRESENT) || directory[i] & PTE_LARGE) {
			extend(&run, image, directory[i], address, IMAGE_ALIGNMENT);
			continue;
		}
		memory_read(memory, directory[i] & PTE_ADDRESS, table, sizeof(table));
		for (size_t j = 0; j < ENTRIES; j++)
			extend(&run, image, table[j], address + j * PAGE_BYTES, PAGE_BYTES);
	}
}

enum memory_trouble image_find(struct guest_memory *memory, const struct guest_registers *registers,
			       struct kernel_image *ret)
{
	uint64_t lstar = registers->lstar, entry;

	*ret = (struct kernel_image){ .levels = registers->cr4 & CR4_LA57 ? 5 : 4 };
	if (!is_in_image(lstar))
		return MEMORY_NOT_LINUX;
	/* Even the user half of a PTI pair maps the entry code. */
	entry = translate(memory, registers->cr3 & PTE_ADDRESS, ret->levels, lstar);
	if (entry == NOT_MAPPED || !is_entry_code(memory, entry) ||
	    !find_root(memory, lstar, entry, ret)) {
		enum memory_trouble trouble = search_all(memory, lstar, ret);

		if (trouble)
			return trouble;
	}
	ret->pti =
		translate(memory, ret->root + PAGE_BYTES, ret->levels, lstar) == lstar - ret->shift;
	find_rodata(memory, ret);
	/* The kernel protects it only at the end of its boot. */
	return ret->rodata_bytes ? MEMORY_FINE : MEMORY_NO_KERNEL;
}
