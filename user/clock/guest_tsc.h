/* SPDX-License-Identifier: MIT */
/* A TSC packet sent in a guest holds the guest's TSC: ((host * ratio) >> 48) + offset. */
#ifndef CLOCK_GUEST_TSC_H
#define CLOCK_GUEST_TSC_H

#include <stdint.h>

#define TSC_RATIO_SHIFT 48

struct guest_tsc {
	int64_t offset;
	uint64_t ratio; /* not 0 */
};

/* The signed distance from the 64-bit TSC @full to the 56-bit TSC of a packet, modulo 2^56. */
static inline int64_t tsc_distance(uint64_t packet, uint64_t full)
{
	return (int64_t)((packet - full) << 8) >> 8;
}

static inline uint64_t guest_tsc_from_host(const struct guest_tsc *guest, uint64_t host)
{
	return (uint64_t)((__uint128_t)host * guest->ratio >> TSC_RATIO_SHIFT) + guest->offset;
}

/* Converts a guest's TSC packet to the host's TSC. @near is any host TSC of about that time. */
static inline uint64_t guest_tsc_to_host(const struct guest_tsc *guest, uint64_t packet,
					 uint64_t near)
{
	__int128_t distance = tsc_distance(packet, guest_tsc_from_host(guest, near));

	return near + (uint64_t)(distance * (1ll << TSC_RATIO_SHIFT) / guest->ratio);
}

#endif /* CLOCK_GUEST_TSC_H */
