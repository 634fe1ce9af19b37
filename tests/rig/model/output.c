// SPDX-License-Identifier: MIT
/*
 * From bytes to memory: ToPA and single-range output (SDM 36.2.6).
 *
 * A byte gets its address as soon as it is made, so STOP and INT act at once. It reaches memory as
 * late as the manual allows: when TraceEn is cleared, or when the model has no more room.
 */
#include <inttypes.h>
#include <string.h>

#include "state.h"

/* How far ahead the model watches the table for edits; hardware may cache any number of entries. */
#define WATCHED_ENTRIES 2048
/* With single-entry ToPA the PMI comes this many bytes before the region is full. */
#define EARLY_PMI_BYTES 384

static uint64_t entry_index(const struct ptm_position *at)
{
	return FIELD(at->ptrs, PTRS_INDEX);
}

static uint64_t region_offset(const struct ptm_position *at)
{
	return FIELD(at->ptrs, PTRS_OFFSET);
}

static void step_to_next_entry(struct ptm_position *at)
{
	at->ptrs = (entry_index(at) + 1) << 7;
}

static bool read_entry(const struct ptm_position *at, uint64_t *entry)
{
	return ptm_host_read(at->base + entry_index(at) * sizeof(*entry), entry, sizeof(*entry));
}

/* Of the entries that the CPU may use from `at` on: up to the first STOP, or once round. */
static uint64_t digest_table(struct ptm_position at)
{
	const struct ptm_position first = at;
	uint64_t digest = 0, entry;

	if (at.base % PAGE_BYTES)
		return 0;
	for (int n = 0; n < WATCHED_ENTRIES && read_entry(&at, &entry); n++) {
		digest = (digest ^ entry) * 0x9e3779b97f4a7c15 + 1;
		if (entry & TOPA_STOP)
			break;
		if (entry & TOPA_END)
			at = (struct ptm_position){ .base = entry & PAGE_ADDRESS };
		else
			step_to_next_entry(&at);
		if (at.base == first.base && entry_index(&at) == entry_index(&first))
			break;
	}
	return digest;
}

/* The checks return the rule that was broken, or NULL. */
static const char *check_entry(const struct ptm_position *at, uint64_t entry)
{
	if (entry & ~(PAGE_ADDRESS | TOPA_SIZE | TOPA_STOP | TOPA_INT | TOPA_END))
		return "the entry has a reserved bit set";
	if (entry & TOPA_END && entry_index(at) == 0)
		return "END is in entry 0";
	if (entry & TOPA_END && entry & (TOPA_STOP | TOPA_INT))
		return "END comes with STOP or INT";
	return NULL;
}

static const char *check_single_entry(const struct ptm_position *at)
{
	struct ptm_position second = *at;
	uint64_t entry;

	step_to_next_entry(&second);
	if (entry_index(at) != 0 || !read_entry(&second, &entry) ||
	    (entry & ~TOPA_SIZE) != (at->base | TOPA_END))
		return "this CPU takes one region, then an END that points at the same table";
	return NULL;
}

static const char *check_region(const struct ptm_output *out)
{
	uint8_t byte;

	if (out->region % out->region_size)
		return "the region is not aligned to its size";
	if (region_offset(&out->at) >= out->region_size)
		return "the offset is not inside the region";
	if (!ptm_host_read(out->region, &byte, 1) ||
	    !ptm_host_read(out->region + out->region_size - 1, &byte, 1))
		return "the region is not RAM";
	return NULL;
}

static const char *load_topa_region(struct ptm_cpu *cpu)
{
	struct ptm_output *out = &cpu->output;
	const char *broken;

	/* At most twice, since END is illegal in entry 0. */
	for (;;) {
		if (out->at.base % PAGE_BYTES)
			return "the table is not aligned to 4 KiB";
		if (!read_entry(&out->at, &out->entry))
			return "the table is not RAM";
		broken = check_entry(&out->at, out->entry);
		if (broken)
			return broken;
		if (!(out->entry & TOPA_END))
			break;
		out->at.base = out->entry & PAGE_ADDRESS;
		out->at.ptrs &= PTRS_OFFSET;
	}
	out->region = out->entry & PAGE_ADDRESS;
	out->region_size = (uint64_t)PAGE_BYTES << FIELD(out->entry, TOPA_SIZE);
	broken = check_region(out);
	if (!broken && !(ptm_core(cpu)->outputs & OUTPUT_MANY_ENTRIES))
		broken = check_single_entry(&out->at);
	return broken;
}

static const char *load_single_range(struct ptm_output *out)
{
	out->entry = 0;
	out->region = out->at.base;
	out->region_size = (out->at.ptrs & PTRS_INDEX) + PTRS_ONES + 1;
	if (out->region_size & (out->region_size - 1))
		return "the mask is not contiguous";
	return check_region(out);
}

void ptm_output_halt(struct ptm_cpu *cpu, uint64_t status)
{
	cpu->rtit.status |= status;
	ptm_update_wants(cpu);
	ptm_log_event(cpu, status == STATUS_ERROR ? "error" : "stopped");
}

/* Hardware only sets STATUS.Error. No software means to cause that, so it fails the run too. */
static void load_region(struct ptm_cpu *cpu)
{
	struct ptm_output *out = &cpu->output;
	const char *broken =
		cpu->rtit.ctl & CTL_TOPA ? load_topa_region(cpu) : load_single_range(out);

	if (!broken)
		return;
	ptm_fail(cpu, "output error at base %#" PRIx64 ", pointers %#" PRIx64 ": %s", out->at.base,
		 out->at.ptrs, broken);
	ptm_output_halt(cpu, STATUS_ERROR);
}

void ptm_output_start(struct ptm_cpu *cpu)
{
	struct ptm_output *out = &cpu->output;

	out->start = out->at;
	if (cpu->rtit.ctl & CTL_TOPA)
		out->table_digest = digest_table(out->start);
	if (ptm_trigger_en(cpu))
		load_region(cpu);
}

static void write_held(struct ptm_cpu *cpu)
{
	struct ptm_output *out = &cpu->output;
	const uint8_t *bytes = out->held;

	for (uint32_t i = 0; i < out->held_pieces; bytes += out->pieces[i++].size)
		if (!ptm_host_write(out->pieces[i].address, bytes, out->pieces[i].size))
			ptm_fail(cpu, "output to %#" PRIx64 ", which is not RAM",
				 out->pieces[i].address);
	out->held_pieces = 0;
	out->held_bytes = 0;
}

void ptm_output_finish(struct ptm_cpu *cpu)
{
	struct ptm_output *out = &cpu->output;

	if (cpu->rtit.ctl & CTL_TOPA && digest_table(out->start) != out->table_digest)
		ptm_fail(cpu, "the ToPA table at %#" PRIx64 " was edited while TraceEn was set",
			 out->start.base);
	write_held(cpu);
}

static bool extends_last_piece(const struct ptm_output *out, uint64_t address)
{
	uint32_t last = out->held_pieces - 1;

	return out->held_pieces && address % PAGE_BYTES &&
	       out->pieces[last].address + out->pieces[last].size == address;
}

static void hold(struct ptm_cpu *cpu, uint64_t address, const uint8_t *bytes, size_t size)
{
	struct ptm_output *out = &cpu->output;

	if (out->held_bytes + size > sizeof(out->held) ||
	    out->held_pieces == ARRAY_SIZE(out->pieces))
		write_held(cpu);
	if (!extends_last_piece(out, address)) {
		out->pieces[out->held_pieces].address = address;
		out->pieces[out->held_pieces++].size = 0;
	}
	out->pieces[out->held_pieces - 1].size += size;
	memcpy(out->held + out->held_bytes, bytes, size);
	if (out->corrupts_next_byte)
		out->held[out->held_bytes] ^= 0x10;
	out->corrupts_next_byte = false;
	out->held_bytes += size;
}

static void leave_full_region(struct ptm_cpu *cpu)
{
	struct ptm_output *out = &cpu->output;

	if (!(cpu->rtit.ctl & CTL_TOPA)) {
		out->at.ptrs &= ~PTRS_OFFSET;
	} else if (out->entry & TOPA_STOP && !cpu->defects[PTM_IGNORE_STOP]) {
		/* The position stays at the region's end, where it is illegal to start again. */
		ptm_output_halt(cpu, STATUS_STOPPED);
	} else {
		step_to_next_entry(&out->at);
		load_region(cpu);
		/* Only an END leads to entry 0. */
		out->corrupts_next_byte = cpu->defects[PTM_CORRUPT_REGION] ||
					  (cpu->defects[PTM_CORRUPT_END] && !entry_index(&out->at));
	}
}

static bool reaches_pmi(const struct ptm_cpu *cpu, uint64_t offset, size_t size)
{
	uint64_t mark = cpu->output.region_size;

	if (!(cpu->output.entry & TOPA_INT))
		return false;
	if (!(ptm_core(cpu)->outputs & OUTPUT_MANY_ENTRIES))
		mark -= EARLY_PMI_BYTES;
	return offset < mark && offset + size >= mark;
}

void ptm_output_put(struct ptm_cpu *cpu, const uint8_t *bytes, size_t size)
{
	struct ptm_output *out = &cpu->output;

	while (size && ptm_trigger_en(cpu)) {
		uint64_t offset = region_offset(&out->at);
		uint64_t unit = out->region_size < PAGE_BYTES ? out->region_size : PAGE_BYTES;
		uint64_t room = unit - offset % unit;
		size_t part = size < room ? size : room;
		bool interrupts = reaches_pmi(cpu, offset, part);

		hold(cpu, out->region + offset, bytes, part);
		out->at.ptrs += (uint64_t)part << 32;
		cpu->rtit.byte_count += part;
		bytes += part;
		size -= part;
		if (offset + part == out->region_size)
			leave_full_region(cpu);
		if (interrupts)
			ptm_pmu_interrupt(cpu);
	}
}
