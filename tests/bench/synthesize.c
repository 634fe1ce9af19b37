// SPDX-License-Identifier: MIT
/* Writes a made-up trace, of a kind that no recording at hand has, to standard output. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/stream.h"

#define PSB_PERIOD 4096
#define PROCESSES  64
#define VCPUS	   8

struct cpu {
	struct encoder out;
	struct dice dice;
	bool branches;
	uint64_t tsc; /* which runs at the core's speed */
	uint64_t cr3;
	uint64_t vmcs;
};

static uint64_t any_root(struct cpu *cpu)
{
	return 0x104000000 + dice_below(&cpu->dice, PROCESSES) * 0x2a6000;
}

static void psb_plus(struct cpu *cpu)
{
	encode_psb(&cpu->out);
	encode_tsc(&cpu->out, cpu->tsc);
	encode_pip(&cpu->out, cpu->cr3, false);
	encode_vmcs(&cpu->out, cpu->vmcs);
	encode_cbr(&cpu->out, 30);
	if (cpu->branches) {
		encode_mode_exec(&cpu->out, 64, false);
		encode_fup(&cpu->out, 3, 0x55d0c0de0000);
	}
	encode_psbend(&cpu->out);
}

/* From some hundred cycles to a million, so that CYCs have two to four bytes. */
static void run_awhile(struct cpu *cpu)
{
	unsigned int bits = 8 + dice_below(&cpu->dice, 13);
	uint64_t cycles = 100 + dice_bits(&cpu->dice, bits);

	cpu->tsc += cycles;
	encode_cyc(&cpu->out, cycles);
}

static void load_cr3(struct cpu *cpu, uint64_t cr3, bool guest)
{
	run_awhile(cpu);
	encode_pip(&cpu->out, cr3, guest);
}

/* A busy KVM host with PTI: system calls, VM entries and exits, and switches. */
static void context_step(struct cpu *cpu)
{
	uint64_t choice = dice_below(&cpu->dice, 100);

	if (choice < 60) {
		load_cr3(cpu, cpu->cr3 + 0x1000, false);
	} else if (choice < 88) {
		load_cr3(cpu, any_root(cpu), true);
	} else if (choice < 98) {
		cpu->cr3 = any_root(cpu);
	} else {
		cpu->vmcs = 0x3f9f98000 + dice_below(&cpu->dice, VCPUS) * 0x11000;
		run_awhile(cpu);
		encode_vmcs(&cpu->out, cpu->vmcs);
		return;
	}
	load_cr3(cpu, cpu->cr3, false);
}

/* Loops of conditional branches, with an indirect one now and then. */
static void tnt_step(struct cpu *cpu)
{
	cpu->tsc += 20;
	if (dice_one_in(&cpu->dice, 20000)) {
		cpu->cr3 = any_root(cpu);
		encode_pip(&cpu->out, cpu->cr3, false);
	} else if (dice_one_in(&cpu->dice, 50)) {
		encode_tip(&cpu->out, 1, dice_roll(&cpu->dice));
	} else {
		encode_tnt8(&cpu->out, dice_bits(&cpu->dice, 6), 6);
	}
}

static void write_out(const struct encoder *out)
{
	if (fwrite(out->bytes, out->size, 1, stdout) != 1 || fflush(stdout))
		err(1, "standard output");
}

static void write_host(bool branches, size_t size)
{
	struct cpu cpu = {
		.branches = branches, .tsc = 1ull << 40, .cr3 = 0x104000000, .vmcs = 0x3f9f98000
	};

	for (size_t written = 0; written < size; written += cpu.out.size) {
		cpu.out.size = 0;
		psb_plus(&cpu);
		while (cpu.out.size < PSB_PERIOD)
			(branches ? tnt_step : context_step)(&cpu);
		write_out(&cpu.out);
	}
	encoder_done(&cpu.out);
}

/* Every kind that perf reads, in no meaningful order. */
static void write_mixed(size_t size)
{
	struct stream stream = { .mix = MIX_EVEN, .without = KIND(TRIG) };
	struct dice dice = { 1 };

	stream_generate(&stream, &dice, size);
	write_out(&stream.out);
	stream_done(&stream);
}

int main(int argc, char **argv)
{
	const char *kind = argc == 3 ? argv[1] : "";
	size_t size = argc == 3 ? strtoull(argv[2], NULL, 0) : 0;

	if (strcmp(kind, "mixed") == 0)
		write_mixed(size);
	else if (strcmp(kind, "tnt") == 0)
		write_host(true, size);
	else if (strcmp(kind, "context") == 0)
		write_host(false, size);
	else
		errx(2, "usage: synthesize tnt|context|mixed BYTES");
	return 0;
}
