/* SPDX-License-Identifier: MIT */
/* The code that one decoder sees: regions of the atlas, loaded into libipt as they are needed. */
#ifndef FLOW_MEMORY_H
#define FLOW_MEMORY_H

#include <intel-pt.h>

#include "flow/itinerary.h"

/* A stretch of addresses that belongs to one function. */
struct place {
	uint64_t start, size;
	const struct function *function;
	const uint8_t *code; /* at .start; NULL in a blind function */
	uint64_t code_bytes; /* that can be read from there on */
};

struct memory;

struct memory *memory_new(struct atlas *atlas);
void memory_free(struct memory *memory);

/* Sets whose memory it is, and when. Returns true if places and the image may differ now. */
bool memory_enter(struct memory *memory, const struct identity *who, uint64_t time);
struct pt_image *memory_image(const struct memory *memory);

/* Also loads the code there. Returns 0 or a negative errno. */
int memory_find(struct memory *memory, uint64_t address, struct place *ret);

#endif /* FLOW_MEMORY_H */
