// SPDX-License-Identifier: MIT
#include "cli/check/selftest_pattern.h"

#include "util/util.h"

/* A prime, so that the pattern does not repeat after a region or a lap of the ring. */
#define TARGETS	     1021
#define TARGET_BYTES 8

#define AS_TEXT(number)	  #number
#define ASM_NUMBER(macro) AS_TEXT(macro)

/* Jumps to @count targets, from number @first on and round again. */
void selftest_pattern_run(unsigned int first, unsigned int count);
extern const char selftest_pattern_targets[], selftest_pattern_end[];

/*
 * It has no conditional branch, and the direct jumps back send no packet. The multiplications slow
 * it down, so that the CPU's internal buffer does not overflow.
 */
/* clang-format off */
__asm__(".pushsection .text\n"
	"selftest_pattern_run:\n"
	"	mov %edi, %edi\n"
	"	lea selftest_pattern_targets(%rip), %r8\n"
	"	lea 2f(%rip), %r9\n"
	"	xor %edx, %edx\n"
	"1:	.rept 10\n"
	"	imul %ecx, %ecx\n"
	"	.endr\n"
	"	lea (%r8, %rdi, " ASM_NUMBER(TARGET_BYTES) "), %rax\n"
	"	inc %edi\n"
	"	cmp $" ASM_NUMBER(TARGETS) ", %edi\n"
	"	cmove %edx, %edi\n"
	"	sub $1, %esi\n"
	"	cmovb %r9, %rax\n"
	"	notrack jmp *%rax\n"
	"2:	ret\n"
	"	.balign " ASM_NUMBER(TARGET_BYTES) "\n"
	"selftest_pattern_targets:\n"
	"	.rept " ASM_NUMBER(TARGETS) "\n"
	"	jmp 1b\n"
	"	.balign " ASM_NUMBER(TARGET_BYTES) "\n"
	"	.endr\n"
	"selftest_pattern_end:\n"
	".popsection\n");
/* clang-format on */

struct ptwho_range pattern_range(void)
{
	return (struct ptwho_range){ (uintptr_t)selftest_pattern_run,
				     (uintptr_t)selftest_pattern_end - 1 };
}

void pattern_write(struct pattern *pattern, unsigned int jumps)
{
	selftest_pattern_run(pattern->written, jumps);
	pattern->written = (pattern->written + jumps) % TARGETS;
}

static int see_tip(void *user, const struct ptwho_packet_context *context,
		   const struct ptwho_packet *packet)
{
	uint64_t offset = packet->ip.address - (uintptr_t)selftest_pattern_targets;
	struct pattern *pattern = user;

	/* Other code is traced too, on a CPU without address filters. */
	if (offset / TARGET_BYTES >= TARGETS)
		return 0;
	if (!pattern->lost && offset != (uint64_t)pattern->expected * TARGET_BYTES)
		pattern->found.wrong++;
	pattern->found.jumps++;
	pattern->expected = (offset / TARGET_BYTES + 1) % TARGETS;
	pattern->lost = false;
	return 0;
}

static void lose(struct pattern *pattern, enum ptwho_gap_cause cause)
{
	pattern->found.gaps |= 1u << cause;
	pattern->lost = true;
}

static int see_overflow(void *user, const struct ptwho_packet_context *context,
			const struct ptwho_packet *packet)
{
	lose(user, PTWHO_GAP_OVERFLOW);
	return 0;
}

static int see_error(void *user, const struct ptwho_packet_context *context,
		     enum ptwho_packet_error error)
{
	struct pattern *pattern = user;

	pattern->found.wrong++;
	pattern->lost = true;
	return 0;
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct pattern *pattern = container_of(sink, struct pattern, sink);
	bool after_bytes = pattern->after_bytes;
	const struct ptwho_gap *gap = payload;

	pattern->after_bytes = record->type == PTWHO_RECORD_TRACE;
	switch (record->type) {
	case PTWHO_RECORD_TRACE:
		/* In a small ring, only its end cuts a tick's bytes into two records. */
		pattern->found.passed_end |= after_bytes;
		return ptwho_decoder_feed(pattern->decoder, payload, record->size);
	case PTWHO_RECORD_GAP:
		/* With no bytes before the gap, the module did not start the CPU at all. */
		pattern->found.was_stopped |= after_bytes && gap->cause == PTWHO_GAP_RING_FULL;
		lose(pattern, gap->cause);
		return 0;
	case PTWHO_RECORD_CLOCK:
		/* Each tick begins with a PSB, and one that was stopped may end inside a packet. */
		return ptwho_decoder_finish(pattern->decoder);
	default:
		return 0;
	}
}

void pattern_reset(struct pattern *pattern)
{
	pattern->found = (struct pattern_findings){};
	pattern->expected = pattern->written;
	pattern->lost = false;
}

int pattern_init(struct pattern *pattern, uint32_t signature)
{
	const struct ptwho_decode_options options = { .size = sizeof(options),
						      .flags = PTWHO_DECODE_NO_SEEK,
						      .signature = signature };
	const struct ptwho_packet_handler handler = { .size = sizeof(handler),
						      .user = pattern,
						      .error = see_error,
						      .tip = see_tip,
						      .ovf = see_overflow };

	*pattern = (struct pattern){ .sink.put = put };
	return ptwho_decoder_new(&handler, &options, &pattern->decoder);
}

void pattern_done(struct pattern *pattern)
{
	ptwho_decoder_free(pattern->decoder);
}
