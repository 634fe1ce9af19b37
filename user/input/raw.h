/* SPDX-License-Identifier: MIT */
/* Records from a bare PT stream, such as a ring dump. */
#ifndef INPUT_RAW_H
#define INPUT_RAW_H

#include "record/sink.h"
#include "util/io.h"

/* An input with no PSB this far in is refused. A dump of the largest ring may be zeros until then.
 */
#define RAW_FIRST_PSB_BYTES (1ull << 30)

/* What the user knows of the stream. All zeros will do. */
struct raw_options {
	struct ptwho_host host;
	struct ptwho_cpu cpu;
};

/* The stream becomes CPU 0's. Returns -EBADMSG if it holds no PSB. */
int raw_read(struct window *input, const struct raw_options *options, struct record_sink *sink);

#endif /* INPUT_RAW_H */
