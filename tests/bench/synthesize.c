// SPDX-License-Identifier: MIT
/* Writes a made-up trace, of a kind that no recording at hand has, to standard output. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/core.h"
#include "support/stream.h"

#define PSB_PERIOD 4096
#define PROCESSES  64
#define VCPUS	   8
#define FIRST_ROOT 0x104000000
#define FIRST_VMCS 0x3f9f98000
#define FIRST_TSC  (1ull << 40)

static struct dice dice;

static uint64_t any_root(void)
{
	return FIRST_ROOT + dice_below(&dice, PROCESSES) * 0x2a6000;
}

static void write_out(const struct encoder *out)
{
	if (fwrite(out->bytes, out->size, 1, stdout) != 1 || fflush(stdout))
		err(1, "standard output");
}

/* The lengths are spread evenly over 13 powers of two, from 2^@least_bits ns. */
static uint64_t later(const struct core *core, unsigned int least_bits)
{
	return core->now + 30 + dice_bits(&dice, least_bits + dice_below(&dice, 13));
}

/* A KVM host with PTI: system calls, VM entries and exits, switches and sleeps. */
static void context_step(struct core *core, unsigned int least_bits)
{
	uint64_t choice = dice_below(&dice, 1000), cr3 = core->cr3;

	if (choice < 600) {
		core_load_cr3(core, later(core, least_bits), cr3 + 0x1000, false);
	} else if (choice < 880) {
		uint64_t root = any_root();

		core_load_cr3(core, later(core, least_bits), root, true);
	} else if (choice < 979) {
		cr3 = any_root();
	} else if (choice < 999) {
		uint64_t vmcs = FIRST_VMCS + dice_below(&dice, VCPUS) * 0x11000;

		core_load_vmcs(core, later(core, least_bits), vmcs);
		return;
	} else {
		core_sleep(core, later(core, least_bits));
	}
	core_load_cr3(core, later(core, least_bits), cr3, false);
}

static void write_contexts(unsigned int least_bits, size_t size)
{
	struct core core = { .cr3 = FIRST_ROOT, .vmcs = FIRST_VMCS };

	for (core_start(&core, FIRST_TSC); core.offset < size; core_drained(&core)) {
		while (core.out.size < PSB_PERIOD)
			context_step(&core, least_bits);
		write_out(&core.out);
	}
	encoder_done(&core.out);
}

/* Loops of conditional branches, with an indirect one now and then, and no cycle counts. */
static void write_branches(size_t size)
{
	uint64_t tsc = FIRST_TSC, cr3 = FIRST_ROOT;
	struct encoder out = {};

	for (size_t written = 0; written < size; written += out.size) {
		out.size = 0;
		encode_psb(&out);
		encode_tsc(&out, tsc);
		encode_pip(&out, cr3, false);
		encode_vmcs(&out, FIRST_VMCS);
		encode_cbr(&out, 30);
		encode_mode_exec(&out, 64, false);
		encode_fup(&out, 3, 0x55d0c0de0000);
		encode_psbend(&out);
		for (; out.size < PSB_PERIOD; tsc += 20) {
			if (dice_one_in(&dice, 20000)) {
				while ((written + out.size) % 8 != 6)
					encode_pad(&out);
				cr3 = any_root();
				encode_pip(&out, cr3, false);
			} else if (dice_one_in(&dice, 50)) {
				encode_tip(&out, 1, dice_roll(&dice));
			} else {
				encode_tnt8(&out, dice_bits(&dice, 6), 6);
			}
		}
		write_out(&out);
	}
	encoder_done(&out);
}

/* Every kind that perf reads, in no meaningful order. */
static void write_mixed(size_t size)
{
	struct stream stream = { .mix = MIX_EVEN, .without = KIND(TRIG) };

	dice = (struct dice){ 1 };
	stream_generate(&stream, &dice, size);
	write_out(&stream.out);
	stream_discard(&stream);
}

int main(int argc, char **argv)
{
	const char *kind = argc == 3 ? argv[1] : "";
	size_t size = argc == 3 ? strtoull(argv[2], NULL, 0) : 0;

	if (strcmp(kind, "mixed") == 0)
		write_mixed(size);
	else if (strcmp(kind, "tnt") == 0)
		write_branches(size);
	else if (strcmp(kind, "context") == 0)
		write_contexts(4, size); /* a PIP every 5 us */
	else if (strcmp(kind, "wraps") == 0)
		write_contexts(8, size); /* every 80 us, about as on the busy made host */
	else
		errx(2, "usage: synthesize tnt|context|wraps|mixed BYTES");
	return 0;
}
