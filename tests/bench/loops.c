// SPDX-License-Identifier: MIT
/* Runs one loop over a trace in memory. Prints its CPU seconds and how many things it found. */
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>

#include <intel-pt.h>

#include "packet/scan.h"
#include "util/util.h"

static uint64_t libipt_loop(uint8_t *bytes, size_t size)
{
	struct pt_packet_decoder *decoder;
	struct pt_packet packet;
	struct pt_config config;
	uint64_t packets = 0;

	pt_config_init(&config);
	config.begin = bytes;
	config.end = bytes + size;
	decoder = pt_pkt_alloc_decoder(&config);
	if (!decoder)
		errx(1, "libipt gave no decoder");
	while (pt_pkt_sync_forward(decoder) >= 0)
		while (pt_pkt_next(decoder, &packet, sizeof(packet)) >= 0)
			packets++;
	pt_pkt_free_decoder(decoder);
	return packets;
}

static uint64_t scan_with(enum scan_engine engine, const uint8_t *bytes, size_t size)
{
	struct token tokens[512], tail;
	struct scanner scanner;
	uint64_t found = 0;
	size_t used;

	scanner_init(&scanner, engine, 0);
	for (size_t at = 0; at < size; at += used)
		found += scanner_feed(&scanner, bytes + at, size - at, tokens, ARRAY_SIZE(tokens),
				      &used);
	return found + scanner_finish(&scanner, tokens, &tail);
}

static uint64_t scan_loop(uint8_t *bytes, size_t size)
{
	return scan_with(SCAN_BEST, bytes, size);
}

static uint64_t scalar_loop(uint8_t *bytes, size_t size)
{
	return scan_with(SCAN_SCALAR, bytes, size);
}

/* A function of its own for each kind, as a real handler has: one for all would be easier to
 * predict. */
/* clang-format off */
#define FOR_EACH_KIND(X) \
	X(pad) X(tnt8) X(tnt64) X(tip) X(tip_pge) X(tip_pgd) X(fup) X(mode) X(pip) X(vmcs) X(tsc) \
	X(tma) X(mtc) X(cyc) X(cbr) X(psb) X(psbend) X(ovf) X(stop) X(mnt) X(ptw) X(exstop) \
	X(mwait) X(pwre) X(pwrx) X(evd) X(cfe) X(bbp) X(bip) X(bep) X(trig)
/* clang-format on */

#define DECLARE_COUNT(kind) uint64_t kind;
#define SET_CALLBACK(kind)  handler.kind = count_##kind;
#define ADD_COUNT(kind)	    packets += counts.kind;
#define DEFINE_CALLBACK(kind)                                                           \
	static int count_##kind(void *user, const struct ptwho_packet_context *context, \
				const struct ptwho_packet *packet)                      \
	{                                                                               \
		((struct counts *)user)->kind++;                                        \
		return 0;                                                               \
	}

struct counts {
	FOR_EACH_KIND(DECLARE_COUNT)
};

FOR_EACH_KIND(DEFINE_CALLBACK)

static uint64_t callbacks_loop(uint8_t *bytes, size_t size)
{
	struct counts counts = { 0 };
	struct ptwho_packet_handler handler = { .size = sizeof(handler), .user = &counts };
	uint64_t packets = 0;

	FOR_EACH_KIND(SET_CALLBACK);
	if (ptwho_decode(bytes, size, &handler, NULL, NULL))
		errx(1, "the decode failed");
	FOR_EACH_KIND(ADD_COUNT);
	return packets;
}

static uint64_t pip_loop(uint8_t *bytes, size_t size)
{
	struct counts counts = { 0 };
	struct ptwho_packet_handler handler = {
		.size = sizeof(handler),
		.user = &counts,
		.pip = count_pip,
	};

	if (ptwho_decode(bytes, size, &handler, NULL, NULL))
		errx(1, "the decode failed");
	return counts.pip;
}

static double cpu_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / NSEC_PER_SEC;
}

static void measure(uint64_t (*loop)(uint8_t *bytes, size_t size), const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct stat file;
	uint64_t found;
	uint8_t *bytes;
	double start;

	if (fd < 0 || fstat(fd, &file))
		err(1, "%s", path);
	bytes = mmap(NULL, file.st_size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, fd, 0);
	if (bytes == MAP_FAILED)
		err(1, "%s", path);

	start = cpu_seconds();
	found = loop(bytes, file.st_size);
	printf("%.6f %" PRIu64 "\n", cpu_seconds() - start, found);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		uint64_t (*run)(uint8_t *bytes, size_t size);
	} loops[] = {
		{ "libipt", libipt_loop },	 { "scan", scan_loop }, { "scalar", scalar_loop },
		{ "callbacks", callbacks_loop }, { "pip", pip_loop },
	};

	for (size_t i = 0; argc == 3 && i < ARRAY_SIZE(loops); i++) {
		if (strcmp(argv[1], loops[i].name) == 0) {
			measure(loops[i].run, argv[2]);
			return 0;
		}
	}
	errx(2, "usage: loops libipt|scan|scalar|callbacks|pip FILE");
}
