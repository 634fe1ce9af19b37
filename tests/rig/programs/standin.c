// SPDX-License-Identifier: MIT
/* Stands in for the agent of a guest of vmm, and for its VMM's end of a serial port. */
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <x86intrin.h>

#include "guest.h"
#include "guest/wire.h"
#include "workload.h"

#define PERIOD_MS     10
#define HONEST_ROUNDS 10

static const char usage[] =
	"usage: standin SOCKET FATE TSC_OFFSET TSC_FACTOR\n"
	"Names the guest's first space 'before', and after 100 ms meets its FATE:\n"
	"  honest   gives the space to a process 'after', and goes on\n"
	"  garbage, flood, vanish, mute\n";

static int channel;
static int64_t tsc_offset, tsc_factor;

static void say(uint16_t type, int32_t pid, const char *name)
{
	struct guest_message message = { __rdtsc() * tsc_factor + tsc_offset, type,
					 .space = { .space = { GUEST_ROOTS, pid }, .pid = pid } };
	uint8_t bytes[WIRE_MAX_MESSAGE];

	snprintf(message.space.comm, sizeof(message.space.comm), "%s", name);
	if (write(channel, bytes, wire_encode(&message, bytes)) < 0)
		exit(EXIT_SUCCESS);
}

static void beat(void)
{
	char request;

	if (poll(&(struct pollfd){ channel, POLLIN }, 1, PERIOD_MS) > 0 &&
	    read(channel, &request, 1) <= 0)
		exit(EXIT_SUCCESS);
	say(WIRE_CLOCK, 0, "");
}

/* Sound messages of a type that means nothing, as fast as the host takes them. */
static void flood(void)
{
	static uint8_t bytes[1 << 20];
	size_t size = 0;

	while (sizeof(bytes) - size > WIRE_MAX_MESSAGE)
		size += wire_encode(&(struct guest_message){ .type = UINT16_MAX }, bytes + size);
	while (write(channel, bytes, size) > 0)
		continue;
}

static void answer(const char *path)
{
	struct sockaddr_un address = { AF_UNIX };
	int listener = checked(socket(AF_UNIX, SOCK_STREAM, 0), "socket");

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
	checked(bind(listener, (struct sockaddr *)&address, sizeof(address)), path);
	checked(listen(listener, 1), path);
	channel = checked(accept(listener, NULL, NULL), path);
	close(listener);
}

int main(int argc, char **argv)
{
	const char *fate;

	if (argc != 5) {
		fputs(usage, stderr);
		return EXIT_USAGE;
	}
	fate = argv[2];
	tsc_offset = parse_number(argv[3], LLONG_MIN, LLONG_MAX);
	tsc_factor = parse_number(argv[4], 1, 100);
	signal(SIGPIPE, SIG_IGN);
	answer(argv[1]);

	say(WIRE_HELLO, 0, "");
	say(WIRE_SPACE, 1, "before");
	for (int i = 0; i < HONEST_ROUNDS; i++)
		beat();

	if (!strcmp(fate, "honest")) {
		say(WIRE_SPACE, 2, "after");
		for (;;)
			beat();
	}
	if (!strcmp(fate, "flood"))
		flood();
	if (!strcmp(fate, "garbage"))
		checked(write(channel, usage, sizeof(usage)), "write");
	if (strcmp(fate, "vanish") != 0)
		pause();
	return EXIT_SUCCESS;
}
