/* SPDX-License-Identifier: MIT */
/* The decoder's state, shared by its public calls (decoder.c) and its main loop (decode.c). */
#ifndef PACKET_DECODER_H
#define PACKET_DECODER_H

#include "packet/carry_buffer.h"

/* The state that is reset at the start of each decode. */
struct decode {
	struct ptwho_packet_context context;
	struct ptwho_decode_status status;
	struct framing framing;
	struct carry_buffer carry_buffer;
	uint64_t last_ip;
	uint8_t block_type;
	bool synced;
	bool running;
	int error;
};

/*
 * Takes as many whole packets from the start of @bytes as it likes, in place of the callbacks, and
 * returns their size. LANES_MARGIN more bytes can be read. It must keep *@last_ip up to date, and
 * must leave any packet that may_be_cut().
 */
typedef size_t bulk_reader(void *user, const uint8_t *bytes, size_t size, uint64_t *last_ip);

/* As ptwho_decode(), for a caller to whom a call for each packet would cost too much. */
int decode_in_bulk(const void *bytes, size_t size, const struct ptwho_packet_handler *handler,
		   bulk_reader *bulk, const struct ptwho_decode_options *options,
		   struct ptwho_decode_status *status);

struct ptwho_decoder {
	struct decode decode;
	ptwho_packet_fn *callbacks[PTWHO_PACKET_KINDS];
	struct ptwho_packet_handler handler;
	struct ptwho_decode_options options;
	struct ptwho_packet_counter *counter; /* set if the handler is just the stock counter */
	unsigned int stop_at;		      /* STOP_AT_ bits */
	bulk_reader *bulk;		      /* or NULL */
	bool batches;
};

/*
 * Ends the decode with @error at context.offset. Always returns false, so that a piece_reader can
 * return its result to stop.
 */
bool decode_fail(struct decode *decode, int error, int handler_error);

/* Forgets the execution mode and any open block. Decoding resumes at the next PSB. */
void decode_lose_sync(struct decode *decode);

piece_reader decode_piece;

#endif /* PACKET_DECODER_H */
