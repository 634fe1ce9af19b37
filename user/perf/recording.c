// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <sys/mman.h>

#include "perf/recording.h"
#include "util/array.h"

/* That many notes take 3 GiB. Without a limit, compressed records could demand any amount. */
#define MAX_NOTES (1u << 26)

int perf_refuse(struct recording *recording, const char *why)
{
	recording->state->refusal = why;
	return -ENOTSUP;
}

int perf_add_note(struct recording *recording, const struct note *note)
{
	size_t count = recording->note_count;

	if (count == MAX_NOTES)
		return perf_refuse(
			recording,
			"it has over 67 million records of switches, names and mappings; read fewer files at once, or record for less time");
	if (array_reserve(&recording->notes, &recording->note_room, count + 1))
		return -ENOMEM;
	recording->notes[count] = *note;
	recording->notes[count].order = recording->note_count++;
	return 0;
}

static int compare_notes(const void *left, const void *right)
{
	const struct note *a = left, *b = right;

	if (a->time != b->time)
		return a->time < b->time ? -1 : 1;
	return a->order < b->order ? -1 : 1;
}

void perf_sort_notes(struct recording *recording)
{
	if (recording->note_count)
		qsort(recording->notes, recording->note_count, sizeof(struct note), compare_notes);
}

/* The inverse of the kernel's time = time_zero + (tsc * time_mult >> time_shift). */
uint64_t perf_tsc_of(const struct recording *recording, uint64_t time)
{
	const struct perf_pt_info *info = &recording->info;

	if (!time || time == UINT64_MAX || !info->has_time_zero || !info->time_mult)
		return 0;
	return ((__uint128_t)(time - info->time_zero) << info->time_shift) / info->time_mult;
}

void perf_drop_aux_stream(struct recording *recording, struct aux_stream *aux_stream)
{
	free(aux_stream->chunks);
	free(aux_stream->halts);
	free(aux_stream->pieces);
	map_remove(&recording->aux_streams, aux_stream);
}

void recording_init(struct recording *recording, struct perf_state *state)
{
	*recording = (struct recording){
		.state = state,
		.event_ids = MAP_OF(uint64_t, struct event_id),
		.aux_streams = MAP_OF(uint32_t, struct aux_stream),
		.spaces = MAP_OF(uint64_t, struct space),
	};
}

void recording_done(struct recording *recording)
{
	struct aux_stream *aux_stream;

	for (size_t i = 0; i < recording->note_count; i++) {
		if (recording->notes[i].kind == NOTE_MAP)
			free(recording->notes[i].mapping);
	}
	map_for_each(&recording->aux_streams, aux_stream)
		perf_drop_aux_stream(recording, aux_stream);
	for (size_t i = 0; i < recording->file_count; i++) {
		munmap((void *)recording->files[i].bytes, recording->files[i].size);
		free(recording->files[i].path);
	}
	free(recording->files);
	free(recording->notes);
	free(recording->attrs);
	map_clear(&recording->event_ids);
	map_clear(&recording->aux_streams);
	map_clear(&recording->spaces);
}
