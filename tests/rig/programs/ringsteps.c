// SPDX-License-Identifier: MIT
/* Drives /dev/ptwho one step at a time. Records go to a file, and answers to standard output. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../../../user/live/device.h"
#include "workload.h"

static const char usage[] =
	"usage: ringsteps STEP...\n"
	"  flags:N ring:N tick:NS latency:NS mtc:N psb:N cyc:N cr3:N range:A,B cpus:LIST  configure\n"
	"  to:FILE        send records there from now on\n"
	"  start, stop    stop drains, too. If start is refused, the later steps are left out\n"
	"  info, report   print what the module says of the host, or of each stream\n"
	"  work:MS        make system calls, and drain whenever poll() says so\n"
	"  stall:MS       make system calls, and do not drain\n"
	"  fill:BYTES     the same, until CPU 0 has traced that much more\n"
	"  idle:MS        sleep in poll(), drain, and print how often that happened\n"
	"  sleep:MS       sleep, and do not drain\n"
	"  drain          drain now\n"
	"  note, send     its two halves: see how far the rings are, and send that much\n"
	"  read:BYTES     stop, and take all records through read() with a buffer of that size\n"
	"  snapshot:MS    hold, make system calls for that long, and send what was held\n"
	"  tail:N         write N to the mapped tail of CPU 0\n"
	"  pin:CPU, sh:COMMAND\n"
	"  close, kill    close the descriptor, or die by SIGKILL, with the rings mapped\n";

static struct device *device;
static struct ptwho_config config;
static FILE *file;

static void check(int result, const char *what)
{
	if (result < 0)
		errx(EXIT_FAILURE, "%s: %s", what, strerror(-result));
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	if (!file)
		return 0;
	fwrite(record, sizeof(*record), 1, file);
	fwrite(payload, 1, record->size, file);
	return ferror(file) ? -EIO : 0;
}

static struct record_sink sink = { .put = put };

static void drain(void)
{
	check(device_note(device), "note");
	check(device_drain(device, &sink), "drain");
}

static bool drain_if_due(int timeout_ms)
{
	struct pollfd event = { .fd = device_fd(device), .events = POLLIN };

	if (poll(&event, 1, timeout_ms) != 1)
		return false;
	drain();
	return true;
}

/* Under PTI each system call yields two PIPs. */
static void work(uint64_t ms, bool drains)
{
	for (uint64_t end = now_ms() + ms; now_ms() < end;) {
		for (int i = 0; i < 20; i++)
			getppid();
		if (drains)
			drain_if_due(0);
	}
}

static uint64_t bytes_traced(void)
{
	struct ptwho_stream_info info;

	check(device_stream_info(device, 0, &info), "fill");
	return info.counters.bytes;
}

static void fill(uint64_t bytes)
{
	for (uint64_t end = bytes_traced() + bytes; bytes_traced() < end;)
		work(1, false);
}

static void idle(uint64_t ms)
{
	unsigned int wakeups = 0;

	for (uint64_t end = now_ms() + ms, now; (now = now_ms()) < end;)
		wakeups += drain_if_due(end - now);
	printf("{\"step\": \"idle\", \"wakeups\": %u}\n", wakeups);
}

static void print_refusal(const struct ptwho_refusal *refusal)
{
	printf("\"reason\": %u, \"option\": %u, \"cpu\": %d, \"pid\": %d, \"legal\": %u, "
	       "\"max\": %llu}\n",
	       refusal->reason, refusal->option, refusal->cpu, refusal->pid, refusal->legal,
	       refusal->max);
}

static void start(void)
{
	int result = device_start(device, &config);

	printf("{\"step\": \"start\", \"errno\": %d, \"self\": %d, ", -result, getpid());
	print_refusal(&config.refusal);
	if (result)
		exit(EXIT_SUCCESS);
}

static void print_info(void)
{
	const struct ptwho_info *info = device_info(device);

	printf("{\"step\": \"info\", \"flags\": %u, \"tsc_khz\": %u, \"page_offset_base\": %llu, ",
	       info->flags, info->tsc_khz, info->page_offset_base);
	print_refusal(&info->obstacle);
}

static void report(void)
{
	check(device_note(device), "note");
	printf("{\"step\": \"status\", \"state\": %u, ", device_status(device)->state);
	print_refusal(&device_status(device)->refusal);

	for (unsigned int cpu = 0; cpu < device_info(device)->cpu_limit; cpu++) {
		struct ptwho_stream_info info;
		const struct ptwho_counters *count = &info.counters;

		if (device_stream_info(device, cpu, &info))
			continue;
		printf("{\"step\": \"cpu%u\", \"region_bytes\": %u, \"bytes\": %llu, \"ticks\": %llu, "
		       "\"late_ticks\": %llu, \"bad_tails\": %llu, \"msr_faults\": %llu, "
		       "\"ring_full\": %llu, \"hw_error\": %llu, \"disabled\": %llu, "
		       "\"offline\": %llu}\n",
		       cpu, info.region_bytes, count->bytes, count->ticks, count->late_ticks,
		       count->bad_tails, count->msr_faults, count->gaps_ring_full,
		       count->gaps_hw_error, count->gaps_disabled, count->gaps_offline);
	}
}

static void read_all(size_t size)
{
	static char buffer[1 << 16];
	ssize_t length;

	check(device_stop(device), "stop");
	while ((length = read(device_fd(device), buffer, size)) > 0)
		fwrite(buffer, 1, length, file);
	check(length < 0 ? -errno : 0, "read");
}

static void snapshot(uint64_t ms)
{
	check(device_hold(device), "hold");
	work(ms, false);
	check(device_snapshot(device, &sink), "snapshot");
}

static void write_tail(uint64_t value)
{
	struct ptwho_control *control = mmap(NULL, getpagesize(), PROT_WRITE, MAP_SHARED,
					     device_fd(device), PTWHO_MMAP(0, PTWHO_AREA_CONTROL));

	check(control == MAP_FAILED ? -errno : 0, "mmap");
	control->tail = value;
	control->head = ~value;
	munmap(control, getpagesize());
}

static void send_to(const char *path)
{
	if (file)
		fclose(file);
	file = fopen(path, "we");
	check(file ? 0 : -errno, path);
	device_restate(device);
}

static bool configure(const char *name, const char *text, uint64_t number)
{
	if (!strcmp(name, "flags")) {
		config.flags = number;
	} else if (!strcmp(name, "ring")) {
		config.ring_bytes = number;
	} else if (!strcmp(name, "tick")) {
		config.tick_ns = number;
	} else if (!strcmp(name, "latency")) {
		config.latency_ns = number;
	} else if (!strcmp(name, "mtc")) {
		config.mtc_period = number;
	} else if (!strcmp(name, "psb")) {
		config.psb_period = number;
	} else if (!strcmp(name, "cyc")) {
		config.cyc_threshold = number;
	} else if (!strcmp(name, "cr3")) {
		config.cr3 = number;
	} else if (!strcmp(name, "range") && strchr(text, ',')) {
		config.ranges[config.range_count++ % PTWHO_MAX_RANGES] =
			(struct ptwho_range){ number, strtoull(strchr(text, ',') + 1, NULL, 0) };
	} else if (!strcmp(name, "cpus")) {
		struct list cpus = parse_list(text, 0, PTWHO_CPU_WORDS * 64 - 1);

		for (unsigned int i = 0; i < cpus.count; i++)
			config.cpus[cpus.at[i] / 64] |= 1ULL << cpus.at[i] % 64;
	} else {
		return false;
	}
	return true;
}

static bool act(const char *name, const char *text, uint64_t number)
{
	if (!strcmp(name, "to")) {
		send_to(text);
	} else if (!strcmp(name, "start")) {
		start();
	} else if (!strcmp(name, "stop")) {
		check(device_stop(device), "stop");
		drain();
	} else if (!strcmp(name, "info")) {
		print_info();
	} else if (!strcmp(name, "report")) {
		report();
	} else if (!strcmp(name, "work") || !strcmp(name, "stall")) {
		work(number, !strcmp(name, "work"));
	} else if (!strcmp(name, "fill")) {
		fill(number);
	} else if (!strcmp(name, "idle")) {
		idle(number);
	} else if (!strcmp(name, "sleep")) {
		usleep(number * 1000);
	} else if (!strcmp(name, "drain")) {
		drain();
	} else if (!strcmp(name, "note")) {
		check(device_note(device), "note");
	} else if (!strcmp(name, "send")) {
		check(device_drain(device, &sink), "drain");
	} else if (!strcmp(name, "read") && file) {
		read_all(number);
	} else if (!strcmp(name, "snapshot")) {
		snapshot(number);
	} else if (!strcmp(name, "tail")) {
		write_tail(number);
	} else if (!strcmp(name, "pin")) {
		pin(0, &(struct list){ 1, { number } }, 0);
	} else if (!strcmp(name, "sh")) {
		check(system(text) ? -ECHILD : 0, text);
	} else if (!strcmp(name, "close")) {
		close(device_fd(device));
	} else if (!strcmp(name, "kill")) {
		raise(SIGKILL);
	} else {
		return false;
	}
	return true;
}

int main(int argc, char **argv)
{
	setlinebuf(stdout);
	check(device_open(NULL, &device), PTWHO_DEVICE_PATH);

	for (int i = 1; i < argc; i++) {
		char *text = strchrnul(argv[i], ':');
		uint64_t number;

		if (*text)
			*text++ = '\0';
		number = strtoull(text, NULL, 0);
		if (!configure(argv[i], text, number) && !act(argv[i], text, number))
			errx(EXIT_USAGE, "no step '%s'\n%s", argv[i], usage);
	}
	device_close(device);
	return file && fclose(file) ? EXIT_FAILURE : EXIT_SUCCESS;
}
