// SPDX-License-Identifier: MIT
#include "cli/memory_reader.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <bpf/libbpf.h>

#include "introspect/kernel.h"
#include "introspect/lifetimes.h"
#include "introspect/protocol.h"
#include "introspect/sandbox.h"
#include "introspect/tasks.h"
#include "introspect/turns.h"
#include "util/host.h"
#include "util/util.h"

/* Names are published this late, so that what is seen meanwhile can extend them. */
#define LAG_NS	  (100 * NSEC_PER_MSEC)
#define PERIOD_NS (40 * NSEC_PER_MSEC)

/* The list of tasks is walked when there are new spaces, but for at most this share of the time. */
#define WALK_SHARE	 20
#define LONGEST_PAUSE_NS NSEC_PER_SEC

/*
 * A fork can live and die between two VM exits. So for WATCH_NS after the guest has made an address
 * space, its counter is read after each pause of WATCH_PAUSE_NS. A new space's task joins the list
 * a little later, and for SEEK_NS it is looked for with shorter pauses. All this too gets one part
 * in WALK_SHARE of the time, and may use up that of the next WATCH_CREDIT_NS in advance.
 */
#define WATCH_NS	(50 * NSEC_PER_MSEC)
#define WATCH_PAUSE_NS	(250 * NSEC_PER_USEC)
#define SEEK_NS		NSEC_PER_MSEC
#define SEEK_PAUSE_NS	(25 * NSEC_PER_USEC)
#define WATCH_CREDIT_NS (5 * NSEC_PER_SEC)

/* Linux's own root belongs to init_mm, which has this id. */
#define KERNEL_SPACE_ID 1

struct watch {
	uint64_t changed_at; /* when the counter was first seen to have its value */
	struct visited_tasks visited;
	uint64_t spent_until; /* by the rate limit, the glances so far have taken until then */
};

struct reader {
	struct task_visitor visitor;
	struct vmm_memory vmm;
	struct guest_kernel kernel;
	bool has_kernel;
	struct lifetimes lifetimes;
	struct turns turns;
	uint64_t settled;
	/* Of the last walk: when it began, the counter before it, and what it cost. */
	uint64_t walk_time, walk_counter, walk_ns;
	/* When the counter was last read, and its value. What is seen next was alive after that. */
	uint64_t counted_at, counter;
	uint64_t newest_seen; /* the highest id of a space that was found in the list */
	struct watch watch;
};

static void answer(const struct reply *reply, size_t payload_size)
{
	if (write(READER_SOCKET, reply, sizeof(reply->kind) + payload_size) < 0)
		_exit(EXIT_FAILURE);
}

static __attribute__((noreturn)) void give_up(enum memory_trouble trouble)
{
	answer(&(struct reply){ REPLY_TROUBLE, .trouble = trouble }, sizeof(uint64_t));
	_exit(EXIT_FAILURE);
}

static uint64_t read_counter(struct reader *reader)
{
	const struct guest_layout *layout = &reader->kernel.layout;
	uint64_t from = host_now(), counter;

	reader->vmm.memory.budget = sizeof(counter);
	counter = memory_word(&reader->vmm.memory, guest_physical(layout, layout->last_mm_id));
	births_count(&reader->lifetimes.births, counter, from, host_now());
	if (reader->counted_at && counter != reader->counter)
		reader->watch.changed_at = from;
	reader->counted_at = from;
	reader->counter = counter;
	return counter;
}

static bool is_known(struct task_visitor *visitor, const struct ptwho_space *space)
{
	return lifetimes_know(&container_of(visitor, struct reader, visitor)->lifetimes, space);
}

static void take_process(struct task_visitor *visitor, const struct guest_sample *process)
{
	struct reader *reader = container_of(visitor, struct reader, visitor);
	struct guest_sample sighting = *process;

	sighting.time = reader->counted_at;
	sighting.last_mm_id = reader->counter;
	reader->newest_seen = max_u64(reader->newest_seen, process->space.id);
	lifetimes_see(&reader->lifetimes, &sighting);
}

/*
 * The list only tells who is alive now, which proves those names for the time before. It also gives
 * the processes that never run at an exit.
 */
static void walk_if_due(struct reader *reader, bool is_urgent)
{
	uint64_t counter = read_counter(reader), now = host_now(), pause = now - reader->walk_time;
	const struct guest_sample kernel = { .space = { reader->kernel.image.root,
							KERNEL_SPACE_ID },
					     .flags = SAMPLE_OWNS_MM,
					     .comm = "kernel" };
	uint64_t cpu_time;

	if ((counter == reader->walk_counter && pause < LONGEST_PAUSE_NS) ||
	    (!is_urgent && pause < WALK_SHARE * reader->walk_ns))
		return;
	cpu_time = host_thread_time();
	reader->walk_time = now;
	reader->walk_counter = counter;
	reader->watch.visited = (struct visited_tasks){};
	take_process(&reader->visitor, &kernel);
	guest_tasks_walk(&reader->vmm.memory, &reader->kernel.layout, &reader->visitor);
	read_counter(reader);
	reader->walk_ns = host_thread_time() - cpu_time;
}

/* Each reading of the counter also narrows the time for which a reused root has no name. */
static void glance(struct reader *reader)
{
	if (read_counter(reader) > reader->newest_seen)
		guest_tasks_walk_newest(&reader->vmm.memory, &reader->kernel.layout,
					&reader->visitor, &reader->watch.visited);
}

/* False if the recorder has a request, or if there is to be no further glance. */
static bool await_glance(const struct reader *reader)
{
	uint64_t age = reader->counted_at - reader->watch.changed_at;
	bool is_seeking = age < SEEK_NS && reader->counter > reader->newest_seen;
	struct timespec pause = { .tv_nsec = is_seeking ? SEEK_PAUSE_NS : WATCH_PAUSE_NS };

	if (!reader->watch.changed_at || age >= WATCH_NS ||
	    reader->watch.spent_until >= reader->counted_at + WATCH_CREDIT_NS)
		return false;
	return !ppoll(&(struct pollfd){ READER_SOCKET, POLLIN }, 1, &pause, NULL);
}

static void watch_for_forks(struct reader *reader)
{
	uint64_t cpu_time = host_thread_time();
	struct watch *watch = &reader->watch;

	while (await_glance(reader)) {
		uint64_t before = cpu_time;

		glance(reader);
		cpu_time = host_thread_time();
		watch->spent_until = max_u64(watch->spent_until, reader->counted_at) +
				     WALK_SHARE * (cpu_time - before);
	}
}

static bool find_path(struct turns *turns, uint64_t cgroup, char path[GUEST_CGROUP_BYTES])
{
	struct reader *reader = container_of(turns, struct reader, turns);

	return guest_cgroup_path(&reader->vmm.memory, &reader->kernel.layout, cgroup, path);
}

static void take_sample(struct reader *reader, const struct guest_sample *sample)
{
	lifetimes_sample(&reader->lifetimes, sample);
	/* Without the counts of switches, nothing tells the idle loop from what ran in between. */
	if (layout_counts_switches(&reader->kernel.layout) && turns_sample(&reader->turns, sample))
		give_up(MEMORY_READER_LOST);
}

static void publish(struct reader *reader, uint64_t until)
{
	struct lifetimes *lifetimes = &reader->lifetimes;
	struct reply reply = { REPLY_FINDINGS };

	/* Ids would then be used twice. The recorder starts another reader. */
	if (lifetimes->births.went_back)
		give_up(MEMORY_NO_KERNEL);
	reader->vmm.memory.budget = CGROUP_PATHS_BYTES;
	if (lifetimes_publish(lifetimes, until) ||
	    turns_publish(&reader->turns, until, &lifetimes->findings))
		give_up(MEMORY_READER_LOST);
	findings_sort(&lifetimes->findings);
	for (size_t done = 0; done < lifetimes->findings.count; done += ITEMS_AT_ONCE) {
		size_t size = min_u64(lifetimes->findings.count - done, ITEMS_AT_ONCE) *
			      sizeof(struct finding);

		memcpy(reply.findings, lifetimes->findings.list + done, size);
		answer(&reply, size);
	}
	lifetimes->findings.count = 0;
	reply.kind = REPLY_WATERMARK;
	reply.time = lifetimes->published;
	answer(&reply, sizeof(reply.time));
}

static void settle(struct reader *reader, uint64_t time, bool is_urgent)
{
	if (!is_urgent && time < reader->settled + PERIOD_NS) {
		glance(reader);
		return;
	}
	/* The recorder makes the analysis wait for our names only from its first tick on. */
	if (!reader->settled)
		reader->lifetimes.published = time - 1;
	reader->settled = time;
	walk_if_due(reader, is_urgent);
	publish(reader, is_urgent ? time : time - min_u64(time, LAG_NS));
}

static void take_machine(struct reader *reader, const struct guest_machine *machine)
{
	struct guest_memory *memory = &reader->vmm.memory;
	struct reply reply = { REPLY_KERNEL };

	memory->slots = machine->slots;
	if (!reader->has_kernel) {
		enum memory_trouble trouble =
			kernel_find(memory, &machine->registers, &reader->kernel);

		if (trouble)
			give_up(trouble);
		reader->has_kernel = true;
		lifetimes_init(&reader->lifetimes, reader->kernel.image.pti);
		turns_init(&reader->turns, find_path);
		walk_if_due(reader, true);
	}
	memory->budget = KERNEL_SEARCH_BYTES;
	reply.plan.layout = reader->kernel.layout;
	for (size_t i = 0; i < MAX_SAMPLED_VCPUS; i++) {
		if (machine->anchors[i])
			reply.plan.currents[i] =
				kernel_find_current(memory, &reader->kernel, machine->anchors[i]);
	}
	answer(&reply, sizeof(reply.plan));
}

void reader_main(void)
{
	static struct reader reader = { { is_known, take_process } };
	struct request request;
	ssize_t size;

	libbpf_set_print(NULL);
	/* By default each pause would be up to 50 us longer. */
	prctl(PR_SET_TIMERSLACK, 1);
	if (sandbox_enter())
		give_up(MEMORY_NO_READER);
	vmm_memory_init(&reader.vmm, READER_MEM, READER_PAGEMAP);

	while ((size = read(READER_SOCKET, &request, sizeof(request))) > 0) {
		size_t count = (size - sizeof(request.kind)) / sizeof(*request.samples);

		if (request.kind == REQUEST_MACHINE) {
			take_machine(&reader, &request.machine);
		} else if (request.kind == REQUEST_SAMPLES) {
			for (size_t i = 0; i < count; i++)
				take_sample(&reader, &request.samples[i]);
		} else {
			settle(&reader, request.time, request.kind == REQUEST_FLUSH);
		}
		watch_for_forks(&reader);
	}
	_exit(EXIT_SUCCESS);
}
