/* SPDX-License-Identifier: MIT */
/*
 * Intel PT packets: a decoder that takes a stream in pieces of any size, and calls a handler for
 * each kind of packet that it asks for. The manual is docs/packets.md.
 *
 * Calls return 0 or a negative errno. A struct that starts with .size may grow at its end: set it
 * to sizeof() the struct and what you do not use to zero. A decoder serves one thread at a time.
 */
#ifndef PTWHO_PACKET_H
#define PTWHO_PACKET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum ptwho_packet_kind {
	PTWHO_PACKET_PAD,
	PTWHO_PACKET_TNT8,
	PTWHO_PACKET_TNT64,
	PTWHO_PACKET_TIP,
	PTWHO_PACKET_TIP_PGE,
	PTWHO_PACKET_TIP_PGD,
	PTWHO_PACKET_FUP,
	PTWHO_PACKET_MODE,
	PTWHO_PACKET_PIP,
	PTWHO_PACKET_VMCS,
	PTWHO_PACKET_TSC,
	PTWHO_PACKET_TMA,
	PTWHO_PACKET_MTC,
	PTWHO_PACKET_CYC,
	PTWHO_PACKET_CBR,
	PTWHO_PACKET_PSB,
	PTWHO_PACKET_PSBEND,
	PTWHO_PACKET_OVF,
	PTWHO_PACKET_STOP,
	PTWHO_PACKET_MNT,
	PTWHO_PACKET_PTW,
	PTWHO_PACKET_EXSTOP,
	PTWHO_PACKET_MWAIT,
	PTWHO_PACKET_PWRE,
	PTWHO_PACKET_PWRX,
	PTWHO_PACKET_EVD,
	PTWHO_PACKET_CFE,
	PTWHO_PACKET_BBP,
	PTWHO_PACKET_BIP,
	PTWHO_PACKET_BEP,
	PTWHO_PACKET_TRIG,
	PTWHO_PACKET_KINDS
};

/* In the payloads, reserved bits are cleared, and .fup says that a FUP follows with the IP. */

struct ptwho_packet_tnt {
	uint64_t bits; /* 1 is taken; the oldest branch is bit .count - 1 */
	uint8_t count;
};

/* The values of the IPBytes field. */
enum ptwho_ip_form {
	PTWHO_IP_SUPPRESSED = 0,
	PTWHO_IP_UPDATE_16 = 1,
	PTWHO_IP_UPDATE_32 = 2,
	PTWHO_IP_SIGNED_48 = 3,
	PTWHO_IP_UPDATE_48 = 4,
	PTWHO_IP_FULL = 6,
};

struct ptwho_packet_ip {
	uint64_t address; /* rebuilt from the IP before; 0 if suppressed */
	uint64_t payload; /* as it was sent */
	uint8_t form;	  /* enum ptwho_ip_form */
};

enum ptwho_mode_leaf {
	PTWHO_MODE_EXEC,
	PTWHO_MODE_TSX,
};

enum ptwho_exec_mode {
	PTWHO_EXEC_UNKNOWN = 0,
	PTWHO_EXEC_16 = 16,
	PTWHO_EXEC_32 = 32,
	PTWHO_EXEC_64 = 64,
};

/* The fields of the other leaf are zero. */
struct ptwho_packet_mode {
	uint8_t leaf;	   /* enum ptwho_mode_leaf */
	uint8_t exec_mode; /* enum ptwho_exec_mode */
	bool interrupts;   /* RFLAGS.IF, with Event Trace on */
	bool in_transaction;
	bool aborted;
};

struct ptwho_packet_pip {
	uint64_t cr3;
	bool non_root; /* a guest runs */
};

/* The address in a VMCS packet while none is loaded. */
#define PTWHO_VMCS_NONE 0xffffffffff000ull

struct ptwho_packet_tma {
	uint16_t ctc;
	uint16_t fast_counter;
};

struct ptwho_packet_ptw {
	uint64_t payload;
	uint8_t size; /* 4 or 8 */
	bool fup;
};

struct ptwho_packet_mwait {
	uint8_t hints;
	uint8_t extensions;
};

struct ptwho_packet_pwre {
	uint8_t state;
	uint8_t sub_state;
	bool hardware; /* no instruction asked for it */
};

struct ptwho_packet_pwrx {
	uint8_t last_state;
	uint8_t deepest_state;
	bool interrupt; /* this and the next three: what woke the core */
	bool timer;
	bool store;
	bool hardware;
};

struct ptwho_packet_evd {
	uint64_t payload;
	uint8_t type;
};

struct ptwho_packet_cfe {
	uint8_t type;
	uint8_t vector;
	bool fup;
};

struct ptwho_packet_bbp {
	uint8_t type;
	uint8_t item_size; /* 4 or 8 */
};

struct ptwho_packet_bip {
	uint64_t payload;
	uint8_t id;
	uint8_t size;	    /* 4 or 8 */
	uint8_t block_type; /* of the BBP before */
};

struct ptwho_packet_trig {
	uint8_t triggers;
	bool fup;
	bool multiple;
	bool has_instructions;
	uint16_t instructions;
};

/* Lent for the length of one callback. Only the member that .kind names is set. */
struct ptwho_packet {
	const uint8_t *bytes; /* the whole packet, even if it was fed in pieces */
	uint8_t size;
	uint8_t kind; /* enum ptwho_packet_kind */
	union {
		struct ptwho_packet_tnt tnt; /* TNT8, TNT64 */
		struct ptwho_packet_ip ip;   /* TIP, TIP_PGE, TIP_PGD, FUP */
		struct ptwho_packet_mode mode;
		struct ptwho_packet_pip pip;
		uint64_t vmcs; /* physical address */
		uint64_t tsc;  /* bits 55:0 */
		struct ptwho_packet_tma tma;
		uint8_t mtc;
		uint64_t cyc;
		uint8_t cbr;
		uint64_t mnt;
		struct ptwho_packet_ptw ptw;
		bool fup; /* EXSTOP, BEP */
		struct ptwho_packet_mwait mwait;
		struct ptwho_packet_pwre pwre;
		struct ptwho_packet_pwrx pwrx;
		struct ptwho_packet_evd evd;
		struct ptwho_packet_cfe cfe;
		struct ptwho_packet_bbp bbp;
		struct ptwho_packet_bip bip;
		struct ptwho_packet_trig trig;
	};
};

/* The state of the stream, with the packet at hand applied. */
struct ptwho_packet_context {
	uint64_t offset;   /* of the packet in the stream */
	uint8_t exec_mode; /* enum ptwho_exec_mode; unknown again after damage or a gap */
	bool block_open;
};

enum ptwho_packet_error {
	PTWHO_PACKET_BAD_OPCODE = 1,
	PTWHO_PACKET_BAD_PAYLOAD,
};

typedef int ptwho_packet_fn(void *user, const struct ptwho_packet_context *context,
			    const struct ptwho_packet *packet);

/* Any callback may be NULL. One that returns other than 0 stops the decode. */
struct ptwho_packet_handler {
	size_t size;
	void *user;

	/* Comes first in each decode, so that a handler can be used again. */
	int (*start)(void *user, const struct ptwho_packet_context *context);
	/* No packet starts at the context's offset. */
	int (*error)(void *user, const struct ptwho_packet_context *context,
		     enum ptwho_packet_error error);

	/* In the order of enum ptwho_packet_kind. */
	ptwho_packet_fn *pad, *tnt8, *tnt64, *tip, *tip_pge, *tip_pgd, *fup, *mode;
	ptwho_packet_fn *pip, *vmcs, *tsc, *tma, *mtc, *cyc, *cbr, *psb, *psbend, *ovf, *stop, *mnt;
	ptwho_packet_fn *ptw, *exstop, *mwait, *pwre, *pwrx, *evd, *cfe, *bbp, *bip, *bep, *trig;
};

/* Sets the callback for one kind, or with PTWHO_PACKET_KINDS for all of them. */
int ptwho_packet_handler_set(struct ptwho_packet_handler *handler, enum ptwho_packet_kind kind,
			     ptwho_packet_fn *callback);

#define PTWHO_DECODE_NO_SEEK   (1u << 0) /* the first byte starts a packet: seek no PSB */
#define PTWHO_DECODE_NO_RESYNC (1u << 1) /* fail on damage, where the default seeks a PSB */
#define PTWHO_DECODE_NO_VECTOR (1u << 2) /* the same results, without AVX2 */

struct ptwho_decode_options {
	size_t size;
	uint64_t offset; /* of the first byte in the stream */
	uint32_t flags;
	uint32_t signature; /* CPUID.1:EAX of the traced CPU, to work around its errata; or 0 */
	uint32_t exec_mode; /* enum ptwho_exec_mode, until a MODE packet states it */
	uint32_t reserved;
};

struct ptwho_decode_status {
	size_t size;
	uint64_t offset;	/* of the next byte to be fed, or of what stopped the decode */
	uint64_t bytes;		/* that were fed */
	uint64_t skipped_bytes; /* that were part of no packet */
	uint64_t errors;	/* places where no packet starts */
	int handler_error;	/* what the callback that stopped the decode returned, or 0 */
	uint32_t reserved;
};

struct ptwho_decoder;

/*
 * Copies @handler and @options, which may be NULL. Fails with -EINVAL for a bad size or value,
 * -E2BIG for a field that this library is too old to know, or -ENOMEM.
 */
int ptwho_decoder_new(const struct ptwho_packet_handler *handler,
		      const struct ptwho_decode_options *options, struct ptwho_decoder **ret);
void ptwho_decoder_free(struct ptwho_decoder *decoder);

/*
 * Decodes the next piece of the stream. A decode that has failed gives the same error until it is
 * finished:
 *   -ECANCELED  a callback stopped it, and its value is the status's .handler_error
 *   -EBADMSG    no packet starts at the status's .offset (only with PTWHO_DECODE_NO_RESYNC)
 */
int ptwho_decoder_feed(struct ptwho_decoder *decoder, const void *bytes, size_t size);

/* Bytes are missing: drops a half-read packet, and seeks a PSB from stream offset @offset on. */
int ptwho_decoder_gap(struct ptwho_decoder *decoder, uint64_t offset);

/*
 * Ends the decode; the next feed starts another. With PTWHO_DECODE_NO_RESYNC, a stream that ends
 * inside a packet gives -ENODATA.
 */
int ptwho_decoder_finish(struct ptwho_decoder *decoder);

/* Tells of the decode that is going on or was finished last. Not for use inside a callback. */
int ptwho_decoder_status(const struct ptwho_decoder *decoder, struct ptwho_decode_status *status);

/* Decodes a whole stream, with no allocation. @options and @status may be NULL. */
int ptwho_decode(const void *bytes, size_t size, const struct ptwho_packet_handler *handler,
		 const struct ptwho_decode_options *options, struct ptwho_decode_status *status);

/* "tip.pge" and the like, or NULL if there is no such kind. */
const char *ptwho_packet_name(enum ptwho_packet_kind kind);

enum ptwho_packet_field_style {
	PTWHO_PACKET_FIELD_NUMBER,
	PTWHO_PACKET_FIELD_HEX,
	PTWHO_PACKET_FIELD_FLAG,
};

struct ptwho_packet_field {
	const char *name;
	uint64_t value;
	enum ptwho_packet_field_style style;
};

#define PTWHO_PACKET_MAX_FIELDS 8
#define PTWHO_PACKET_TEXT_BYTES 128

/* Lists a packet's fields by name, and returns how many it has. */
size_t ptwho_packet_fields(const struct ptwho_packet *packet,
			   struct ptwho_packet_field fields[PTWHO_PACKET_MAX_FIELDS]);

/* Writes the fields as "cr3=0x1c0b000 non_root=1". */
void ptwho_packet_format(const struct ptwho_packet *packet, char text[PTWHO_PACKET_TEXT_BYTES]);

/*
 * The stock handlers. Each function fills in @handler, whose .size must be set, with callbacks
 * that use the first argument; that must outlive the decode.
 */

/* Starts from zero in each decode. */
struct ptwho_packet_counter {
	uint64_t packets[64]; /* by kind, with room for more */
};

int ptwho_packet_counter_handler(struct ptwho_packet_counter *counter,
				 struct ptwho_packet_handler *handler);

/* Makes a line, with no newline, of each packet and each error. */
struct ptwho_packet_logger {
	int (*write)(void *user, const char *line);
	void *user;
};

int ptwho_packet_logger_handler(struct ptwho_packet_logger *logger,
				struct ptwho_packet_handler *handler);

/* Calls .first and then, unless that failed, .second. */
struct ptwho_packet_combiner {
	const struct ptwho_packet_handler *first;
	const struct ptwho_packet_handler *second;
	const struct ptwho_packet_handler *failed; /* the one that stopped the decode, or NULL */
};

int ptwho_packet_combiner_handler(struct ptwho_packet_combiner *combiner,
				  struct ptwho_packet_handler *handler);

#ifdef __cplusplus
}
#endif

#endif /* PTWHO_PACKET_H */
