// SPDX-License-Identifier: MIT
/* The agent's switches, through a real socket to the host's end, on a made-up clock. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

#include "agent/agent.h"
#include "agent/uplink.h"

#define START	  (100 * NSEC_PER_SEC)
#define PERIOD_NS (100 * NSEC_PER_MSEC)
#define CPUS	  2
#define APIC_ID	  8 /* of CPU 0; the other has the next */

struct heard {
	uint64_t time;
	struct ptwho_guest_switch change;
	char cgroup[32];
};

/* The TSC counts ns. CPU c switches at START + n * step + c, to thread_at(c, n). */
static struct {
	struct agent agent;
	struct link link;
	struct guest_vm vm;
	struct record_sink sink;
	int fd;
	uint64_t now, step, next;
	struct heard last[CPUS];
	uint64_t known_time, unknown_time, first_known;
	char cgroups[PTWHO_GUEST_MAX_CGROUPS + 1][32];
} world;

/* Some share a slot. */
static int32_t thread_at(uint32_t cpu, uint64_t nth)
{
	return nth % 2 ? 0 : (int32_t)(1 + cpu + nth % 6 * 2 + (nth % 64 ? 0 : WIRE_THREAD_SLOTS));
}

/* A thread that the host was told of must have run for all of the time until it is told more. */
static void check_until(uint32_t cpu, uint64_t time)
{
	const struct heard *last = &world.last[cpu];
	uint64_t nth = (last->time - START - cpu) / world.step;

	if (!last->time || time == last->time)
		return;
	if (last->change.flags & PTWHO_GUEST_SWITCH_UNKNOWN) {
		world.unknown_time += time - last->time;
		return;
	}
	world.first_known = world.first_known ?: last->time;
	world.known_time += time - last->time;
	assert_int_equal(last->change.next.tid, thread_at(cpu, nth));
	assert_in_range(time, last->time, START + (nth + 1) * world.step + cpu);
	assert_string_equal(last->cgroup, last->change.next.tid ? "/pods/web" : "/");
}

static int take(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	const struct ptwho_guest_cgroup *cgroup = payload;
	const struct ptwho_guest_switch *change = payload;
	struct heard *last;

	if (record->type == PTWHO_RECORD_GUEST_CGROUP)
		snprintf(world.cgroups[cgroup->number], sizeof(*world.cgroups), "%.31s",
			 cgroup->path);
	if (record->type != PTWHO_RECORD_GUEST_SWITCH)
		return 0;
	assert_in_range(change->apic_id, APIC_ID, APIC_ID + CPUS - 1);
	check_until(change->apic_id - APIC_ID, record->time);
	last = &world.last[change->apic_id - APIC_ID];
	*last = (struct heard){ record->time, *change };
	memcpy(last->cgroup, world.cgroups[change->cgroup], sizeof(last->cgroup));
	return 0;
}

static void tell(uint16_t type, uint32_t cpu, uint64_t time, const void *payload, uint32_t size)
{
	struct ptwho_record record = { size, type, .cpu = cpu, .time = time };

	assert_int_equal(record_put(&world.agent.sink, &record, payload), 0);
}

/* As the queues are drained: one CPU after the other. A full one drops all after its first @room.
 */
static void tell_switches(uint64_t room)
{
	uint64_t end = (world.now - START) / world.step;

	for (uint32_t cpu = 0; cpu < CPUS; cpu++) {
		for (uint64_t nth = world.next; nth < end; nth++) {
			int32_t tid = thread_at(cpu, nth);
			struct ptwho_switch change = { { tid, tid }, .cgroup = tid ? 3 : 1 };
			struct ptwho_sideband_lost lost = { START + nth * world.step + cpu, 1 };

			if (nth - world.next == room) {
				tell(PTWHO_RECORD_SIDEBAND_LOST, cpu, world.now, &lost,
				     sizeof(lost));
				break;
			}
			tell(PTWHO_RECORD_SWITCH, cpu, lost.since, &change, sizeof(change));
		}
	}
	world.next = end;
}

enum host_state {
	AWAY,
	NEW,
	THERE
};

static void run_round(enum host_state host, uint64_t room)
{
	struct message_list *outbox = &world.agent.outbox;
	struct host_moment now;

	world.now += PERIOD_NS;
	now = (struct host_moment){ world.now, world.now, 1000000 };
	agent_set_clock(&world.agent, &now);
	tell_switches(room);
	if (host == NEW)
		assert_int_equal(agent_restate(&world.agent), 0);
	assert_int_equal(agent_add_switches(&world.agent, host != AWAY), 0);
	assert_int_equal(agent_vouch(&world.agent), 0);
	for (size_t at = 0; host != AWAY && at < outbox->count; at += 256) {
		struct message_list part = { outbox->messages + at,
					     min_u64(256, outbox->count - at) };

		assert_int_equal(uplink_send(world.fd, &part), 0);
		assert_int_equal(link_read(&world.link, &world.vm, &now, &world.sink), GUEST_FINE);
	}
	message_list_empty(outbox);
}

static void run_rounds(int count, uint64_t step, uint64_t room)
{
	world.step = step;
	for (int round = 0; round < count; round++)
		run_round(round ? THERE : NEW, room);
}

static int set_up(void **state)
{
	static const struct ptwho_cgroup cgroups[] = { { 1 },
						       { 2, 1, 0, "pods" },
						       { 3, 2, 0, "web" } };
	const struct ptwho_vcpu vcpu = { .vm_id = 5, .tsc_ratio = 1ull << 48 };
	int ends[2];

	memset(&world, 0, sizeof(world));
	world.sink.put = take;
	world.now = START;
	agent_init(&world.agent, false, &(struct host_moment){ START, START });
	for (uint32_t cpu = 0; cpu < CPUS; cpu++)
		assert_int_equal(switch_sender_add_cpu(&world.agent.sender, cpu, APIC_ID + cpu), 0);
	for (size_t i = 0; i < ARRAY_SIZE(cgroups); i++)
		tell(PTWHO_RECORD_CGROUP, PTWHO_NO_CPU, START, &cgroups[i], sizeof(*cgroups));
	guest_vm_init(&world.vm, &vcpu, &(struct vmm_facts){}, START);
	guest_vm_note_vcpu(&world.vm, &vcpu, START);
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
	world.fd = ends[1];
	return link_open(&world.link, ends[0]);
}

static int tear_down(void **state)
{
	link_close(&world.link);
	guest_vm_done(&world.vm);
	agent_done(&world.agent);
	return close(world.fd);
}

static void ten_thousand_a_second_all_arrive(void **state)
{
	run_rounds(100, 200 * NSEC_PER_USEC, UINT64_MAX);
	assert_int_equal(world.unknown_time, 0);
	assert_int_equal(world.known_time, CPUS * (100 * PERIOD_NS - world.step));
}

/* Unlimited, these would use up the host's whole allowance in under 20 s. */
static void a_flood_is_partly_unknown_and_never_cut_off(void **state)
{
	run_rounds(250, 50 * NSEC_PER_USEC, UINT64_MAX);
	assert_true(world.unknown_time > 0);
	assert_true(world.known_time > CPUS * 250 * PERIOD_NS / 4);
	assert_true(world.link.debt < 2 * SWITCH_BURST_BYTES);
}

static void what_a_full_queue_drops_is_unknown(void **state)
{
	run_rounds(10, NSEC_PER_MSEC, 60);
	assert_int_equal(world.known_time, CPUS * 10 * (60 * NSEC_PER_MSEC));
}

static void a_new_host_hears_of_the_last_two_seconds(void **state)
{
	world.step = NSEC_PER_MSEC;
	for (int round = 0; round < 50; round++)
		run_round(AWAY, UINT64_MAX);
	run_round(NEW, UINT64_MAX);
	assert_in_range(world.first_known, START, world.now - LINK_PATIENCE_NS);
	assert_int_equal(world.unknown_time, 0);
}

static void a_file_leaves_room_for_names(void **state)
{
	world.agent.sender.max_total = 10000;
	run_rounds(10, NSEC_PER_MSEC, UINT64_MAX);
	assert_in_range(world.agent.sender.total, 10000, 10000 + 1000);
	for (int cpu = 0; cpu < CPUS; cpu++)
		assert_int_equal(world.last[cpu].change.flags, PTWHO_GUEST_SWITCH_UNKNOWN);
}

static void a_later_recording_is_told_what_runs(void **state)
{
	run_rounds(2, NSEC_PER_MSEC, UINT64_MAX);
	memset(world.last, 0, sizeof(world.last));
	memset(world.cgroups, 0, sizeof(world.cgroups));
	assert_int_equal(guest_vm_restate(&world.vm, &world.sink), 0);
	for (uint32_t cpu = 0; cpu < CPUS; cpu++) {
		assert_int_equal(world.last[cpu].change.next.tid, thread_at(cpu, world.next - 1));
		assert_string_equal(world.last[cpu].cgroup, "/");
	}
}

#define SWITCH_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		SWITCH_TEST(ten_thousand_a_second_all_arrive),
		SWITCH_TEST(a_flood_is_partly_unknown_and_never_cut_off),
		SWITCH_TEST(what_a_full_queue_drops_is_unknown),
		SWITCH_TEST(a_new_host_hears_of_the_last_two_seconds),
		SWITCH_TEST(a_file_leaves_room_for_names),
		SWITCH_TEST(a_later_recording_is_told_what_runs),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
