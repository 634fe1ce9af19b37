/* SPDX-License-Identifier: MIT */
/* The fields that both the scanner and the decoder read. Each takes a whole, valid packet. */
#ifndef PACKET_PAYLOAD_H
#define PACKET_PAYLOAD_H

#include <endian.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline uint16_t load_le16(const uint8_t *bytes)
{
	uint16_t value;

	memcpy(&value, bytes, sizeof(value));
	return le16toh(value);
}

static inline uint32_t load_le32(const uint8_t *bytes)
{
	uint32_t value;

	memcpy(&value, bytes, sizeof(value));
	return le32toh(value);
}

static inline uint64_t load_le40(const uint8_t *bytes)
{
	return load_le32(bytes) | (uint64_t)bytes[4] << 32;
}

static inline uint64_t load_le64(const uint8_t *bytes)
{
	uint64_t value;

	memcpy(&value, bytes, sizeof(value));
	return le64toh(value);
}

static inline uint64_t payload_cyc(const uint8_t *packet, size_t size)
{
	uint64_t cycles = packet[0] >> 3;

	for (size_t i = 1; i < size; i++)
		cycles |= (uint64_t)(packet[i] >> 1) << (7 * i - 2);
	return cycles;
}

/* As payload_cyc(), for a CYC of up to four bytes, which are the low bytes of @head. */
static inline uint64_t short_cyc_count(uint32_t head, size_t size)
{
	static const uint32_t count_bits[] = { 0, 0xf8, 0xfef8, 0xfefef8, 0xfefefef8 };
	uint32_t bits = (head & count_bits[size]) >> 1;

	/* Squeeze out the continuation bits: within each 16-bit half, then between the halves. */
	bits -= (bits & 0x7f007f00) >> 1;
	return ((bits >> 16 << 14) + (uint16_t)bits) >> 2;
}

/* CR3, with NR in bit 0. */
static inline uint64_t payload_pip(const uint8_t *packet)
{
	uint64_t payload = load_le64(packet) >> 16;

	return payload >> 1 << 5 | (payload & 1);
}

static inline uint64_t payload_vmcs(const uint8_t *packet)
{
	return load_le40(packet + 2) << 12;
}

static inline uint64_t payload_tsc(const uint8_t *packet)
{
	return load_le64(packet) >> 8;
}

static inline uint16_t payload_tma_ctc(const uint8_t *packet)
{
	return load_le16(packet + 2);
}

static inline uint16_t payload_tma_fast_counter(const uint8_t *packet)
{
	return load_le16(packet + 5) & 0x1ff;
}

/* Whether reserved bits are set, which is the only sign of erratum SKZ84 in the stream itself. */
static inline bool payload_tma_is_corrupt(const uint8_t *packet)
{
	return packet[4] || packet[6] & 0xfe;
}

/* The 4 or 8 bytes that a PTW or a BIP carries. */
static inline uint64_t payload_word(const uint8_t *payload, size_t size)
{
	return size == 8 ? load_le64(payload) : load_le32(payload);
}

#endif /* PACKET_PAYLOAD_H */
