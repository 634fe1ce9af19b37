// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "input/input.h"
#include "record/splice.h"
#include "util/util.h"

/* These formats may contain a PSB by chance, and would then pass for damaged raw PT. */
static const struct foreign_format foreign_formats[] = {
	{ "\177ELF", "an ELF file", false },	     { "\x1f\x8b\x08", "a gzip file", true },
	{ "\x28\xb5\x2f\xfd", "a zstd file", true }, { "\3757zXZ", "an xz file", true },
	{ "PK\x03\x04", "a zip file", true },	     { "BZh9", "a bzip2 file", true },
	{ "\x04\x22\x4d\x18", "an lz4 file", true },
};

const struct foreign_format *foreign_format_of(const uint8_t *bytes, size_t size)
{
	for (size_t i = 0; i < ARRAY_SIZE(foreign_formats); i++) {
		size_t length = strlen(foreign_formats[i].magic);

		if (size >= length && !memcmp(bytes, foreign_formats[i].magic, length))
			return &foreign_formats[i];
	}
	return NULL;
}

static bool is_foreign(const struct window *input, struct input_state *state)
{
	const struct foreign_format *format = foreign_format_of(input->bytes, input->size);

	if (format) {
		state->format = INPUT_FOREIGN;
		state->foreign = format->name;
		state->compressed = format->compressed;
	}
	return format;
}

static int read_capture(struct window *input, struct record_sink *sink, struct input_state *state)
{
	struct splice *splice = splice_new(sink);
	int err;

	if (!splice)
		return -ENOMEM;
	state->format = INPUT_CAPTURE;
	err = capture_read(input, &splice->sink, &state->capture);
	state->repeated_bytes = splice->repeated_bytes;
	state->out_of_order = splice->out_of_order;
	splice_free(splice);
	if (err)
		return err;
	return state->capture.chunks ? 0 : -ENODATA;
}

static int read_any(struct window *input, const struct raw_options *raw, struct record_sink *sink,
		    struct input_state *state)
{
	int result = window_fill(input, 16);

	if (result || !input->size)
		return result ?: -ENODATA;
	if (is_foreign(input, state))
		return -EBADMSG;

	if (perf_detect(input)) {
		state->format = INPUT_PERF;
		return perf_read(input, sink, &state->perf);
	}

	result = capture_detect(input);
	if (result <= 0)
		return result ?: raw_read(input, raw, sink);
	return read_capture(input, sink, state);
}

int input_read(int fd, const struct raw_options *raw, struct record_sink *sink,
	       struct input_state *state)
{
	struct window input = { .fd = fd };
	int err;

	*state = (struct input_state){};
	err = read_any(&input, raw, sink, state);
	state->bytes = input.offset + input.size;
	window_done(&input);
	return err;
}
