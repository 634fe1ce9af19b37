// SPDX-License-Identifier: MIT
/* Other users of PT on CPU 0: Linux's driver through perf_event_open(), or raw MSR writes. */
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ptwho/uapi.h>

#include "workload.h"

#define PAGE	  4096
#define AUX_BYTES (2 * PAGE)

#define MSR_OUTPUT_BASE 0x560
#define MSR_OUTPUT_MASK 0x561
#define MSR_CTL		0x570
#define CTL_TRACE_EN	1
#define CTL_USER	8
#define CTL_TSC_EN	0x400
#define PAGEMAP_PFN	((1ULL << 55) - 1)

static const char usage[] =
	"usage: ptrival try CPU              print perf's errno for a CPU's and for a task's event\n"
	"       ptrival cpu|task|msr COMMAND run it while holding PT in that way\n"
	"       ptrival runs N               N perf runs with an 8 KiB buffer, ptwho before each";

static int open_event(bool task, int cpu)
{
	struct perf_event_attr attr = { .size = sizeof(attr), .config = CTL_TSC_EN, .disabled = 1 };
	int fd = open("/sys/bus/event_source/devices/intel_pt/type", O_RDONLY);
	char text[16] = "";

	if (fd < 0 || read(fd, text, sizeof(text) - 1) < 0)
		err(EXIT_FAILURE, "no intel_pt");
	close(fd);
	attr.type = strtoul(text, NULL, 10);
	return syscall(SYS_perf_event_open, &attr, task ? 0 : -1, task ? -1 : cpu, -1, 0);
}

static int try_event(bool task, int cpu)
{
	int fd = open_event(task, cpu);

	return fd < 0 ? errno : close(fd);
}

static void write_msr(uint32_t msr, uint64_t value)
{
	int fd = open("/dev/cpu/0/msr", O_WRONLY);

	if (pwrite(fd, &value, sizeof(value), msr) < 0)
		err(EXIT_FAILURE, "MSR %#x", msr);
	close(fd);
}

/* Traces into one page, as a single range. */
static int hold_msrs(const char *command)
{
	char *page = mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
	int fd = open("/proc/self/pagemap", O_RDONLY), status;
	uint64_t entry;

	if (pread(fd, &entry, sizeof(entry), (uintptr_t)page / PAGE * sizeof(entry)) < 0)
		err(EXIT_FAILURE, "pagemap");
	write_msr(MSR_OUTPUT_BASE, (entry & PAGEMAP_PFN) * PAGE);
	write_msr(MSR_OUTPUT_MASK, PAGE - 1);
	write_msr(MSR_CTL, CTL_TRACE_EN | CTL_USER);
	status = system(command);
	write_msr(MSR_CTL, 0);
	return status != 0;
}

static void trace_with_ptwho(void)
{
	struct ptwho_config config = { .size = sizeof(config), .ring_bytes = PTWHO_MIN_RING_BYTES };
	int fd = open(PTWHO_DEVICE_PATH, O_RDWR);

	if (ioctl(fd, PTWHO_START, &config))
		err(EXIT_FAILURE, "ptwho");
	close(fd);
}

/* Whether perf's buffer begins with a PSB+ whose TSC lies within this very run. */
static bool trace_with_perf(void)
{
	int fd = open_event(false, 0);
	struct perf_event_mmap_page *header =
		mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	uint64_t before, after, tsc = 0;
	unsigned char *aux, *packet;
	bool own;

	if (header == MAP_FAILED)
		err(EXIT_FAILURE, "perf");
	header->aux_offset = 2 * PAGE;
	header->aux_size = AUX_BYTES;
	aux = mmap(NULL, AUX_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 2 * PAGE);
	if (aux == MAP_FAILED)
		err(EXIT_FAILURE, "perf's AUX buffer");

	before = __builtin_ia32_rdtsc();
	ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
	ioctl(fd, PERF_EVENT_IOC_DISABLE, 0);
	after = __builtin_ia32_rdtsc();

	/* Up to seven PADs may follow the PSB. */
	packet = aux + 16;
	while (!*packet && packet < aux + 16 + 7)
		packet++;
	memcpy(&tsc, packet + 1, 7);
	own = header->aux_head && !memcmp(aux, "\x02\x82\x02\x82", 4) && *packet == 0x19 &&
	      before <= tsc && tsc <= after;
	munmap(aux, AUX_BYTES);
	munmap(header, 2 * PAGE);
	close(fd);
	return own;
}

/* Returns a pipe's end that frees that many kernel pages when it is closed. */
static int hold_pages(int count)
{
	static const char page[PAGE];
	int ends[2];

	if (pipe(ends))
		err(EXIT_FAILURE, "pipe");
	while (count--)
		if (write(ends[1], page, PAGE) != PAGE)
			err(EXIT_FAILURE, "pipe");
	close(ends[1]);
	return ends[0];
}

/*
 * Perf's driver leaves OUTPUT_BASE alone if its table is on the same page as the last one. To make
 * that happen, ptwho takes its pages from another CPU's list, and this one's is shifted by turns.
 */
static int count_runs(int runs)
{
	int own = 0;

	for (int i = 0; i < runs; i++) {
		int pages;

		pin(0, &(struct list){ 1, { 1 } }, 0);
		trace_with_ptwho();
		pages = hold_pages(i % 5);
		pin(0, &(struct list){ 1, { 0 } }, 0);
		close(pages);
		own += trace_with_perf();
	}
	printf("%d\n", own);
	return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	pin(0, &(struct list){ 1, { 0 } }, 0);
	if (argc == 3 && !strcmp(argv[1], "try")) {
		printf("%d ", try_event(false, parse_number(argv[2], 0, MAX_LIST)));
		printf("%d\n", try_event(true, 0));
		return EXIT_SUCCESS;
	}
	if (argc == 3 && !strcmp(argv[1], "runs"))
		return count_runs(parse_number(argv[2], 1, 100000));
	if (argc == 3 && !strcmp(argv[1], "msr"))
		return hold_msrs(argv[2]);
	if (argc != 3 || (strcmp(argv[1], "cpu") != 0 && strcmp(argv[1], "task") != 0))
		errx(EXIT_USAGE, "%s", usage);

	if (open_event(!strcmp(argv[1], "task"), 0) < 0)
		err(EXIT_FAILURE, "perf");
	return system(argv[2]) != 0;
}
