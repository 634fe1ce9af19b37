// SPDX-License-Identifier: MIT
/*
 * Writes a capture of about the given size to standard output, as `record` would: 16 CPUs with
 * 1 MB/s of branch trace each, and 1,600 switches a second among 256 processes.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "capture/writer.h"
#include "support/dice.h"
#include "support/encoder.h"
#include "util/util.h"

#define CPUS	      16
#define PROCESSES     256
#define TICK_NS	      (10 * NSEC_PER_MSEC)
#define PSBS_PER_TICK 3
#define PSB_PERIOD    3333
#define NOISE_BYTES   (4u << 20) /* more than a chunk, so that zstd finds no repeats */

/* Its TSC counts ns. */
struct host {
	struct record_sink *sink;
	struct encoder noise, out;
	struct dice dice;
	uint64_t now;
	uint64_t offsets[CPUS];
	struct ptwho_thread running[CPUS];
};

static void put(struct host *host, struct ptwho_record record, const void *payload)
{
	record.time = host->now;
	if (record_put(host->sink, &record, payload))
		errx(1, "cannot write the capture");
}

static struct ptwho_thread any_process(struct host *host)
{
	int32_t pid = 100 + (int32_t)dice_below(&host->dice, PROCESSES);
	struct ptwho_thread thread = { pid, pid, .space = { (uint64_t)pid << 16, pid } };

	snprintf(thread.comm, sizeof(thread.comm), "job%d", pid);
	thread.flags = PTWHO_THREAD_RUNNING;
	return thread;
}

static void put_clock(struct host *host, uint32_t cpu, enum ptwho_clock_kind kind)
{
	struct ptwho_clock clock = { host->now, .kind = kind };

	put(host, (struct ptwho_record){ sizeof(clock), PTWHO_RECORD_CLOCK, .cpu = cpu }, &clock);
}

static void begin_recording(struct host *host)
{
	struct ptwho_host about = { PTWHO_HOST_SIDEBAND | PTWHO_HOST_HAS_CLOCK, 1000000 };
	struct ptwho_cpu setup = {};

	put(host, (struct ptwho_record){ sizeof(about), PTWHO_RECORD_HOST, .cpu = PTWHO_NO_CPU },
	    &about);
	for (uint32_t cpu = 0; cpu < CPUS; cpu++) {
		put(host,
		    (struct ptwho_record){ sizeof(host->running[0]), PTWHO_RECORD_THREAD,
					   .cpu = cpu },
		    &host->running[cpu]);
		put(host, (struct ptwho_record){ sizeof(setup), PTWHO_RECORD_CPU, .cpu = cpu },
		    &setup);
		put_clock(host, cpu, PTWHO_CLOCK_START);
	}
}

/* The tick that ends now. It has a switch at its very end. */
static void put_tick(struct host *host, uint32_t cpu)
{
	struct ptwho_switch change = { any_process(host) };
	struct encoder *out = &host->out;

	out->size = 0;
	for (int i = 0; i < PSBS_PER_TICK; i++) {
		encode_psb(out);
		encode_tsc(out, host->now - TICK_NS + i * TICK_NS / PSBS_PER_TICK);
		encode_pip(out, host->running[cpu].space.root, false);
		encode_psbend(out);
		encode_bytes(out,
			     host->noise.bytes + dice_below(&host->dice, NOISE_BYTES - PSB_PERIOD),
			     PSB_PERIOD);
	}
	encode_pip(out, change.next.space.root, false);
	host->running[cpu] = change.next;

	put(host, (struct ptwho_record){ sizeof(change), PTWHO_RECORD_SWITCH, .cpu = cpu },
	    &change);
	put(host,
	    (struct ptwho_record){ out->size, PTWHO_RECORD_TRACE, .cpu = cpu,
				   .offset = host->offsets[cpu] },
	    out->bytes);
	host->offsets[cpu] += out->size;
	put_clock(host, cpu, PTWHO_CLOCK_TICK);
}

int main(int argc, char **argv)
{
	struct host host = { .now = NSEC_PER_SEC };
	struct capture_writer *writer;
	uint64_t size, part_end = 0;

	if (argc != 2 || capture_writer_new(STDOUT_FILENO, &writer))
		errx(2, "usage: long_capture BYTES");
	size = strtoull(argv[1], NULL, 0);
	host.sink = capture_writer_sink(writer);
	while (host.noise.size < NOISE_BYTES)
		encode_tnt8(&host.noise, dice_bits(&host.dice, 6), 6);
	for (uint32_t cpu = 0; cpu < CPUS; cpu++)
		host.running[cpu] = any_process(&host);

	while (capture_writer_bytes(writer) < size) {
		if (capture_writer_bytes(writer) >= part_end) {
			part_end += CAPTURE_PART_BYTES;
			begin_recording(&host);
		}
		host.now += TICK_NS;
		for (uint32_t cpu = 0; cpu < CPUS; cpu++)
			put_tick(&host, cpu);
	}
	put(&host, (struct ptwho_record){ 0, PTWHO_RECORD_END, .cpu = PTWHO_NO_CPU }, NULL);
	if (capture_writer_flush(writer))
		errx(1, "cannot write the capture");
	capture_writer_free(writer);
	encoder_done(&host.noise);
	encoder_done(&host.out);
	return 0;
}
