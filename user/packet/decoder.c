// SPDX-License-Identifier: MIT
/* The decoder's public calls. */
#include "packet/decoder.h"

#include <errno.h>
#include <stdlib.h>

#include "packet/handler.h"
#include "packet/lanes.h"
#include "util/sized.h"

#define KNOWN_FLAGS (PTWHO_DECODE_NO_SEEK | PTWHO_DECODE_NO_RESYNC | PTWHO_DECODE_NO_VECTOR)

static bool options_valid(const struct ptwho_decode_options *options)
{
	uint32_t mode = options->exec_mode;

	if (options->flags & ~KNOWN_FLAGS || options->reserved)
		return false;
	return mode == PTWHO_EXEC_UNKNOWN || mode == PTWHO_EXEC_16 || mode == PTWHO_EXEC_32 ||
	       mode == PTWHO_EXEC_64;
}

/*
 * Returns the STOP_AT_ bits for the packets that a batch must not skip. IPs are compressed against
 * the last IP, so a callback for any of TIP, TIP.PGE, TIP.PGD and FUP needs all four decoded.
 */
static unsigned int plain_kinds_wanted(const struct ptwho_packet_handler *handler)
{
	bool ip = handler->tip || handler->tip_pge || handler->tip_pgd || handler->fup;

	return (handler->pad ? STOP_AT_PAD : 0) | (handler->cyc ? STOP_AT_CYC : 0) |
	       (handler->mtc ? STOP_AT_MTC : 0) | (ip ? STOP_AT_IP : 0);
}

static int decoder_init(struct ptwho_decoder *decoder, const struct ptwho_packet_handler *handler,
			const struct ptwho_decode_options *options)
{
	int err;

	*decoder = (struct ptwho_decoder){ 0 };
	err = sized_read(&decoder->handler, sizeof(*handler), handler, HANDLER_MIN_SIZE);
	if (!err && options)
		err = sized_read(&decoder->options, sizeof(*options), options, sizeof(size_t));
	if (err)
		return err;
	if (!options_valid(&decoder->options))
		return -EINVAL;

	for (unsigned int kind = 0; kind < PTWHO_PACKET_KINDS; kind++)
		decoder->callbacks[kind] = handler_callback(&decoder->handler, kind);
	decoder->counter = handler_counter(&decoder->handler);
	decoder->batches = lanes_available() && !(decoder->options.flags & PTWHO_DECODE_NO_VECTOR);
	if (!decoder->counter) {
		decoder->stop_at = plain_kinds_wanted(&decoder->handler);
		/* TNT8 is most of a branch trace: with a callback for it, little is skipped. */
		decoder->batches &= !decoder->handler.tnt8;
	}
	return 0;
}

int ptwho_decoder_new(const struct ptwho_packet_handler *handler,
		      const struct ptwho_decode_options *options, struct ptwho_decoder **ret)
{
	struct ptwho_decoder *decoder;
	int err;

	if (!ret)
		return -EINVAL;
	decoder = malloc(sizeof(*decoder));
	if (!decoder)
		return -ENOMEM;
	err = decoder_init(decoder, handler, options);
	if (err) {
		free(decoder);
		return err;
	}
	*ret = decoder;
	return 0;
}

void ptwho_decoder_free(struct ptwho_decoder *decoder)
{
	free(decoder);
}

/* Starts a decode unless one is in progress. Returns that decode's error so far, or 0. */
static int ensure_running(struct ptwho_decoder *decoder)
{
	const struct ptwho_decode_options *options = &decoder->options;
	struct decode *decode = &decoder->decode;
	int result = 0;

	if (decode->running)
		return decode->error;

	*decode = (struct decode){
		.context = { .offset = options->offset, .exec_mode = options->exec_mode },
		.status.offset = options->offset,
		.framing.errata = frame_errata(options->signature),
		.synced = options->flags & PTWHO_DECODE_NO_SEEK,
		.running = true,
	};
	if (decoder->handler.start)
		result = decoder->handler.start(decoder->handler.user, &decode->context);
	if (result)
		decode_fail(decode, -ECANCELED, result);
	return decode->error;
}

int ptwho_decoder_feed(struct ptwho_decoder *decoder, const void *bytes, size_t size)
{
	struct decode *decode;

	if (!decoder || (!bytes && size))
		return -EINVAL;
	decode = &decoder->decode;
	if (ensure_running(decoder))
		return decode->error;

	decode->status.bytes += size;
	carry_buffer_feed(&decode->carry_buffer, bytes, size, decode->status.offset, decode_piece,
			  decoder);
	if (!decode->error)
		decode->status.offset += size;
	return decode->error;
}

/* Decodes the carried bytes. Returns the size of an incomplete packet at their end, or 0. */
static size_t drain(struct ptwho_decoder *decoder)
{
	struct decode *decode = &decoder->decode;
	size_t cut = carry_buffer_finish(&decode->carry_buffer, decode->status.offset, decode_piece,
					 decoder);

	if (decode->error)
		return 0;
	decode->status.skipped_bytes += cut;
	return cut;
}

int ptwho_decoder_gap(struct ptwho_decoder *decoder, uint64_t offset)
{
	struct decode *decode;

	if (!decoder)
		return -EINVAL;
	decode = &decoder->decode;
	if (!ensure_running(decoder))
		drain(decoder);
	if (decode->error)
		return decode->error;

	decode_lose_sync(decode);
	decode->status.offset = offset;
	return 0;
}

int ptwho_decoder_finish(struct ptwho_decoder *decoder)
{
	struct decode *decode;
	size_t cut;

	if (!decoder)
		return -EINVAL;
	decode = &decoder->decode;
	cut = ensure_running(decoder) ? 0 : drain(decoder);
	if (cut && decoder->options.flags & PTWHO_DECODE_NO_RESYNC) {
		decode->context.offset = decode->status.offset - cut;
		decode_fail(decode, -ENODATA, 0);
	}
	decode->running = false;
	return decode->error;
}

int ptwho_decoder_status(const struct ptwho_decoder *decoder, struct ptwho_decode_status *status)
{
	if (!decoder)
		return -EINVAL;
	return sized_write(status, &decoder->decode.status, sizeof(*status), sizeof(size_t));
}

int decode_in_bulk(const void *bytes, size_t size, const struct ptwho_packet_handler *handler,
		   bulk_reader *bulk, const struct ptwho_decode_options *options,
		   struct ptwho_decode_status *status)
{
	struct ptwho_decoder decoder;
	int err;

	if (!bytes && size)
		return -EINVAL;
	err = decoder_init(&decoder, handler, options);
	/* A status that cannot be written is refused before any callback runs. */
	if (!err && status)
		err = ptwho_decoder_status(&decoder, status);
	if (err)
		return err;

	decoder.bulk = bulk;
	(void)ptwho_decoder_feed(&decoder, bytes, size); /* finishing repeats its error */
	err = ptwho_decoder_finish(&decoder);
	if (status)
		(void)ptwho_decoder_status(&decoder, status);
	return err;
}

int ptwho_decode(const void *bytes, size_t size, const struct ptwho_packet_handler *handler,
		 const struct ptwho_decode_options *options, struct ptwho_decode_status *status)
{
	return decode_in_bulk(bytes, size, handler, NULL, options, status);
}
