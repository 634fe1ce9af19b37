// SPDX-License-Identifier: MIT
#include <errno.h>
#include <unistd.h>

#include "input/raw.h"
#include "packet/prescan.h"
#include "util/pipeline.h"
#include "util/util.h"

static const char psb[] = "\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";

/* A block fits the L2 cache, and scanning it still takes much longer than waking a thread. */
#define BLOCK_BYTES (384u << 10)

struct block {
	int fd;
	off_t position;
	uint64_t offset;
	uint32_t signature;

	ssize_t size; /* or a negative errno */
	bool prescanned;
	struct prescan prescan;
	uint8_t bytes[BLOCK_BYTES];
	struct token
		tokens[BLOCK_BYTES / 10]; /* even if all are PIPs; any more are scanned later */
};

static void read_block(void *job)
{
	struct block *block = job;

	block->size =
		TEMP_FAILURE_RETRY(pread(block->fd, block->bytes, BLOCK_BYTES, block->position));
	if (block->size < 0)
		block->size = -errno;
	block->prescanned = block->size > 0 &&
			    prescan_run(&block->prescan, block->bytes, block->size, block->offset,
					block->signature, block->tokens, ARRAY_SIZE(block->tokens));
}

static int put_block(const struct block *block, struct record_sink *sink)
{
	struct ptwho_record trace = { block->size, PTWHO_RECORD_TRACE, .offset = block->offset };
	int err;

	sink->ahead->prescan = block->prescanned ? &block->prescan : NULL;
	err = record_put(sink, &trace, block->bytes);
	sink->ahead->prescan = NULL;
	return err;
}

/* Reads and scans a file's full blocks on several threads. @input must hold no unread bytes. */
static int read_blocks(struct window *input, uint32_t signature, struct record_sink *sink)
{
	struct pipeline *pipeline =
		pipeline_new_on(sink->ahead->pool, sizeof(struct block), read_block);
	off_t base = lseek(input->fd, 0, SEEK_CUR) - (off_t)input->offset;
	uint64_t next = input->offset;
	int err = pipeline ? 0 : -ENOMEM;

	while (!err) {
		struct block *block;

		for (; (block = pipeline_vacancy(pipeline)); next += BLOCK_BYTES) {
			block->fd = input->fd;
			block->position = base + (off_t)next;
			block->offset = next;
			block->signature = signature;
			pipeline_submit(pipeline);
		}
		/* The caller reads a short block again, and so gets any error itself. */
		block = pipeline_take(pipeline);
		if (block->size < (ssize_t)BLOCK_BYTES)
			break;
		err = put_block(block, sink);
		input->offset += BLOCK_BYTES;
	}
	pipeline_free(pipeline, NULL);
	if (!err && lseek(input->fd, base + (off_t)input->offset, SEEK_SET) < 0)
		err = -errno;
	return err;
}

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
	bool threaded = sink->ahead && pool_threads(sink->ahead->pool) > 1 && window_is_file(input);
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

		if (!err && has_psb && threaded && !input->ended) {
			err = read_blocks(input, options->cpu.signature, sink);
			threaded = false;
		}
	}
	if (err)
		return err;
	return has_psb ? 0 : -EBADMSG;
}
