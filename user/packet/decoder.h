/* SPDX-License-Identifier: MIT */
/* The decoder's state, between its public calls and its loop over the bytes. */
#ifndef PACKET_DECODER_H
#define PACKET_DECODER_H

#include "packet/carry_buffer.h"

/* What each decode starts afresh. */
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

struct ptwho_decoder {
	struct decode decode;
	ptwho_packet_fn *callbacks[PTWHO_PACKET_KINDS];
	struct ptwho_packet_handler handler;
	struct ptwho_decode_options options;
	struct ptwho_packet_counter *counter; /* if that is all the handler does */
	unsigned int stop_at;		      /* STOP_AT_ bits */
	bool batches;
};

/* Ends the decode at the context's offset. Returns false, as a piece_reader that stops does. */
bool decode_fail(struct decode *decode, int error, int handler_error);

/* Forgets what the stream has stated, and looks for a PSB. */
void decode_lose_sync(struct decode *decode);

piece_reader decode_piece;

#endif /* PACKET_DECODER_H */
