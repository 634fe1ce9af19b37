// SPDX-License-Identifier: MIT
#include "flow/places.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "flow/debug_file.h"
#include "util/string_table.h"
#include "util/util.h"

/*
 * The replay reads places by their numbers while walkers add others. So the table is made of pages
 * that never move.
 */
#define PAGE_PLACES 4096
#define MAX_PAGES   16384

struct block_key {
	const struct code *code;
	uint32_t offset;
	uint16_t instructions, mode;
};

/* The strings are interned, so all inlined copies of one function in one file have one key. */
struct frame_key {
	const void *holder; /* the symbol's struct function; for an inlined one, its struct code */
	const char *name, *source;
	uint64_t line;
};

struct numbered_place {
	struct place place;
	uint64_t number;
};

struct places {
	const struct code_search *search;
	bool by_line;

	pthread_mutex_t lock; /* for all that follows, and for libdw */
	struct map files;     /* a struct code's address to its struct debug_file */
	struct map blocks;    /* struct block_key to an array of stretches */
	struct map frames;    /* struct frame_key to a struct function */
	struct map numbered;  /* struct place to a struct numbered_place */
	struct string_table strings;
	const struct place **pages[MAX_PAGES];
};

/* Interns @text, with @folder before it unless that is NULL. NULL stays NULL. */
static int keep_text(struct places *places, const char *folder, const char *text, const char **ret)
{
	const struct table_string *string;
	char *joined = NULL;

	*ret = NULL;
	if (!text)
		return 0;
	if (folder && asprintf(&joined, "%s/%s", folder, text) < 0)
		return -ENOMEM;
	string = string_table_get(&places->strings, joined ?: text);
	free(joined);
	if (!string)
		return -ENOMEM;
	*ret = string->text;
	return 0;
}

/* The frame for @found, which is @function itself unless it is @inlined. NULL if memory ran out. */
static const struct function *get_frame(struct places *places, const struct code *code,
					const struct function *function,
					const struct debug_frame *found, bool inlined)
{
	const struct source_line *line = places->by_line ? &found->at : &found->declared;
	struct frame_key key = { function, .line = line->number };
	struct function *frame;

	if (inlined)
		key.holder = code;
	if (keep_text(places, NULL, inlined ? found->name : NULL, &key.name) ||
	    keep_text(places, line->folder, line->file, &key.source))
		return NULL;
	frame = map_get(&places->frames, &key);
	if (!frame || frame->symbol)
		return frame;
	*frame = inlined ? (struct function){ key.name, function->file } : *function;
	frame->source = key.source;
	frame->line = line->number;
	frame->inlined = inlined;
	frame->is_line = places->by_line;
	return frame;
}

static const struct numbered_place *get_place(struct places *places, const struct place *place)
{
	struct numbered_place *kept = place->frame ? map_get(&places->numbered, place) : NULL;
	size_t number = map_count(&places->numbered), page = number / PAGE_PLACES;

	if (!kept || kept->number)
		return kept;
	if (page >= MAX_PAGES)
		return NULL;
	if (!places->pages[page])
		places->pages[page] = calloc(PAGE_PLACES, sizeof(struct place *));
	if (!places->pages[page])
		return NULL;
	*kept = (struct numbered_place){ *place, number };
	places->pages[page][number % PAGE_PLACES] = &kept->place;
	return kept;
}

/* The DWARF of a block's file, and what holds for all of its instructions. */
struct look_up {
	const struct debug_file *file;
	const struct code *code;
	const struct function *function;
	struct source_line declared;
	struct debug_frame frames[MAX_INLINE_DEPTH];
};

static int find_frames(struct look_up *look_up, uint64_t address)
{
	return debug_info_find(look_up->file->info, address - look_up->file->bias, look_up->frames);
}

static int find_place(struct places *places, struct look_up *look_up, uint64_t address,
		      uint32_t *ret)
{
	struct place place = { .function = look_up->function };
	int count = find_frames(look_up, address);

	look_up->frames[0].declared = look_up->declared;
	for (int i = 0; i < count; i++) {
		const struct numbered_place *kept;

		place.frame =
			get_frame(places, look_up->code, place.function, &look_up->frames[i], i);
		kept = get_place(places, &place);
		if (!kept)
			return -ENOMEM;
		place.outer = &kept->place;
		*ret = kept->number;
	}
	return count < 0 ? count : 0;
}

/* Bytes that are no instruction have a place too. */
static unsigned int count_of(const struct block *block)
{
	return block->instructions ?: 1;
}

/* @stretches is zeroed, and has room for one for each instruction. */
static int find_stretches(struct places *places, struct look_up *look_up, struct memory *memory,
			  const struct block *block, uint64_t address, struct stretch *stretches)
{
	uint64_t ip = block->ip;

	/* A function is declared where its first instruction says, so that it has only one frame.
	 */
	if (block->function->kind != FUNCTION_REST) {
		if (find_frames(look_up, block->function->address) < 0)
			return -ENOMEM;
		look_up->declared = look_up->frames[0].declared;
	}
	for (unsigned int i = 0; i < count_of(block); i++) {
		uint32_t place = 0;

		if (i)
			ip = memory_next_instruction(memory, block, ip);
		if (find_place(places, look_up, address + (ip - block->ip), &place))
			return -ENOMEM;
		stretches += i && stretches->place != place;
		stretches->place = place;
		stretches->instructions++;
	}
	return 0;
}

static int get_file(struct places *places, const struct code *code, const struct debug_file **ret)
{
	struct debug_file *file = map_find(&places->files, &code);

	*ret = file;
	if (file)
		return 0;
	*ret = file = map_get(&places->files, &code);
	return file ? debug_file_open(file, code->binary, places->search) : -ENOMEM;
}

static int get_stretches(struct places *places, const struct block_key *key, struct memory *memory,
			 const struct block *block, const struct stretch **ret)
{
	struct stretch **known = map_get(&places->blocks, key), *stretches;
	struct look_up look_up = { .code = key->code, .function = block->function };
	int err;

	if (!known)
		return -ENOMEM;
	*ret = *known;
	if (*known)
		return 0;
	err = get_file(places, key->code, &look_up.file);
	if (err)
		return err;
	stretches = calloc(look_up.file->info ? count_of(block) : 1, sizeof(*stretches));
	if (!stretches)
		return -ENOMEM;
	if (look_up.file->info)
		err = find_stretches(places, &look_up, memory, block,
				     key->code->binary->address + key->offset, stretches);
	else
		stretches->instructions = count_of(block);
	if (err)
		free(stretches);
	else
		*ret = *known = stretches;
	return err;
}

struct map places_new_cache(void)
{
	return MAP_OF(struct block_key, const struct stretch *);
}

int places_of_block(struct places *places, struct map *cache, struct memory *memory,
		    const struct block *block, const struct stretch **ret)
{
	struct block_key key = { .instructions = block->instructions, .mode = block->mode };
	const struct stretch **known;
	int err = 0;

	key.code = memory_code_of(memory, block, &key.offset);
	known = map_get(cache, &key);
	if (!known)
		return -ENOMEM;
	if (!*known) {
		pthread_mutex_lock(&places->lock);
		err = get_stretches(places, &key, memory, block, known);
		pthread_mutex_unlock(&places->lock);
	}
	*ret = *known;
	return err;
}

const struct place *places_get(const struct places *places, uint32_t number)
{
	return number ? places->pages[number / PAGE_PLACES][number % PAGE_PLACES] : NULL;
}

unsigned int places_bare_files(const struct places *places, const char **ret_example)
{
	const struct debug_file *file;
	unsigned int count = 0;

	map_for_each(&places->files, file) {
		const struct code *const *code = map_key(&places->files, file);
		const char *name = binary_names((*code)->binary);

		/* The kernel, the vDSO and the like have no file that the user could give. */
		if (file->info || *name == '[')
			continue;
		if (!count++ || strcmp(name, *ret_example) > 0)
			*ret_example = name;
	}
	return count;
}

struct places *places_new(const struct code_search *search, bool by_line)
{
	struct places *places = calloc(1, sizeof(*places));

	if (!places)
		return NULL;
	places->search = search;
	places->by_line = by_line;
	pthread_mutex_init(&places->lock, NULL);
	places->files = MAP_OF(const struct code *, struct debug_file);
	places->blocks = MAP_OF(struct block_key, struct stretch *);
	places->frames = MAP_OF(struct frame_key, struct function);
	places->numbered = MAP_OF(struct place, struct numbered_place);
	return places;
}

void places_free(struct places *places)
{
	struct stretch **stretches;
	struct debug_file *file;

	if (!places)
		return;
	map_for_each(&places->files, file)
		debug_file_close(file);
	map_for_each(&places->blocks, stretches)
		free(*stretches);
	for (size_t i = 0; i < MAX_PAGES; i++)
		free(places->pages[i]);
	map_clear(&places->files);
	map_clear(&places->blocks);
	map_clear(&places->frames);
	map_clear(&places->numbered);
	string_table_done(&places->strings);
	pthread_mutex_destroy(&places->lock);
	free(places);
}
