/* SPDX-License-Identifier: MIT */
/* Records from a bare PT stream, such as a ring dump. */
#ifndef INPUT_RAW_H
#define INPUT_RAW_H

#include "record/sink.h"
#include "util/io.h"

/*
 * An input with no PSB in this many bytes is refused. The limit is high because a dump of the
 * largest ring may begin with that many zeros.
 */
#define RAW_FIRST_PSB_BYTES (1ull << 30)

/* What the user says about the host and the CPU. All zeros means that nothing is known. */
struct raw_options {
	struct ptwho_host host;
	struct ptwho_cpu cpu;
};

/* The stream becomes CPU 0's. Returns -EBADMSG if it holds no PSB. */
int raw_read(struct window *input, const struct raw_options *options, struct record_sink *sink);

#endif /* INPUT_RAW_H */
