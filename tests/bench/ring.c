// SPDX-License-Identifier: MIT
/*
 * Times the collector's whole path, on all its threads, and zstd -1 alone on the same records.
 *
 *	ring CAPTURE DIRECTORY [MB/S [DUMP_NS]]
 *
 * The capture is first unpacked into memory. Its records are then lent to the collector as the
 * device lends them from its rings. The settings are the service's defaults. With a rate they
 * come at that rate, and what cannot keep up is dropped; with 0 they wait for the collector.
 *
 * With DUMP_NS, the collector decides where parts end, as if each dump took that long. The capture
 * should then begin a part at every tick, and each cut that the collector does not ask for is left
 * out. The dumps' time is counted, not spent.
 */
#include <err.h>
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>
#include <zstd.h>

#include "capture/format.h"
#include "capture/reader.h"
#include "record/dump_pace.h"
#include "service/collector.h"
#include "util/array.h"
#include "util/host.h"
#include "util/util.h"

#define MIB (1ull << 20)

#define STAT_USER_TIME 14 /* its field in proc(5); the system time follows */

static struct {
	uint8_t *bytes;
	size_t size, capacity;
} ring;

static struct {
	struct dump_cost last; /* on the capture's clock */
	unsigned int cuts;
	size_t skipped_bytes;
} dumps;

static int keep(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	size_t size = record_stored_bytes(record->size);

	if (array_reserve(&ring.bytes, &ring.capacity, ring.size + size))
		return -ENOMEM;
	memcpy(ring.bytes + ring.size, record, sizeof(*record));
	record_read(ring.bytes + ring.size + sizeof(*record), size - sizeof(*record), record,
		    payload);
	ring.size += size;
	return 0;
}

static double seconds(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static long peak_kib(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return usage.ru_maxrss;
}

/* In the capture's own pieces. */
static double zstd_seconds(void)
{
	static uint8_t packed[ZSTD_COMPRESSBOUND(MIB)];
	double began = seconds(CLOCK_PROCESS_CPUTIME_ID);
	ZSTD_CCtx *zstd = ZSTD_createCCtx();

	for (size_t at = 0; at < ring.size; at += MIB) {
		if (ZSTD_isError(ZSTD_compressCCtx(zstd, packed, sizeof(packed), ring.bytes + at,
						   min_u64(MIB, ring.size - at), 1)))
			errx(EXIT_FAILURE, "zstd failed");
	}
	ZSTD_freeCCtx(zstd);
	return seconds(CLOCK_PROCESS_CPUTIME_ID) - began;
}

static void give_up(const struct notice *notice)
{
	if (notice->error)
		errx(EXIT_FAILURE, "the collector has trouble: %s", strerror(-notice->error));
}

static void wait_until(double due)
{
	double early = due - seconds(CLOCK_MONOTONIC);

	if (early > 0.001)
		usleep((useconds_t)(early * 1e6));
}

struct thread_times {
	double sum, most;
};

/* The CPU time so far of our threads with this name. */
static struct thread_times thread_seconds(const char *name)
{
	struct thread_times times = {};
	glob_t threads;

	if (glob("/proc/self/task/*/stat", 0, NULL, &threads))
		errx(EXIT_FAILURE, "cannot list the threads");
	for (size_t i = 0; i < threads.gl_pathc; i++) {
		char line[1024] = "", *field;
		double time;

		if (host_read_line(threads.gl_pathv[i], line, sizeof(line)) || !strstr(line, name))
			continue;
		field = strrchr(line, ')');
		for (int nth = 2; nth < STAT_USER_TIME; nth++)
			field = strchr(field + 1, ' ');
		time = strtod(field, &field);
		time = (time + strtod(field, NULL)) / (double)sysconf(_SC_CLK_TCK);
		times.sum += time;
		times.most = time > times.most ? time : times.most;
	}
	globfree(&threads);
	return times;
}

static const struct ptwho_record *record_at(size_t at)
{
	return (const void *)(ring.bytes + at);
}

/* Returns @at, or the place after the cut that begins there if the collector does not want it. */
static size_t skip_unwanted_cut(struct collector *collector, size_t at)
{
	const struct ptwho_record *record = record_at(at);
	size_t after = at + record_stored_bytes(record->size);
	bool has_clock = false;

	if (record->type == PTWHO_RECORD_HOST)
		dumps.last.began = record->time;
	if (record->type != PTWHO_RECORD_END || after == ring.size)
		return at;
	if (collector_wants_cut(collector, dump_share(&dumps.last, record->time))) {
		dumps.cuts++;
		return at;
	}
	/* A part's opening ends with a CPU record and a clock record for each CPU. */
	for (; after < ring.size; after += record_stored_bytes(record->size)) {
		record = record_at(after);
		if (record->type == PTWHO_RECORD_CLOCK)
			has_clock = true;
		else if (has_clock && record->type != PTWHO_RECORD_CPU)
			break;
	}
	dumps.skipped_bytes += after - at;
	return after;
}

static struct health collect(const char *directory, double rate, double *ret_capture,
			     double *ret_busiest)
{
	struct collector_config config = {
		.archive = { true, "", 256 * MIB, 3600 * NSEC_PER_SEC, 10240 * MIB },
		.recorder = { 64 * MIB, 60 * NSEC_PER_SEC },
		.metrics = { "", false, 15 * NSEC_PER_SEC, 1000, 200, 200, 1000 },
		.backlog_bytes = 64 * MIB,
	};
	double began = seconds(CLOCK_MONOTONIC);
	struct collector *collector;
	struct health health;
	int error;

	snprintf(config.archive.directory, CONFIG_PATH_BYTES, "%s", directory);
	snprintf(config.metrics.file, CONFIG_PATH_BYTES, "%s/ptwho.prom", directory);
	error = collector_new(&config, rate ? 0 : COLLECTOR_PATIENT, give_up, &collector);
	for (size_t at = 0; at < ring.size && !error;) {
		const struct ptwho_record *record;

		if (dumps.last.cpu_ns)
			at = skip_unwanted_cut(collector, at);
		record = record_at(at);
		error = record_put(collector_sink(collector), record, record + 1);
		at += record_stored_bytes(record->size);
		if (rate)
			wait_until(began + (double)(at - dumps.skipped_bytes) / rate);
	}
	while (!error && (collector_health(collector).stages[STAGE_CAPTURE].backlog ||
			  collector_health(collector).stages[STAGE_ANALYSIS].backlog))
		usleep(10000);
	*ret_capture = thread_seconds("(ptwho-capture)").sum;
	*ret_busiest = thread_seconds("(ptwho-").most;
	error = error ?: collector_finish(collector, INT64_MAX);
	if (error)
		errx(EXIT_FAILURE, "the collector failed: %s", strerror(-error));
	health = collector_health(collector);
	collector_free(collector);
	return health;
}

int main(int argc, char **argv)
{
	struct window input = { .fd = argc >= 3 ? open(argv[1], O_RDONLY) : -1 };
	struct capture_state state;
	struct health health;
	double all, drain, capture, busiest;
	long kib;

	if (input.fd < 0 || capture_read(&input, &(struct record_sink){ keep }, &state))
		errx(EXIT_FAILURE, "usage: ring CAPTURE DIRECTORY [MB/S [DUMP_NS]]");
	window_done(&input);

	dumps.last.cpu_ns = argc > 4 ? strtoull(argv[4], NULL, 10) : 0;
	kib = peak_kib();
	all = seconds(CLOCK_PROCESS_CPUTIME_ID);
	drain = seconds(CLOCK_THREAD_CPUTIME_ID);
	health = collect(argv[2], argc > 3 ? strtod(argv[3], NULL) * 1e6 : 0, &capture, &busiest);
	drain = seconds(CLOCK_THREAD_CPUTIME_ID) - drain;
	all = seconds(CLOCK_PROCESS_CPUTIME_ID) - all;
	kib = peak_kib() - kib;

	printf("{\"seconds\": %f, \"drain\": %f, \"capture\": %f, \"zstd\": %f, "
	       "\"records\": %zu, \"trace\": %" PRIu64 ", \"written\": %" PRIu64
	       ", \"memory\": %ld, \"cuts\": %u, \"busiest\": %f}\n",
	       all, drain, capture, zstd_seconds(), ring.size - dumps.skipped_bytes,
	       health.trace_bytes, health.archive.written, kib << 10, dumps.cuts, busiest);
	return EXIT_SUCCESS;
}
