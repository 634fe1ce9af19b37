// SPDX-License-Identifier: MIT
/*
 * The AVX2 scan has three methods. walk() goes packet by packet through a context-mode trace, and
 * through the PSB+ of any trace. lanes_skim() skips long runs of branch packets. Batches (lanes.h)
 * take branch packets that are mixed with CYC or MTC packets.
 */
#include "packet/lanes.h"
#include "packet/tokens.h"

#if HAVE_LANES

#include <immintrin.h>

/* Leaving and entering the skim costs about as much as a batch takes for this many bytes. */
#define SKIM_WORTH_BYTES 256

#define WINDOW_BYTES 64

/* Compares 64 bytes with @pair repeated 32 times. Returns a bit for each byte that matches. */
static ALWAYS_INLINE LANES_CODE uint64_t window_matches(const uint8_t *window, uint16_t pair)
{
	__m256i pattern = _mm256_set1_epi16((short)pair);
	__m256i low = _mm256_loadu_si256((const __m256i *)window);
	__m256i high = _mm256_loadu_si256((const __m256i *)window + 1);

	return (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(low, pattern)) |
	       (uint64_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(high, pattern)) << 32;
}

static ALWAYS_INLINE LANES_CODE size_t pad_bytes(const uint8_t *bytes)
{
	return _tzcnt_u64(load_le64(bytes)) / 8;
}

/*
 * The fast path for what nearly all of a context-mode trace is: CYC_WRAP packets, PADs, a CYC, PADs
 * and a PIP, of which all but the PIP may be absent. Returns the offset of the first packet that
 * does not fit that pattern.
 *
 * The next round's offset comes from the first two bytes that look like a PIP. So the CPU need not
 * wait for the sizes of the packets before the PIP, which only confirm that guess.
 */
static ALWAYS_INLINE LANES_CODE size_t take_cycs_and_pips(struct scan *scan, const uint8_t *bytes,
							  size_t at, size_t last, uint64_t offset)
{
	while (at <= last && scan->next < scan->end) {
		const uint8_t *window = bytes + at;
		size_t wrap_bytes = _tzcnt_u64(~window_matches(window, CYC_WRAP)) & ~1ull;
		size_t pip, cyc, cyc_size;
		uint32_t head;

		scan->sums.cycles += wrap_bytes / CYC_WRAP_BYTES * CYC_WRAP_CYCLES;
		__builtin_prefetch(window + LANES_PREFETCH_BYTES);
		if (wrap_bytes == WINDOW_BYTES) {
			scan->sums.last_cyc = CYC_WRAP_CYCLES;
			at += WINDOW_BYTES;
			continue;
		}

		pip = _tzcnt_u64(window_matches(window, 0x0202) &
				 window_matches(window + 1, 0x4343));
		cyc = wrap_bytes + pad_bytes(window + wrap_bytes);
		head = load_le32(window + cyc);
		cyc_size = (head & 3) == 3 ? short_cyc_size(head) : 0;
		if (unlikely(pip == WINDOW_BYTES ||
			     pip != cyc + cyc_size + pad_bytes(window + cyc + cyc_size))) {
			if (!wrap_bytes)
				break;
			scan->sums.last_cyc = CYC_WRAP_CYCLES;
			at += wrap_bytes;
			continue;
		}
		scan->sums.cycles += short_cyc_count(head, cyc_size);
		put_token(scan, TOKEN_PIP, offset + at + pip, payload_pip(window + pip));
		at += pip + PIP_BYTES;
	}
	return at;
}

/*
 * As frame_next() outside a block, except that the caller must check for a PSB that cuts a plain
 * packet short.
 */
static ALWAYS_INLINE struct frame frame_here(struct framing *framing, const uint8_t *bytes)
{
	struct frame frame = frame_by_opcode[bytes[0]];

	return likely(frame.size) ? frame : frame_slowly(framing, bytes, LANES_MARGIN, false);
}

/*
 * Scans packet by packet. Returns true at a TNT8 or a TIP, and false where the scalar engine must
 * take over.
 */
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

		if ((uint16_t)head == CYC_WRAP) {
			at = take_cycs_and_pips(scan, bytes, at, last, offset);
			continue;
		} else if ((head & 3) == 3) {
			size = short_cyc_size(head);
			if (size) {
				add_cyc(&scan->sums, short_cyc_count(head, size));
				at += size;
				continue;
			}
		} else if ((uint16_t)head == PIP_OPCODE) {
			put_token(scan, TOKEN_PIP, offset + at, payload_pip(bytes + at));
			at = take_cycs_and_pips(scan, bytes, at + PIP_BYTES, last, offset);
			continue;
		} else if (!(uint8_t)head) {
			at += head ? __builtin_ctzll(head) / 8 : 8;
			continue;
		}

		frame = frame_here(framing, bytes + at);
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

/*
 * Adds the cycles of the skipped CYCs in [@from, @to). If the last MTC, at @mtc, lies in that
 * range, also notes the sum up to it.
 */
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

/* Notes the last CYC that the batch skipped in [@from, @to), for an OVF that may follow. */
static ALWAYS_INLINE void find_last_cyc(struct scan_sums *sums, const struct batch *batch,
					ptrdiff_t from, ptrdiff_t to)
{
	while (batch->has_cyc && --to >= from) {
		if ((batch->passed[to] & 3) == 3) {
			sums->last_cyc = payload_cyc(batch->bytes + to, batch->sizes[to]);
			return;
		}
	}
}

/*
 * Scans the batch's stops, up to the first whose size was guessed wrongly. Returns the bytes
 * consumed.
 */
static ALWAYS_INLINE size_t take_batch(struct scan *scan, struct framing *framing,
				       const struct batch *batch, uint64_t offset)
{
	struct scan_sums *sums = &scan->sums;
	const uint8_t *bytes = batch->bytes;
	ptrdiff_t summed = 0, searched = 0, mtc = -1;

	for (size_t i = 0; i < batch->stop_count; i++) {
		ptrdiff_t at = batch->stops[i];
		struct frame frame = { FRAME_SHORT };
		bool ends;

		if (bytes[at] == OPCODE_MTC && !sums->next_mtc_is_token) {
			sums->mtcs += (uint8_t)(bytes[at + 1] - sums->last_mtc);
			sums->last_mtc = bytes[at + 1];
			mtc = at;
			continue;
		}

		add_cycles(sums, batch, summed, mtc, at);
		summed = at;
		if (scan->next < scan->end)
			frame = frame_here(framing, bytes + at);
		ends = frame.size != batch->sizes[at] || framing->item_bytes;
		if (unlikely(ends || frame.kind == PTWHO_PACKET_OVF))
			find_last_cyc(sums, batch, searched, at);
		if (frame.kind > FRAME_JUNK)
			return at;
		scan_packet(scan, frame, bytes + at, offset + at);
		if (ends)
			return at + frame.size;
		if (frame.kind == PTWHO_PACKET_CYC)
			searched = at;
	}
	add_cycles(sums, batch, summed, mtc, batch->end);
	find_last_cyc(sums, batch, searched, batch->end);
	return batch->end;
}

LANES_CODE void scan_vector(struct scan *shared, struct framing *framing, struct piece *piece)
{
	size_t reach = SKIM_WORTH_BYTES, short_skims = 0;
	struct scan scan = *shared;
	struct batch batch;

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
			/*
			 * With no CYCs and few stops, skim again. A PSB+ is some eight stops in a
			 * batch, but interrupts the skim only once.
			 */
			if (!batch.has_cyc && batch.stop_count <= used / (SKIM_WORTH_BYTES / 2))
				short_skims = 0;
		}
		piece->done += used;
	}
	*shared = scan;
}

#endif /* HAVE_LANES */
