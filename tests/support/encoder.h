/* SPDX-License-Identifier: MIT */
/* Writes Intel PT packets into a growing buffer. It shares no code with the decoder. */
#ifndef SUPPORT_ENCODER_H
#define SUPPORT_ENCODER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Starts out as all zeros. */
struct encoder {
	uint8_t *bytes;
	size_t size;
	size_t capacity;
};

/* Frees the bytes and leaves the encoder empty. */
void encoder_done(struct encoder *encoder);

void encode_bytes(struct encoder *encoder, const void *bytes, size_t size);

void encode_pad(struct encoder *encoder);

/* The oldest of the @count results is the highest bit. */
void encode_tnt8(struct encoder *encoder, uint64_t bits, unsigned int count);
void encode_tnt64(struct encoder *encoder, uint64_t bits, unsigned int count);

/* @form is the IPBytes field: 0 for no IP, 1, 2 or 4 for an update, 3 or 6 for a whole IP. */
void encode_tip(struct encoder *encoder, unsigned int form, uint64_t ip);
void encode_tip_pge(struct encoder *encoder, unsigned int form, uint64_t ip);
void encode_tip_pgd(struct encoder *encoder, unsigned int form, uint64_t ip);
void encode_fup(struct encoder *encoder, unsigned int form, uint64_t ip);

/* @bits is 16, 32 or 64. */
void encode_mode_exec(struct encoder *encoder, unsigned int bits, bool interrupts);
void encode_mode_tsx(struct encoder *encoder, bool in_transaction, bool aborted);

void encode_pip(struct encoder *encoder, uint64_t cr3, bool non_root);
/* An @address of all ones says that none is loaded. */
void encode_vmcs(struct encoder *encoder, uint64_t address);

void encode_tsc(struct encoder *encoder, uint64_t tsc);
void encode_tma(struct encoder *encoder, uint16_t ctc, uint16_t fast_counter);
void encode_mtc(struct encoder *encoder, uint8_t ctc);
void encode_cyc(struct encoder *encoder, uint64_t cycles);
void encode_cbr(struct encoder *encoder, uint8_t ratio);

void encode_psb(struct encoder *encoder);
void encode_psbend(struct encoder *encoder);
void encode_ovf(struct encoder *encoder);
void encode_stop(struct encoder *encoder);
void encode_mnt(struct encoder *encoder, uint64_t payload);

/* @size is 4 or 8. Here and below, @fup says that a FUP follows; it does not write one. */
void encode_ptw(struct encoder *encoder, uint64_t payload, unsigned int size, bool fup);

void encode_exstop(struct encoder *encoder, bool fup);
void encode_mwait(struct encoder *encoder, uint8_t hints, uint8_t extensions);
void encode_pwre(struct encoder *encoder, uint8_t state, uint8_t sub_state, bool hardware);
void encode_pwrx(struct encoder *encoder, uint8_t last, uint8_t deepest, uint8_t wake_reasons);

void encode_evd(struct encoder *encoder, uint8_t type, uint64_t payload);
void encode_cfe(struct encoder *encoder, uint8_t type, uint8_t vector, bool fup);

/* @item_size is 4 or 8. */
void encode_bbp(struct encoder *encoder, uint8_t type, unsigned int item_size);
void encode_bip(struct encoder *encoder, uint8_t id, uint64_t payload, unsigned int item_size);
void encode_bep(struct encoder *encoder, bool fup);

/* A negative @instructions leaves the count out. */
void encode_trig(struct encoder *encoder, uint8_t triggers, int instructions, bool multiple,
		 bool fup);

#endif /* SUPPORT_ENCODER_H */
