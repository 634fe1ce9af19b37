// SPDX-License-Identifier: MIT
#include "cli/check/selftest_loops.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "cli/check/selftest_crew.h"
#include "cli/check/selftest_workload.h"
#include "util/host.h"
#include "util/util.h"

/* Short enough that most runs meet neither an interrupt nor another process. */
#define RUN_NS	      (300 * NSEC_PER_USEC)
#define EXITS_AT_ONCE 64

static int start_partner(struct loops *loops)
{
	int there[2], back[2];
	pid_t partner;
	char byte;

	if (pipe2(there, O_CLOEXEC) || pipe2(back, O_CLOEXEC))
		return -errno;
	/* @loops may be in shared memory, where the child would store its 0 over the pid. */
	partner = crew_fork();
	if (partner < 0)
		return partner;
	if (!partner) {
		while (read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1)
			;
		_exit(EXIT_FAILURE);
	}
	close(back[1]); /* so that a read ends if the partner dies */
	loops->partner = partner;
	loops->to_partner = there[1];
	loops->from_partner = back[0];
	return 0;
}

int loops_create(struct loops *loops, bool with_guest)
{
	int err = start_partner(loops);

	if (err)
		return err;
	/* The guest line tells why KVM does not run a guest. */
	if (with_guest && !test_guest_create(&loops->guest) && !test_guest_exit(&loops->guest, 1))
		loops->kinds = LOOP_KINDS;
	else
		loops->kinds = LOOP_EXIT;
	return 0;
}

int loops_move(const struct loops *loops, unsigned int cpu)
{
	int err = crew_pin(0, cpu);

	if (err)
		return err;
	return crew_pin(loops->partner, cpu);
}

/* Returns how many switches, exits or sums it did, or a negative errno. */
static int step(const struct loops *loops, enum loop_kind kind)
{
	char byte = 0;
	int err;

	switch (kind) {
	case LOOP_SWITCH:
		if (write(loops->to_partner, &byte, 1) != 1 ||
		    read(loops->from_partner, &byte, 1) != 1)
			return -EPIPE;
		return 2;
	case LOOP_EXIT:
		err = test_guest_exit(&loops->guest, EXITS_AT_ONCE);
		return err ? err : EXITS_AT_ONCE;
	default:
		workload_compute();
		return 1;
	}
}

int loops_run(const struct loops *loops, enum loop_kind kind, double *ret_ns)
{
	uint64_t start = host_now(), elapsed;
	unsigned int done = 0;

	do {
		int result = step(loops, kind);

		if (result < 0)
			return result;
		done += result;
		elapsed = host_now() - start;
	} while (elapsed < RUN_NS);
	*ret_ns = (double)elapsed / done;
	return 0;
}
