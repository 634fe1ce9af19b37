// SPDX-License-Identifier: MIT
/*
 * Makes a long capture of a short raw trace, with one copy of it in each tick.
 *
 *	prolong RAW BYTES FILE
 *
 * Plain copies would compress to nothing. So each gets its own TSC values, and its own permutation
 * of the branch outcomes and of the addresses' bytes: it compresses as the original does.
 */
#include <err.h>
#include <fcntl.h>
#include <intel-pt.h>
#include <stdlib.h>

#include "capture/writer.h"
#include "support/dice.h"
#include "util/io.h"
#include "util/util.h"

#define PART_BYTES (8u << 20) /* as with the collector's defaults */

/* skl-echo.perf.data's: branches, MTC period 3, a 1.2 GHz TSC at 100:2 of the crystal. */
#define TSC_KHZ 1200000
static const struct ptwho_cpu setup = { .rtit_ctl = 0xe70d,
					.nonturbo_ratio = 12,
					.leaf_15 = { 2, 100 } };

enum role {
	ROLE_NONE,
	ROLE_TNT,
	ROLE_ADDRESS,
	ROLE_TSC
};

struct original {
	const uint8_t *bytes;
	size_t size;
	uint8_t *roles; /* of each byte */
	uint64_t first_tsc, last_tsc;
};

static struct record_sink *sink;

static void survey(struct original *raw)
{
	struct pt_config config = { sizeof(config), (uint8_t *)raw->bytes,
				    (uint8_t *)raw->bytes + raw->size };
	struct pt_packet_decoder *decoder = pt_pkt_alloc_decoder(&config);
	struct pt_packet packet;
	uint64_t at;

	raw->roles = calloc(raw->size, 1);
	if (!raw->roles || !decoder || pt_pkt_sync_forward(decoder) < 0)
		errx(EXIT_FAILURE, "not a trace");
	while (!pt_pkt_get_offset(decoder, &at) &&
	       pt_pkt_next(decoder, &packet, sizeof(packet)) > 0) {
		if (packet.type == ppt_tnt_8)
			raw->roles[at] = ROLE_TNT;
		if (packet.type == ppt_tip || packet.type == ppt_fup)
			memset(raw->roles + at + 1, ROLE_ADDRESS, packet.size - 1);
		if (packet.type == ppt_tsc) {
			raw->roles[at + 1] = ROLE_TSC;
			raw->last_tsc = packet.payload.tsc.tsc;
			raw->first_tsc = raw->first_tsc ?: raw->last_tsc;
		}
	}
	pt_pkt_free_decoder(decoder);
}

static void vary(const struct original *raw, uint8_t *copy, uint64_t tsc_shift, struct dice *dice)
{
	uint8_t tnt_key = dice_below(dice, 256), address_key = dice_below(dice, 256);

	memcpy(copy, raw->bytes, raw->size);
	for (size_t i = 0; i < raw->size; i++) {
		uint64_t tsc = 0;

		/* The outcomes lie between the stop bit and bit 0. */
		if (raw->roles[i] == ROLE_TNT)
			copy[i] ^= tnt_key & ((1u << (31 - __builtin_clz(copy[i]))) - 2);
		if (raw->roles[i] == ROLE_ADDRESS)
			copy[i] ^= address_key;
		if (raw->roles[i] == ROLE_TSC) {
			memcpy(&tsc, copy + i, 7);
			tsc += tsc_shift;
			memcpy(copy + i, &tsc, 7);
		}
	}
}

static void emit(uint16_t type, uint64_t tsc, uint64_t offset, const void *payload, size_t size)
{
	bool of_cpu = type != PTWHO_RECORD_HOST && type != PTWHO_RECORD_END;
	struct ptwho_record record = { size, type, .cpu = of_cpu ? 0 : PTWHO_NO_CPU,
				       .time = (unsigned __int128)tsc * NSEC_PER_MSEC / TSC_KHZ,
				       .offset = offset };

	if (record_put(sink, &record, payload))
		err(EXIT_FAILURE, "cannot write");
}

static void emit_clock(uint64_t tsc, enum ptwho_clock_kind kind)
{
	emit(PTWHO_RECORD_CLOCK, tsc, 0, &(struct ptwho_clock){ tsc, 0, kind },
	     sizeof(struct ptwho_clock));
}

static void prolong(const struct original *raw, uint64_t bytes)
{
	const struct ptwho_host host = { PTWHO_HOST_HAS_CLOCK, TSC_KHZ, .name = "prolonged" };
	uint64_t tick = raw->last_tsc - raw->first_tsc + 10ull * TSC_KHZ, tsc = raw->first_tsc;
	uint8_t *copy = malloc(raw->size);
	struct dice dice = { 1 };

	if (!copy)
		errx(EXIT_FAILURE, "out of memory");
	for (uint64_t offset = 0; offset < bytes; offset += raw->size, tsc += tick) {
		if (offset % PART_BYTES < raw->size) {
			emit(PTWHO_RECORD_HOST, tsc, 0, &host, sizeof(host));
			emit(PTWHO_RECORD_CPU, tsc, 0, &setup, sizeof(setup));
			emit_clock(tsc, PTWHO_CLOCK_START);
		}
		vary(raw, copy, tsc - raw->first_tsc, &dice);
		emit(PTWHO_RECORD_TRACE, tsc + tick, offset, copy, raw->size);
		emit_clock(tsc + tick, PTWHO_CLOCK_TICK);
	}
	emit(PTWHO_RECORD_END, tsc, 0, NULL, 0);
	free(copy);
}

int main(int argc, char **argv)
{
	struct window input = { .fd = argc == 4 ? open(argv[1], O_RDONLY) : -1 };
	struct capture_writer *writer;
	struct original raw;

	if (input.fd < 0 || window_fill(&input, PART_BYTES) ||
	    capture_writer_new(open(argv[3], O_WRONLY | O_CREAT | O_TRUNC, 0644), &writer))
		errx(EXIT_FAILURE, "usage: prolong RAW BYTES FILE");
	sink = capture_writer_sink(writer);
	raw = (struct original){ input.bytes, input.size };
	survey(&raw);
	prolong(&raw, strtoull(argv[2], NULL, 10));
	if (capture_writer_flush(writer))
		err(EXIT_FAILURE, "cannot write");
	capture_writer_free(writer);
	free(raw.roles);
	window_done(&input);
	return EXIT_SUCCESS;
}
