// SPDX-License-Identifier: MIT
/*
 * The fast scan has three gaits. A context-mode trace, and the PSB+ of any, is nearly all marks
 * and is walked packet by packet. Long runs of branches are skimmed. Branches that are mixed with
 * CYC or MTC packets go in batches.
 */
#include "packet/lanes.h"
#include "packet/marks.h"

#if HAVE_LANES

/* Leaving and entering the skim costs about as much as a batch takes for this many bytes. */
#define SKIM_WORTH_BYTES 256

/*
 * After a mark, takes CYC and PIP in turn, each CYC of up to four bytes, and returns where that
 * ends. The next CYC is loaded before this one's size is known, which halves the chain between the
 * two.
 */
static ALWAYS_INLINE LANES_CODE size_t take_dated_pips(struct scan *scan, const uint8_t *bytes,
						       size_t at, size_t last, uint64_t offset)
{
	size_t most = at <= last ? (last - at) / (4 + PIP_BYTES) : 0;
	struct mark *mark = scan->next, *end = mark + min_u64(most, scan->end - mark);
	const uint8_t *next = bytes + at;
	uint32_t head = load_le32(next);

	offset -= (uintptr_t)bytes;
	for (; mark < end && !(~head & 3) && ~head & CYC_MORE_BITS; mark++) {
		size_t end_bit = __builtin_ctz(~head & CYC_MORE_BITS), extra = end_bit / 8;
		const uint8_t *pip = next + 1 + extra;

		if (load_le16(pip) != PIP_OPCODE)
			break;
		*mark = (struct mark){ .offset = offset + (uintptr_t)pip,
				       .value = payload_pip(pip),
				       .cycles = short_cyc_count(head, 1 + extra),
				       .kind = MARK_PIP };
		head = load_le64(next + 1 + PIP_BYTES) >> (end_bit & ~7);
		next = pip + PIP_BYTES;
	}
	scan->next = mark;
	return next - bytes;
}

/* Walks up to a TNT8 or a TIP, and returns true; or to what it leaves to the scalar engine. */
static ALWAYS_INLINE LANES_CODE bool walk(struct scan *scan, struct framing *framing,
					  struct piece *piece)
{
	const uint8_t *bytes = piece->bytes;
	size_t at = piece->done, last = piece->size - LANES_MIN_BYTES;
	uint64_t offset = piece->offset;
	bool at_branch = false;

	while (at <= last && scan->next < scan->end) {
		uint64_t head = load_le64(bytes + at);
		struct frame frame;
		size_t size;

		if ((head & 3) == 3) {
			size = short_cyc_size(head);
			if (size) {
				scan->sums.cycles += short_cyc_count(head, size);
				at += size;
				continue;
			}
		} else if ((uint16_t)head == PIP_OPCODE) {
			put_mark(scan, MARK_PIP, offset + at, payload_pip(bytes + at));
			at = take_dated_pips(scan, bytes, at + PIP_BYTES, last, offset);
			continue;
		} else if (!(uint8_t)head) {
			at += head ? __builtin_ctzll(head) / 8 : 8;
			continue;
		}

		frame = frame_next(framing, bytes + at, LANES_MARGIN, false);
		at_branch = frame.kind == PTWHO_PACKET_TNT8 || frame.kind == PTWHO_PACKET_TIP;
		if (at_branch || frame.kind > FRAME_JUNK)
			break;
		scan_packet(scan, frame, bytes + at, offset + at);
		at += frame.size;
		if (framing->item_bytes)
			break;
	}
	piece->done = at;
	return at_branch;
}

/* Adds the cycles in [@from, @to). @mtc is where the last MTC starts, or lies before them. */
static ALWAYS_INLINE void add_cycles(struct scan_sums *sums, const struct batch *batch,
				     ptrdiff_t from, ptrdiff_t mtc, ptrdiff_t to)
{
	if (mtc >= from) {
		if (batch->has_cyc)
			sums->cycles += batch_cycles(batch, from, mtc);
		sums->mtc_cycles = sums->cycles;
		from = mtc;
	}
	if (batch->has_cyc)
		sums->cycles += batch_cycles(batch, from, to);
}

/* Returns the bytes taken. */
static ALWAYS_INLINE size_t take_batch(struct scan *scan, struct framing *framing,
				       const struct batch *batch, uint64_t offset)
{
	struct scan_sums *sums = &scan->sums;
	const uint8_t *bytes = batch->bytes;
	ptrdiff_t summed = 0, mtc = -1;

	for (size_t i = 0; i < batch->stop_count; i++) {
		ptrdiff_t at = batch->stops[i];
		struct frame frame;

		if (bytes[at] == OPCODE_MTC && !sums->mark_next_mtc) {
			sums->mtcs += (uint8_t)(bytes[at + 1] - sums->last_mtc);
			sums->last_mtc = bytes[at + 1];
			mtc = at;
			continue;
		}

		add_cycles(sums, batch, summed, mtc, at);
		summed = at;
		if (scan->next == scan->end)
			return at;
		frame = frame_next(framing, bytes + at, LANES_MARGIN, false);
		if (frame.kind > FRAME_JUNK)
			return at;
		scan_packet(scan, frame, bytes + at, offset + at);
		if (frame.size != batch->sizes[at] || framing->item_bytes)
			return at + frame.size;
	}
	add_cycles(sums, batch, summed, mtc, batch->end);
	return batch->end;
}

LANES_CODE void scan_vector(struct scan *shared, struct framing *framing, struct piece *piece)
{
	size_t reach = SKIM_WORTH_BYTES, short_skims = 0;
	struct scan scan = *shared;
	struct batch batch;

	if (piece->size < LANES_MIN_BYTES)
		return;

	while (!framing->item_bytes && walk(&scan, framing, piece)) {
		const uint8_t *bytes = piece->bytes + piece->done;
		size_t left = piece->size - piece->done, used;

		if (short_skims < 2) {
			used = lanes_skim(bytes, left);
			short_skims = used < SKIM_WORTH_BYTES ? short_skims + 1 : 0;
		} else {
			batch_frame(&batch, bytes, left, reach, STOP_AT_MTC, framing->errata);
			used = take_batch(&scan, framing, &batch, piece->offset + piece->done);
			reach = batch_next_reach(used);
			/* A PSB+ is some eight stops, but costs the skim one exit. */
			if (!batch.has_cyc && batch.stop_count <= used / (SKIM_WORTH_BYTES / 2))
				short_skims = 0;
		}
		piece->done += used;
	}
	*shared = scan;
}

#endif /* HAVE_LANES */
