/* SPDX-License-Identifier: MIT */
/*
 * A place is where an instruction stands in the source: a function, and the chain of functions that
 * are inlined in it there. Each block's places are looked up once, for all walkers and processes.
 */
#ifndef FLOW_PLACES_H
#define FLOW_PLACES_H

#include "flow/memory.h"
#include "util/map.h"

struct place {
	const struct place *outer; /* into which .frame is inlined, or NULL */
	const struct function *frame;
	const struct function *function; /* whose symbol covers the instruction */
};

/* Instructions in a row that have one place. */
struct stretch {
	uint32_t place; /* 0 if their file has no debug information */
	uint32_t instructions;
};

struct places;

/* With @by_line, each line of a function is a frame of its own. NULL if memory ran out. */
struct places *places_new(const struct code_search *search, bool by_line);
void places_free(struct places *places);

/* A walker's own table of blocks, which spares it the lock. It is freed with map_clear(). */
struct map places_new_cache(void);

/*
 * Finds the stretches that make up @block: at least one. Any thread may call it. Returns
 * 0, or a negative errno if memory or descriptors ran out.
 */
int places_of_block(struct places *places, struct map *cache, struct memory *memory,
		    const struct block *block, const struct stretch **ret);

/* The place of a stretch's number. NULL for 0. */
const struct place *places_get(const struct places *places, uint32_t number);

/* How many files ran and have no debug information, and the name of one of them. */
unsigned int places_bare_files(const struct places *places, const char **ret_example);

#endif /* FLOW_PLACES_H */
