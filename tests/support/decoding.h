/* SPDX-License-Identifier: MIT */
/* Runs the packet decoder in a cmocka test, and keeps all that its handler saw. */
#ifndef SUPPORT_DECODING_H
#define SUPPORT_DECODING_H

#include "support/stream.h"

/* Errors are kept as packets of this kind, with the cause for a size. */
#define KIND_ERROR PTWHO_PACKET_KINDS

/* Starts out as all zeros, but for the settings. */
struct decoding {
	struct ptwho_decode_options options;
	uint64_t ignored; /* kinds with no callback */
	size_t most;	  /* bytes in a piece, or 0 for one piece */

	const uint8_t *bytes;
	struct packet_list seen;
	struct ptwho_decode_status status;
};

/* A handler that adds to @decoding's list, and empties it at each start. */
struct ptwho_packet_handler decoding_handler(struct decoding *decoding);

/* Returns what the decoder's finish did. */
int decoding_run(struct decoding *decoding, const struct encoder *input, struct dice *dice);

void decoding_done(struct decoding *decoding);

void assert_same_packet(const struct known_packet *got, const struct known_packet *expected);

/* That @got is @expected without the kinds @ignored. */
void assert_same_packets(const struct packet_list *got, const struct packet_list *expected,
			 uint64_t ignored);

#endif /* SUPPORT_DECODING_H */
