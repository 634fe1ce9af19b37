/* SPDX-License-Identifier: MIT */
/*
 * Copies anonymous code, as a JIT compiler writes it, at the moments when user space would come too
 * late: as it is made executable and read-only ("sealed"), and as it ceases to be code.
 *
 * A process that exits has already left its address space by then, so the pages are found through
 * its page tables. That also skips quickly what a runtime has reserved but never used.
 */
#ifndef LIVE_BPF_CODE_PAGES_H
#define LIVE_BPF_CODE_PAGES_H

#include "live/bpf/thread.h"

#define PAGE_SHIFT 12
#define LEVEL_BITS 9

#define ENTRY_PRESENT (1ull << 0)
#define ENTRY_HUGE    (1ull << 7)
/* Linux's mark for a page that is there, but must fault. The entry's address is then inverted. */
#define ENTRY_PROT_NONE (1ull << 8)
#define ENTRY_ADDRESS	0x000ffffffffff000ull

/* With five levels of page tables, the map of all memory begins below this address. */
#define FOUR_LEVEL_KERNEL 0xffff800000000000ull

#define MAX_WALK_STEPS (1u << 20)
#define HASH_WORDS     16

/* The hash of each page's latest sealed copy. A compiler seals the same pages again and again. */
struct page_key {
	__u64 space_id, address;
};

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 16384);
	__uint(key_size, sizeof(struct page_key));
	__uint(value_size, sizeof(__u64));
} sealed_pages SEC(".maps");

enum occasion {
	COPY_AT_SEALING,
	COPY_AT_UNSEALING, /* it is as it was sealed, so we may have it already */
	COPY_AT_FREEING,
};

struct page_walk {
	struct ptwho_space space;
	__u64 address, end;
	__u64 bytes; /* the kernel's address of the page at .address */
	__u64 hash;
	enum occasion occasion;
};

/*
 * Returns the kernel's address of the page at walk->address, or 0 if there is none. *@ret_size is
 * the size of the aligned range for which the answer is the same.
 */
static __always_inline __u64 find_page(const struct page_walk *walk, __u64 *ret_size)
{
	bool has_five_levels = layout.page_offset_base < FOUR_LEVEL_KERNEL;
	__u64 table = walk->space.root;

#pragma unroll
	for (int level = 4; level >= 0; level--) {
		int shift = PAGE_SHIFT + level * LEVEL_BITS;
		__u64 index = walk->address >> shift & ((1 << LEVEL_BITS) - 1), entry = 0;

		if (level == 4 && !has_five_levels)
			continue;
		bpf_probe_read_kernel(&entry, sizeof(entry),
				      (__u64 *)(layout.page_offset_base + table) + index);
		if (!(entry & (ENTRY_PRESENT | ENTRY_PROT_NONE))) {
			*ret_size = 1ull << shift;
			return 0;
		}
		table = (entry & ENTRY_PRESENT ? entry : ~entry) & ENTRY_ADDRESS;
		if (level && entry & ENTRY_HUGE) {
			table = (table & -(1ull << shift)) |
				(walk->address & ((1ull << shift) - 1));
			break;
		}
	}
	*ret_size = PTWHO_PAGE_BYTES;
	return layout.page_offset_base + table;
}

static long hash_words(__u32 step, struct page_walk *walk)
{
	__u64 words[HASH_WORDS], hash = walk->hash;

	bpf_probe_read_kernel(words, sizeof(words), (char *)walk->bytes + step * sizeof(words));
#pragma unroll
	for (int i = 0; i < HASH_WORDS; i++)
		hash = (hash ^ hash >> 32 ^ words[i]) * 0x9e3779b97f4a7c15;
	walk->hash = hash;
	return 0;
}

static __always_inline void describe_page(struct ptwho_code_page *page,
					  const struct page_walk *walk, __u32 flags)
{
	*page = (struct ptwho_code_page){ walk->space.id, walk->address, flags,
					  (__u32)bpf_get_current_uid_gid() };
}

static __always_inline __u32 flags_of(enum occasion occasion)
{
	if (occasion == COPY_AT_SEALING)
		return PTWHO_PAGE_SEALED;
	return occasion == COPY_AT_FREEING ? PTWHO_PAGE_FREED : 0;
}

/* Code takes no more than half of the ring, since attribution depends on the other records. */
static __always_inline bool send_page(const struct page_walk *walk)
{
	struct ptwho_code_page *page;
	__u64 size;

	if (bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) + PTWHO_PAGE_BYTES >
	    bpf_ringbuf_query(&ring, BPF_RB_RING_SIZE) / 2)
		return false;
	page = ring_begin(PTWHO_RECORD_CODE_PAGE, sizeof(*page) + PTWHO_PAGE_BYTES);
	if (!page)
		return false;
	describe_page(page, walk, flags_of(walk->occasion));
	/* If the kernel has moved the page meanwhile, what we read may be another process's. */
	if (bpf_probe_read_kernel(page + 1, PTWHO_PAGE_BYTES, (void *)walk->bytes) ||
	    find_page(walk, &size) != walk->bytes) {
		bpf_ringbuf_discard((struct ptwho_record *)page - 1, BPF_RB_NO_WAKEUP);
		return false;
	}
	ring_end(page);
	return true;
}

static __always_inline void send_loss(const struct page_walk *walk)
{
	struct ptwho_code_page *page = ring_begin(PTWHO_RECORD_CODE_PAGE, sizeof(*page));

	if (page) {
		describe_page(page, walk, PTWHO_PAGE_LOST);
		ring_end(page);
	}
}

static __always_inline bool copy_page(struct page_walk *walk)
{
	struct page_key key = { walk->space.id, walk->address };
	const __u64 *known;

	if (walk->occasion == COPY_AT_UNSEALING)
		return bpf_map_lookup_elem(&sealed_pages, &key) || send_page(walk);
	if (walk->occasion == COPY_AT_FREEING) {
		bpf_map_delete_elem(&sealed_pages, &key);
		return send_page(walk);
	}
	walk->hash = 1;
	bpf_loop(PTWHO_PAGE_BYTES / sizeof(__u64) / HASH_WORDS, hash_words, walk, 0);
	known = bpf_map_lookup_elem(&sealed_pages, &key);
	if (known && *known == walk->hash)
		return true;
	if (!send_page(walk))
		return false;
	bpf_map_update_elem(&sealed_pages, &key, &walk->hash, BPF_ANY);
	return true;
}

static long copy_next(__u32 step, struct page_walk *walk)
{
	__u64 size;

	walk->bytes = find_page(walk, &size);
	if (walk->bytes && !copy_page(walk))
		return 1;
	walk->address = (walk->address | (size - 1)) + 1;
	return walk->address >= walk->end;
}

/* The caller holds a lock of @mm that keeps its page tables in place. */
static __always_inline void copy_code_pages(const struct mm_struct *mm, __u64 start, __u64 end,
					    enum occasion occasion)
{
	struct page_walk walk = { .address = start, .end = end };

	/*
	 * Linux 6.1's verifier checks a bpf_loop() callback with only one of the constants that can
	 * reach it, and removes the branches for the others. It cannot see through a helper's copy.
	 */
	bpf_probe_read_kernel(&walk.occasion, sizeof(occasion), &occasion);
	describe_space(&walk.space, mm, SELDOM);
	bpf_loop(MAX_WALK_STEPS, copy_next, &walk, 0);
	if (walk.address < end)
		send_loss(&walk);
}

#endif /* LIVE_BPF_CODE_PAGES_H */
