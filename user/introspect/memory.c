// SPDX-License-Identifier: MIT
#include "introspect/memory.h"

#include <string.h>
#include <unistd.h>

#include "util/host.h"
#include "util/util.h"

#define PAGEMAP_PRESENT (1ull << 63)
#define PAGES_AT_ONCE	64

/* For this long, a page that was present is taken to be so still. */
#define PRESENT_NS NSEC_PER_MSEC

/* Fills @entries with pagemap's words for the @count pages from @first. */
static void look_up_pages(struct vmm_memory *vmm, uint64_t first, size_t count, uint64_t *entries)
{
	size_t wanted = count * sizeof(*entries), known = 0;
	uint64_t now = host_now();

	for (; known < count; known++) {
		const struct present_page *page = &vmm->present[(first + known) % KEPT_PAGES];

		if (page->number != first + known || page->until <= now)
			break;
		entries[known] = PAGEMAP_PRESENT;
	}
	if (known == count)
		return;
	if (pread(vmm->pagemap, entries, wanted, (off_t)(first * sizeof(*entries))) !=
	    (ssize_t)wanted)
		memset(entries, 0, wanted);
	for (size_t i = 0; i < count; i++) {
		uint64_t until = entries[i] & PAGEMAP_PRESENT ? now + PRESENT_NS : 0;

		vmm->present[(first + i) % KEPT_PAGES] = (struct present_page){ first + i, until };
	}
}

/* Reads up to the first page whose presence differs from the first one's. Returns how far. */
static size_t fetch_run(struct vmm_memory *vmm, uint64_t address, uint8_t *to, size_t size,
			bool *whole)
{
	uint64_t entries[PAGES_AT_ONCE] = {}, skipped = address % PAGE_BYTES;
	size_t pages = min_u64((skipped + size + PAGE_BYTES - 1) / PAGE_BYTES, PAGES_AT_ONCE);
	size_t alike = 1;

	look_up_pages(vmm, address / PAGE_BYTES, pages, entries);
	while (alike < pages && !((entries[alike] ^ entries[0]) & PAGEMAP_PRESENT))
		alike++;
	size = min_u64(size, alike * PAGE_BYTES - skipped);
	if (!(entries[0] & PAGEMAP_PRESENT) ||
	    pread(vmm->mem, to, size, (off_t)address) != (ssize_t)size) {
		memset(to, 0, size);
		*whole = false;
	}
	return size;
}

/*
 * Reading a page that is not present would allocate it or swap it in, so pagemap is asked first.
 * process_vm_readv() would also unshare what KSM has merged, and block under userfaultfd.
 */
static bool fetch(struct guest_memory *memory, uint64_t address, void *to, size_t size)
{
	struct vmm_memory *vmm = container_of(memory, struct vmm_memory, memory);
	bool whole = true;

	for (size_t done = 0; done < size;)
		done += fetch_run(vmm, address + done, (uint8_t *)to + done, size - done, &whole);
	return whole;
}

void vmm_memory_init(struct vmm_memory *vmm, int mem, int pagemap)
{
	*vmm = (struct vmm_memory){ { fetch }, mem, pagemap };
}

const struct guest_slot *guest_slot_of(const struct guest_slots *slots, uint64_t physical,
				       uint64_t size)
{
	for (size_t i = 0; i < MAX_GUEST_SLOTS && slots->slots[i].bytes; i++) {
		const struct guest_slot *slot = &slots->slots[i];

		if (size <= slot->bytes && physical - slot->start <= slot->bytes - size)
			return slot;
	}
	return NULL;
}

bool memory_read(struct guest_memory *memory, uint64_t physical, void *to, size_t size)
{
	const struct guest_slot *slot = guest_slot_of(&memory->slots, physical, size);
	bool affordable = size <= memory->budget;

	/* A read that fails is charged too, so that the budget bounds every loop that reads. */
	memory->budget -= min_u64(size, memory->budget);
	if (slot && affordable)
		return memory->fetch(memory, slot->host_address + (physical - slot->start), to,
				     size);
	memset(to, 0, size);
	return false;
}

uint64_t memory_word(struct guest_memory *memory, uint64_t physical)
{
	uint64_t word;

	return memory_read(memory, physical, &word, sizeof(word)) ? word : 0;
}
