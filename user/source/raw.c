// SPDX-License-Identifier: MIT
#include <errno.h>

#include "source/raw.h"

static const char psb[] = "\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";
#define PSB_BYTES (sizeof(psb) - 1)

static int put_description(const struct raw_options *options, struct record_sink *sink)
{
	struct ptwho_record host = {
		.type = PTWHO_RECORD_HOST,
		.size = sizeof(options->host),
		.cpu = PTWHO_NO_CPU,
	};
	struct ptwho_record cpu = { .type = PTWHO_RECORD_CPU, .size = sizeof(options->cpu) };

	return record_put(sink, &host, &options->host) ?: record_put(sink, &cpu, &options->cpu);
}

int raw_read(struct window *input, const struct raw_options *options, struct record_sink *sink)
{
	int err = put_description(options, sink);
	bool has_psb = false;

	while (!err && !(err = window_fill(input, PSB_BYTES)) && input->size) {
		struct ptwho_record trace = {
			.type = PTWHO_RECORD_TRACE,
			.size = input->size,
			.offset = input->offset,
		};

		has_psb = has_psb || memmem(input->bytes, input->size, psb, PSB_BYTES);
		if (!has_psb) {
			if (input->ended || input->offset > RAW_FIRST_PSB_BYTES)
				break;
			/* The window may end inside the first PSB. */
			trace.size -= PSB_BYTES - 1;
		}
		err = record_put(sink, &trace, input->bytes);
		window_skip(input, trace.size);
	}
	return err ?: has_psb ? 0 : -EBADMSG;
}
