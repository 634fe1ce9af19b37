// SPDX-License-Identifier: MIT
#include "support/encoder.h"

#include <stdlib.h>
#include <string.h>

void encoder_done(struct encoder *encoder)
{
	free(encoder->bytes);
	*encoder = (struct encoder){ 0 };
}

void encode_bytes(struct encoder *encoder, const void *bytes, size_t size)
{
	if (!size)
		return;
	if (encoder->size + size > encoder->capacity) {
		encoder->capacity = 2 * (encoder->size + size);
		encoder->bytes = realloc(encoder->bytes, encoder->capacity);
		if (!encoder->bytes)
			abort();
	}
	memcpy(encoder->bytes + encoder->size, bytes, size);
	encoder->size += size;
}

static void put(struct encoder *encoder, uint64_t value, unsigned int size)
{
	uint8_t bytes[8];

	for (unsigned int i = 0; i < size; i++)
		bytes[i] = value >> 8 * i;
	encode_bytes(encoder, bytes, size);
}

/* A packet whose opcode is 02 and @opcode. */
static void put_extended(struct encoder *encoder, uint8_t opcode, uint64_t payload,
			 unsigned int size)
{
	put(encoder, 0x02, 1);
	put(encoder, opcode, 1);
	put(encoder, payload, size);
}

static void put_ip(struct encoder *encoder, uint8_t opcode, unsigned int form, uint64_t ip)
{
	static const uint8_t sizes[8] = { 0, 2, 4, 6, 6, 0, 8, 0 };

	put(encoder, form << 5 | opcode, 1);
	put(encoder, ip, sizes[form]);
}

void encode_pad(struct encoder *encoder)
{
	put(encoder, 0x00, 1);
}

void encode_tnt8(struct encoder *encoder, uint64_t bits, unsigned int count)
{
	put(encoder, (1u << count | bits) << 1, 1);
}

void encode_tnt64(struct encoder *encoder, uint64_t bits, unsigned int count)
{
	put_extended(encoder, 0xa3, 1ull << count | bits, 6);
}

void encode_tip(struct encoder *encoder, unsigned int form, uint64_t ip)
{
	put_ip(encoder, 0x0d, form, ip);
}

void encode_tip_pge(struct encoder *encoder, unsigned int form, uint64_t ip)
{
	put_ip(encoder, 0x11, form, ip);
}

void encode_tip_pgd(struct encoder *encoder, unsigned int form, uint64_t ip)
{
	put_ip(encoder, 0x01, form, ip);
}

void encode_fup(struct encoder *encoder, unsigned int form, uint64_t ip)
{
	put_ip(encoder, 0x1d, form, ip);
}

void encode_mode_exec(struct encoder *encoder, unsigned int bits, bool interrupts)
{
	put(encoder, 0x99, 1);
	put(encoder, (bits == 64) | (bits == 32) << 1 | interrupts << 2, 1);
}

void encode_mode_tsx(struct encoder *encoder, bool in_transaction, bool aborted)
{
	put(encoder, 0x99, 1);
	put(encoder, 0x20 | in_transaction | aborted << 1, 1);
}

void encode_pip(struct encoder *encoder, uint64_t cr3, bool non_root)
{
	put_extended(encoder, 0x43, cr3 >> 5 << 1 | non_root, 6);
}

void encode_vmcs(struct encoder *encoder, uint64_t address)
{
	put_extended(encoder, 0xc8, address >> 12, 5);
}

void encode_tsc(struct encoder *encoder, uint64_t tsc)
{
	put(encoder, 0x19, 1);
	put(encoder, tsc, 7);
}

void encode_tma(struct encoder *encoder, uint16_t ctc, uint16_t fast_counter)
{
	put_extended(encoder, 0x73, ctc | (uint64_t)fast_counter << 24, 5);
}

void encode_mtc(struct encoder *encoder, uint8_t ctc)
{
	put(encoder, 0x59, 1);
	put(encoder, ctc, 1);
}

void encode_cyc(struct encoder *encoder, uint64_t cycles)
{
	put(encoder, cycles << 3 | (cycles > 0x1f) << 2 | 3, 1);
	for (cycles >>= 5; cycles; cycles >>= 7)
		put(encoder, cycles << 1 | (cycles > 0x7f), 1);
}

void encode_cbr(struct encoder *encoder, uint8_t ratio)
{
	put_extended(encoder, 0x03, ratio, 2);
}

void encode_psb(struct encoder *encoder)
{
	for (int i = 0; i < 8; i++)
		put_extended(encoder, 0x82, 0, 0);
}

void encode_psbend(struct encoder *encoder)
{
	put_extended(encoder, 0x23, 0, 0);
}

void encode_ovf(struct encoder *encoder)
{
	put_extended(encoder, 0xf3, 0, 0);
}

void encode_stop(struct encoder *encoder)
{
	put_extended(encoder, 0x83, 0, 0);
}

void encode_mnt(struct encoder *encoder, uint64_t payload)
{
	put_extended(encoder, 0xc3, 0x88, 1);
	put(encoder, payload, 8);
}

void encode_ptw(struct encoder *encoder, uint64_t payload, unsigned int size, bool fup)
{
	put_extended(encoder, 0x12 | (size == 8) << 5 | fup << 7, payload, size);
}

void encode_exstop(struct encoder *encoder, bool fup)
{
	put_extended(encoder, 0x62 | fup << 7, 0, 0);
}

void encode_mwait(struct encoder *encoder, uint8_t hints, uint8_t extensions)
{
	put_extended(encoder, 0xc2, hints | (uint64_t)extensions << 32, 8);
}

void encode_pwre(struct encoder *encoder, uint8_t state, uint8_t sub_state, bool hardware)
{
	put_extended(encoder, 0x22, hardware << 7 | sub_state << 8 | state << 12, 2);
}

void encode_pwrx(struct encoder *encoder, uint8_t last, uint8_t deepest, uint8_t wake_reasons)
{
	put_extended(encoder, 0xa2, deepest | last << 4 | wake_reasons << 8, 5);
}

void encode_evd(struct encoder *encoder, uint8_t type, uint64_t payload)
{
	put_extended(encoder, 0x53, type, 1);
	put(encoder, payload, 8);
}

void encode_cfe(struct encoder *encoder, uint8_t type, uint8_t vector, bool fup)
{
	put_extended(encoder, 0x13, type | fup << 7 | vector << 8, 2);
}

void encode_bbp(struct encoder *encoder, uint8_t type, unsigned int item_size)
{
	put_extended(encoder, 0x63, type | (item_size == 4) << 7, 1);
}

void encode_bip(struct encoder *encoder, uint8_t id, uint64_t payload, unsigned int item_size)
{
	put(encoder, id << 3 | 4, 1);
	put(encoder, payload, item_size);
}

void encode_bep(struct encoder *encoder, bool fup)
{
	put_extended(encoder, 0x33 | fup << 7, 0, 0);
}

void encode_trig(struct encoder *encoder, uint8_t triggers, int instructions, bool multiple,
		 bool fup)
{
	put(encoder, 0xd9, 1);
	put(encoder, fup << 7 | (instructions >= 0) << 6 | multiple << 5, 1);
	put(encoder, triggers, 1);
	if (instructions >= 0)
		put(encoder, instructions, 2);
}
