/* SPDX-License-Identifier: MIT */
/*
 * Scans and dates one CPU's trace: its trace, gap and clock records become a queue of steps, with
 * times on the output's clock.
 */
#ifndef CLOCK_STREAM_H
#define CLOCK_STREAM_H

#include "clock/clock.h"
#include "packet/prescan.h"
#include "record/sink.h"

struct clock_pair {
	uint64_t tsc;
	uint64_t ns;
};

struct stream {
	struct step_queue queue;
	struct scanner scanner;
	uint32_t signature;
	struct clock clock;
	const struct ptwho_host *host;
	/* Takes what the scanner finds. It is stream_put_tokens(), or a wrapper that calls that. */
	int (*take_tokens)(struct stream *stream, const struct token *tokens, size_t count);
	struct clock_pair pair; /* the last one, if .has_pair */
	bool has_pair;
	bool has_offset;  /* the next trace record should go on from the scanner's offset */
	bool active;	  /* more steps are to be expected */
	uint64_t reached; /* no step that is not yet ready is earlier than this */
};

/* @host and @guest_tscs must outlive the stream. */
void stream_init(struct stream *stream, const struct ptwho_host *host,
		 const struct map *guest_tscs);
void stream_done(struct stream *stream);

/* Takes a CPU, trace, gap or clock record. Returns 0 or -ENOMEM. */
int stream_put(struct stream *stream, const struct ptwho_record *record, const void *payload);

/* The same for a caller that has no records, but only what they would hold. */
int stream_put_cpu(struct stream *stream, const struct ptwho_cpu *cpu);
int stream_put_trace(struct stream *stream, uint64_t offset, const uint8_t *bytes, size_t size);
int stream_put_gap(struct stream *stream, uint32_t cause);

/* Whether @prescan, made by another thread from the next trace record, fits this stream's state. */
bool stream_can_join(const struct stream *stream, const struct prescan *prescan);

/*
 * Adopts @prescan's first token and scanner state, in place of scanning the bytes that it covers.
 * Put the bytes before those first, and its other tokens afterwards through stream_put_tokens().
 */
int stream_join(struct stream *stream, const struct prescan *prescan);
int stream_put_tokens(struct stream *stream, const struct token *tokens, size_t count);

/* The input has ended: makes every step ready. */
int stream_finish(struct stream *stream);

#endif /* CLOCK_STREAM_H */
