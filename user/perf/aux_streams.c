// SPDX-License-Identifier: MIT
/* Joins the chunks that perf copied out of each AUX buffer into a stream. */
#include <stdlib.h>

#include "packet/frame.h"
#include "perf/recording.h"
#include "util/array.h"
#include "util/util.h"

/* Streams are sent in pieces of this size, so that the CPUs are interleaved in time. */
#define PIECE_BYTES (32u << 10)

/* Enough bytes of a PSB+ to include its TSC, which makes them unique in the trace. */
#define LANDMARK_BYTES 96

static int add_pieces(struct aux_stream *aux_stream, const uint8_t *bytes, uint64_t size)
{
	for (uint64_t done = 0; done < size; done += PIECE_BYTES) {
		if (array_reserve(&aux_stream->pieces, &aux_stream->piece_room,
				  aux_stream->piece_count + 1))
			return -ENOMEM;
		aux_stream->pieces[aux_stream->piece_count++] = (struct aux_stream_piece){
			.bytes = bytes + done,
			.size = min_u64(size - done, PIECE_BYTES),
		};
	}
	return 0;
}

static void add_gap(struct aux_stream *aux_stream, enum ptwho_gap_cause cause)
{
	if (aux_stream->piece_count && !aux_stream->pieces[aux_stream->piece_count - 1].gap)
		aux_stream->pieces[aux_stream->piece_count - 1].gap = cause;
}

static void add_halt(struct aux_stream *aux_stream, const struct halt *halt)
{
	if (!aux_stream->piece_count)
		return;
	aux_stream->pieces[aux_stream->piece_count - 1].halts = true;
	aux_stream->pieces[aux_stream->piece_count - 1].halt_time = halt->time;
	add_gap(aux_stream, halt->gap);
}

/* Whether @chunk ends at @offset, apart from perf's padding. If so, cuts off the padding. */
static bool ends_at(struct chunk *chunk, uint64_t offset)
{
	uint64_t size = offset - chunk->offset;

	if (size > chunk->size || chunk->size - size > PERF_MAX_PADDING)
		return false;
	chunk->size = size;
	return true;
}

static int join_stream(struct aux_stream *aux_stream)
{
	const struct halt *halt = aux_stream->halts;
	size_t halts_left = aux_stream->halt_count;
	int err = 0;

	for (size_t i = 0; !err && i < aux_stream->chunk_count; i++) {
		struct chunk *chunk = &aux_stream->chunks[i];
		bool is_last = i + 1 == aux_stream->chunk_count;
		bool goes_on = is_last || ends_at(chunk, chunk[1].offset);
		uint64_t done = 0;

		for (; !err && halts_left && halt->offset <= chunk->offset + chunk->size;
		     halt++, halts_left--) {
			if (halt->offset < chunk->offset + done)
				continue;
			err = add_pieces(aux_stream, chunk->bytes + done,
					 halt->offset - chunk->offset - done);
			done = halt->offset - chunk->offset;
			add_halt(aux_stream, halt);
		}
		/*
		 * After the last halt, the few bytes left in the last chunk are only perf's
		 * padding.
		 */
		if (!err && !(is_last && done && chunk->size - done <= PERF_MAX_PADDING))
			err = add_pieces(aux_stream, chunk->bytes + done, chunk->size - done);
		if (!goes_on)
			add_gap(aux_stream, chunk[1].is_accounted_for ? PTWHO_GAP_RING_FULL :
									PTWHO_GAP_DAMAGED);
	}
	aux_stream->halts_beyond = halts_left;
	return err;
}

/*
 * Two snapshots overlap if the ring did not wrap fully between them. If so, trims both to meet at
 * the newer one's first PSB, and returns true.
 */
static bool trim_overlap(struct chunk *older, struct chunk *newer)
{
	const uint8_t *same;
	size_t skip;

	if (!frame_find_psb(newer->bytes, newer->size, true, &skip) ||
	    newer->size - skip < LANDMARK_BYTES)
		return false;
	same = memmem(older->bytes, older->size, newer->bytes + skip, LANDMARK_BYTES);
	if (!same)
		return false;
	older->size = same - older->bytes;
	newer->bytes += skip;
	newer->size -= skip;
	newer->offset += skip;
	return true;
}

/* perf turns tracing off before it copies a snapshot, so the last halt before that is its end. */
static int join_snapshots(struct aux_stream *aux_stream)
{
	size_t halts_done = 0;
	int err = 0;

	for (size_t i = 0; !err && i < aux_stream->chunk_count; i++) {
		struct chunk *chunk = &aux_stream->chunks[i];
		bool is_last = i + 1 == aux_stream->chunk_count;
		bool goes_on = !is_last &&
			       (trim_overlap(chunk, chunk + 1) || ends_at(chunk, chunk[1].offset));
		struct halt end = { .gap = is_last ? PTWHO_GAP_NONE : PTWHO_GAP_UNTRACED };

		while (halts_done < aux_stream->halt_count &&
		       aux_stream->halts[halts_done].time <= chunk->reference)
			end.time = aux_stream->halts[halts_done++].time;
		err = add_pieces(aux_stream, chunk->bytes, chunk->size);
		if (!goes_on && chunk->size)
			add_halt(aux_stream, &end);
	}
	return err;
}

/* A traced CPU without any trace gets an empty piece, so that its time can be counted as lost. */
static int settle_empty(struct recording *recording, struct aux_stream *aux_stream)
{
	if (!aux_stream->is_traced || recording->info.snapshot || !recording->first_time) {
		perf_drop_aux_stream(recording, aux_stream);
		return 0;
	}
	if (array_reserve(&aux_stream->pieces, &aux_stream->piece_room, 1))
		return -ENOMEM;
	aux_stream->pieces[aux_stream->piece_count++] = (struct aux_stream_piece){};
	return 0;
}

int perf_join_aux_streams(struct recording *recording)
{
	struct aux_stream *aux_stream;
	size_t pieces = 0;

	map_for_each(&recording->aux_streams, aux_stream) {
		int err = recording->info.snapshot ? join_snapshots(aux_stream) :
						     join_stream(aux_stream);

		if (err)
			return err;
		pieces += aux_stream->piece_count;
		if (!aux_stream->piece_count && settle_empty(recording, aux_stream))
			return -ENOMEM;
	}
	if (pieces)
		return 0;
	if (recording->state->cut)
		return perf_refuse(
			recording,
			"it is cut or damaged before any trace; copy or record it again");
	return perf_refuse(
		recording,
		recording->info.snapshot ?
			"no snapshot was taken; send perf SIGUSR2 while it records, or use -Se" :
			"it holds no trace; name all the files of --switch-output together, and none from 'perf inject --itrace', which drops it");
}
