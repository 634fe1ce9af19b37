// SPDX-License-Identifier: MIT
/* Calls /dev/ptwho wrongly in each state, and prints every call that gets the wrong answer. */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <ptwho/uapi.h>

#include "workload.h"

#define PAGE	     4096
#define RING	     PTWHO_MIN_RING_BYTES
#define RANDOM_CALLS 600

#define EXPECT(error, call) expect(error, (long)(call) == -1, #call, __LINE__)

static const struct {
	unsigned long request;
	uint32_t size;
} sized[] = {
	{ PTWHO_GET_INFO, sizeof(struct ptwho_info) },
	{ PTWHO_GET_CPU, sizeof(struct ptwho_cpu_info) },
	{ PTWHO_START, sizeof(struct ptwho_config) },
	{ PTWHO_GET_STATUS, sizeof(struct ptwho_status) },
	{ PTWHO_GET_STREAM, sizeof(struct ptwho_stream_info) },
};

static unsigned int checks, failures;
static int shared_fd;

static void expect(int error, bool failed, const char *call, int line)
{
	int got = failed ? errno : 0;

	checks++;
	if (got == error)
		return;
	failures++;
	printf("line %d: %s gave errno %d, not %d\n", line, call, got, error);
}

static int open_device(int flags)
{
	int fd = open(PTWHO_DEVICE_PATH, flags | O_NONBLOCK);

	if (fd < 0)
		err(EXIT_FAILURE, PTWHO_DEVICE_PATH);
	return fd;
}

static int start(int fd, uint32_t flags)
{
	struct ptwho_config config = { .size = sizeof(config), .flags = flags, .ring_bytes = RING };

	return ioctl(fd, PTWHO_START, &config);
}

static int call_with_size(int fd, unsigned long request, uint32_t size, uint32_t second_word,
			  bool junk_at_end)
{
	static uint32_t argument[PAGE / 4];

	memset(argument, 0, sizeof(argument));
	argument[0] = size;
	argument[1] = second_word;
	if (junk_at_end)
		argument[size / 4 - 1] = 1;
	return ioctl(fd, request, argument);
}

static void bad_arguments(int fd)
{
	uint32_t *page = mmap(NULL, 2 * PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	uint32_t *last_word = page + PAGE / 4 - 1;

	mprotect(last_word + 1, PAGE, PROT_NONE);
	for (size_t i = 0; i < sizeof(sized) / sizeof(*sized); i++) {
		unsigned long request = sized[i].request;
		uint32_t size = sized[i].size;

		EXPECT(EFAULT, ioctl(fd, request, NULL));
		EXPECT(EFAULT, ioctl(fd, request, 0xffff888000000000));
		EXPECT(EINVAL, call_with_size(fd, request, 0, 0, false));
		EXPECT(EINVAL, call_with_size(fd, request, size - 1, 0, false));
		EXPECT(E2BIG, call_with_size(fd, request, size + 8, 0, true));
		EXPECT(E2BIG, call_with_size(fd, request, ~0u, 0, false));

		*page = *last_word = size;
		EXPECT(EFAULT, ioctl(fd, request, last_word));
		mprotect(page, PAGE, PROT_READ);
		EXPECT(EFAULT, ioctl(fd, request, page));
		mprotect(page, PAGE, PROT_WRITE);
	}
	munmap(page, 2 * PAGE);

	EXPECT(0, call_with_size(fd, PTWHO_GET_INFO, PAGE, 0, false));
	EXPECT(ENXIO, call_with_size(fd, PTWHO_GET_CPU, PAGE, ~0u, false));
	EXPECT(ENXIO, call_with_size(fd, PTWHO_GET_STREAM, PAGE, ~0u, false));
	for (int bit = __builtin_popcount(PTWHO_CONFIG_FLAGS); bit < 32; bit++)
		EXPECT(EINVAL, start(fd, 1u << bit));
	for (unsigned long request = PTWHO_FLUSH; request <= PTWHO_RELEASE; request++)
		EXPECT(EINVAL, ioctl(fd, request, 1));
	EXPECT(ENOTTY, ioctl(fd, PTWHO_RELEASE + 1, 0));
	EXPECT(ESPIPE, lseek(fd, 0, SEEK_SET));
	EXPECT(EINVAL, write(fd, "x", 1));
}

static void *map(int fd, size_t size, int protection, int flags, unsigned int cpu, int area)
{
	return mmap(NULL, size, protection, flags, fd, (off_t)PTWHO_MMAP(cpu, area));
}

static void bad_mappings(int fd)
{
	void *trace = map(fd, RING, PROT_READ, MAP_SHARED, 0, PTWHO_AREA_TRACE);
	int memory = open("/proc/self/mem", O_RDWR);

	EXPECT(0, trace);
	EXPECT(EACCES, mprotect(trace, RING, PROT_WRITE));
	EXPECT(EACCES, mprotect(trace, RING, PROT_EXEC));
	EXPECT(EIO, pwrite(memory, "x", 1, (off_t)trace));
	EXPECT(EFAULT, mremap(trace, RING, 2 * RING, MREMAP_MAYMOVE));
	EXPECT(0, munmap(trace, PAGE));
	munmap(trace, RING);
	close(memory);

	EXPECT(EACCES, map(fd, RING, PROT_WRITE, MAP_SHARED, 0, PTWHO_AREA_TRACE));
	EXPECT(EACCES, map(fd, 4 * PAGE, PROT_WRITE, MAP_SHARED, 0, PTWHO_AREA_MARKS));
	EXPECT(EINVAL, map(fd, RING, PROT_READ, MAP_PRIVATE, 0, PTWHO_AREA_TRACE));
	EXPECT(EINVAL, map(fd, RING + PAGE, PROT_READ, MAP_SHARED, 0, PTWHO_AREA_TRACE));
	EXPECT(EINVAL, map(fd, 2 * PAGE, PROT_READ, MAP_SHARED, 0, PTWHO_AREA_CONTROL));
	EXPECT(EINVAL, map(fd, PAGE, PROT_READ, MAP_SHARED, 0, 3));
	EXPECT(EINVAL, mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, PAGE));
	EXPECT(ENXIO, map(fd, PAGE, PROT_READ, MAP_SHARED, 1 << 30, PTWHO_AREA_CONTROL));
}

static int poll_is(int fd, short events)
{
	struct pollfd event = { .fd = fd, .events = POLLIN };

	errno = EDOM;
	return poll(&event, 1, 0) >= 0 && event.revents == events ? 0 : -1;
}

static void wrong_states(void)
{
	static char buffer[PAGE];
	int fd = open_device(O_RDWR), other = open_device(O_RDWR);

	bad_arguments(fd);
	for (unsigned long request = PTWHO_FLUSH; request <= PTWHO_RELEASE; request++)
		EXPECT(EBADFD, ioctl(fd, request, 0));
	EXPECT(ENXIO, map(fd, PAGE, PROT_READ, MAP_SHARED, 0, PTWHO_AREA_CONTROL));
	EXPECT(ENXIO, call_with_size(fd, PTWHO_GET_STREAM, PAGE, 0, false));
	EXPECT(0, poll_is(fd, 0));

	EXPECT(0, start(fd, 0));
	bad_arguments(fd);
	bad_mappings(fd);
	EXPECT(EALREADY, start(fd, 0));
	EXPECT(EBADFD, ioctl(fd, PTWHO_HOLD, 0));
	EXPECT(EINVAL, read(fd, buffer, PTWHO_MIN_READ_BYTES - 1));
	EXPECT(EFAULT, read(fd, mmap(NULL, PAGE, 0, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), PAGE));
	EXPECT(EBUSY, start(other, 0));
	EXPECT(EBUSY, read(other, buffer, PAGE));
	EXPECT(EBADFD, ioctl(other, PTWHO_STOP, 0));

	EXPECT(0, ioctl(fd, PTWHO_STOP, 0));
	EXPECT(0, start(other, PTWHO_OVERWRITE));
	bad_arguments(fd);
	bad_mappings(fd);
	EXPECT(0, ioctl(fd, PTWHO_STOP, 0));
	EXPECT(0, ioctl(fd, PTWHO_FLUSH, 0));
	EXPECT(EALREADY, start(fd, 0));
	EXPECT(0, poll_is(fd, POLLIN | POLLHUP));
	close(fd);

	EXPECT(0, poll_is(other, 0));
	EXPECT(EBADFD, read(other, buffer, PAGE));
	EXPECT(0, ioctl(other, PTWHO_RELEASE, 0));
	EXPECT(0, ioctl(other, PTWHO_HOLD, 0));
	EXPECT(0, ioctl(other, PTWHO_HOLD, 0));
	close(other);
}

/* Only the kernel's log and the model judge these. Closing is by dup2(), under the other thread. */
static void *call_at_random(void *cpu)
{
	unsigned short seed[3] = { (uintptr_t)cpu, 5, 9 };
	char buffer[PAGE];

	pin(0, &(struct list){ 1, { (uintptr_t)cpu } }, 0);
	for (int i = 0; i < RANDOM_CALLS; i++) {
		long choice = nrand48(seed) % 16;

		if (choice == 0) {
			int fd = open_device(O_RDWR);

			start(fd, 0);
			dup2(fd, shared_fd);
			close(fd);
			start(shared_fd, nrand48(seed) % 4);
		} else if (choice < 5) {
			ioctl(shared_fd, PTWHO_FLUSH + choice - 1, 0);
		} else if (choice < 8) {
			ioctl(shared_fd, PTWHO_FLUSH, 0);
		} else if (choice < 11) {
			struct ptwho_control *control =
				map(shared_fd, PAGE, PROT_WRITE, MAP_SHARED, choice % 2, 0);

			if (control == MAP_FAILED)
				continue;
			control->tail = (uint64_t)jrand48(seed) >> nrand48(seed) % 64;
			munmap(control, PAGE);
		} else if (!ioctl(shared_fd, PTWHO_FLUSH, 0)) {
			/* On a new file this would start with the default rings, which is slow. */
			(void)!read(shared_fd, buffer, nrand48(seed) % PAGE);
		}
	}
	return NULL;
}

int main(void)
{
	pthread_t thread;

	wrong_states();

	shared_fd = open_device(O_RDWR);
	if (pthread_create(&thread, NULL, call_at_random, (void *)1))
		errx(EXIT_FAILURE, "no thread");
	call_at_random(NULL);
	pthread_join(thread, NULL);

	printf("%u of %u calls got the wrong answer\n", failures, checks);
	return EXIT_SUCCESS;
}
