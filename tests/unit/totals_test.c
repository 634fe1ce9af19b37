// SPDX-License-Identifier: MIT
/* The rows of each grouping for one short schedule, worked out by hand. */
#include <stdio.h>
#include <stdlib.h>

#include "stats/process_list.h"
#include "support/dice.h"
#include "support/made_host.h"
#include "util/util.h"

#define VM_ID	  7
#define VMCS	  0x700000 /* of vCPU 0, and the next page is that of vCPU 1 */
#define NAMED_CR3 0x1000
#define OTHER_CR3 0x2000

static struct made_host host;
static struct analysis *analysis;
static struct totals totals;
static struct process_list list;

static struct made_host *at(uint64_t time)
{
	host.now = MADE_START + time;
	return &host;
}

static void begin(enum grouping by)
{
	totals_init(&totals, by);
	assert_int_equal(analysis_new(&analysis), 0);
	analysis_listen(analysis, &totals.listener);
	made_begin(&host, analysis_sink(analysis));
}

static void finish(uint64_t time)
{
	made_stop(at(time));
	assert_int_equal(analysis_finish(analysis), 0);
	analysis_free(analysis);
}

/*
 * CPU 0:  db 0, its thread io 100, idle 300, db 330, vCPU 0's thread 400, its guest's nginx 410,
 *	   a CR3 with no name 610, the thread 660. db is renamed to pg at 350.
 * CPU 1:  vCPU 1's thread 0, nginx 25, the thread 525, sideband lost from 600.
 * Both end at 700.
 */
static void play(void)
{
	const struct ptwho_thread io = made_thread(10, 11, "io", 0x10000, 1);
	const struct ptwho_thread pg = made_thread(10, 10, "pg", 0x10000, 1);
	const struct ptwho_thread db = made_thread(10, 10, "db", 0x10000, 1);
	const struct ptwho_thread vmm = made_thread(30, 30, "qemu", 0x30000, 1);
	const struct ptwho_thread threads[] = { made_thread(30, 31, "cpu0", 0x30000, 1),
						made_thread(30, 32, "cpu1", 0x30000, 1) };
	const struct ptwho_guest_space nginx = {
		VM_ID, { NAMED_CR3, 1 }, .pid = 5, .comm = "nginx"
	};
	const struct ptwho_sideband_lost lost = { MADE_START + 600, 1 };
	const struct ptwho_vm vm = { VM_ID, 30, .name = "web" };

	MADE_PUT(&host, THREAD, PTWHO_NO_CPU, &vmm);
	MADE_PUT(&host, VM, PTWHO_NO_CPU, &vm);
	for (uint32_t i = 0; i < 2; i++) {
		const struct ptwho_vcpu vcpu = { VMCS + 0x1000 * i, VM_ID, .vm_pid = 30,
						 .tid = threads[i].tid, .vcpu = i };

		MADE_PUT(&host, VCPU, PTWHO_NO_CPU, &vcpu);
	}
	MADE_PUT(&host, GUEST_SPACE, PTWHO_NO_CPU, &nginx);
	made_start_cpu(&host, 0, db);
	made_start_cpu(&host, 1, threads[1]);

	made_switch(at(100), 0, io);
	made_switch(at(300), 0, made_thread(0, 0, "swapper/0", 0, 0));
	made_switch(at(330), 0, db);
	MADE_PUT(at(350), RENAME, 0, &pg);
	made_switch(at(400), 0, threads[0]);
	made_enter(at(410), 0, VMCS, NAMED_CR3);
	made_enter(at(610), 0, VMCS, OTHER_CR3);
	made_exit(at(660), 0);

	made_enter(at(25), 1, VMCS + 0x1000, NAMED_CR3);
	made_exit(at(525), 1);
	MADE_PUT(at(700), SIDEBAND_LOST, 1, &lost);
	finish(700);
}

static void describe(FILE *out, const struct row *row)
{
	const struct identity *who = &row->who;

	if (row->cpu != NO_ID)
		fprintf(out, "cpu %d", row->cpu);
	else
		fputs(who->where == WHERE_GUEST ? "guest" : "host", out);
	if (*who->vm)
		fprintf(out, " %s", who->vm);
	if (who->vcpu != NO_ID)
		fprintf(out, " vcpu=%d", who->vcpu);
	if (*who->comm)
		fprintf(out, " %s", who->comm);
	if (who->tid != NO_ID)
		fprintf(out, " tid=%d", who->tid);
	if (who->cr3 != NO_ADDRESS)
		fprintf(out, " cr3=%lx", who->cr3);
	fprintf(out, ": %lu in %lu", row->time, row->switches);
	if (row->cpu != NO_ID)
		fprintf(out, ", guest %lu, idle %lu, unknown %lu", row->guest_time, row->idle_time,
			row->unattributed);
	if (row->host_time)
		fprintf(out, ", host %lu", row->host_time);
	fputc('\n', out);
}

/* Each line of @want ends with the row's time and its switches. */
static void assert_rows(const char *want)
{
	char text[1024] = "";
	FILE *out = fmemopen(text, sizeof(text), "w");
	size_t count;
	struct row **rows = totals_sorted(&totals, &count);

	for (size_t i = 0; i < count; i++)
		describe(out, rows[i]);
	fclose(out);
	free(rows);
	assert_string_equal(text, want);
}

static void check(enum grouping by, const char *want)
{
	begin(by);
	play();
	assert_rows(want);
	totals_done(&totals);
}

static void by_space_a_borrowed_cr3_is_not_shown(void **state)
{
	check(BY_SPACE, "guest web nginx cr3=1000: 700 in 2\n"
			"host pg cr3=10000: 370 in 2\n"
			"host qemu cr3=30000: 150 in 4\n"
			"guest web vcpu=0 cr3=2000: 50 in 1\n"
			"host swapper: 30 in 1\n");
}

static void by_process_a_change_of_thread_is_no_switch(void **state)
{
	check(BY_PROCESS, "guest web nginx: 700 in 2\n"
			  "host pg: 370 in 2\n"
			  "host qemu: 150 in 4\n"
			  "guest web vcpu=0 cr3=2000: 50 in 1\n"
			  "host swapper: 30 in 1\n");
}

static void by_thread_a_guests_process_has_a_row_for_each_vcpu(void **state)
{
	check(BY_THREAD, "guest web vcpu=1 nginx: 500 in 1\n"
			 "host io tid=11: 200 in 1\n"
			 "guest web vcpu=0 nginx: 200 in 1\n"
			 "host pg tid=10: 170 in 2\n"
			 "host web vcpu=1 cpu1 tid=32: 100 in 2\n"
			 "host web vcpu=0 cpu0 tid=31: 50 in 2\n"
			 "guest web vcpu=0 cr3=2000: 50 in 1\n"
			 "host swapper tid=0: 30 in 1\n");
}

static void by_vm_a_row_also_has_its_threads_time_on_the_host(void **state)
{
	check(BY_VM, "guest web: 750 in 2, host 150\n"
		     "host: 550 in 4\n");
}

static void by_vcpu_that_time_is_split(void **state)
{
	check(BY_VCPU, "host: 550 in 4\n"
		       "guest web vcpu=1: 500 in 1, host 100\n"
		       "guest web vcpu=0: 250 in 1, host 50\n");
}

static void by_cpu_the_parts_add_up_to_the_traced_time(void **state)
{
	check(BY_CPU, "cpu 0: 700 in 8, guest 250, idle 30, unknown 0, host 420\n"
		      "cpu 1: 600 in 3, guest 500, idle 0, unknown 100, host 100\n");
}

static void by_leaf_only_vcpus_threads_have_rows_of_their_own(void **state)
{
	check(BY_LEAF, "guest web vcpu=1 nginx: 500 in 1\n"
		       "host pg: 370 in 2\n"
		       "guest web vcpu=0 nginx: 200 in 1\n"
		       "host web vcpu=1 cpu1 tid=32: 100 in 2\n"
		       "host web vcpu=0 cpu0 tid=31: 50 in 2\n"
		       "guest web vcpu=0 cr3=2000: 50 in 1\n"
		       "host swapper: 30 in 1\n");
}

static void check_restart(enum grouping by, const char *before, const char *after)
{
	begin(by);
	made_start_cpu(&host, 0, made_thread(10, 10, "sh", 0x10000, 1));
	made_tick(at(NSEC_PER_SEC + 1));
	assert_int_equal(analysis_cut(analysis), 0);
	assert_int_equal(analysis_now(analysis), MADE_START + NSEC_PER_SEC);
	assert_rows(before);

	totals_restart(&totals);
	assert_rows("");
	made_switch(at(NSEC_PER_SEC + 300), 0, made_thread(20, 20, "db", 0x20000, 1));
	finish(NSEC_PER_SEC + 400);
	assert_rows(after);
	totals_done(&totals);
}

static void a_restart_makes_up_no_switch(void **state)
{
	check_restart(BY_PROCESS, "host sh: 1000000000 in 1\n",
		      "host sh: 300 in 0\nhost db: 100 in 1\n");
	check_restart(BY_CPU,
		      "cpu 0: 1000000000 in 1, guest 0, idle 0, unknown 0, host 1000000000\n",
		      "cpu 0: 400 in 1, guest 0, idle 0, unknown 0, host 400\n");
}

static int take_process(struct totals *from, const struct row *part)
{
	return process_list_add(&list, part);
}

static void a_process_list_takes_the_processes_that_run_no_vcpu(void **state)
{
	struct row row;

	list = (struct process_list){};
	begin(BY_LEAF);
	totals.take_process = take_process;
	play();
	process_list_join(&list);
	assert_int_equal(map_count(&totals.rows), 5);
	assert_int_equal(list.count, 2);
	for (size_t i = 0; i < list.count; i++) {
		row = process_list_row(&list, i);
		assert_string_equal(row.who.comm, row.who.pid == 10 ? "pg" : "swapper");
		assert_int_equal(row.time, row.who.pid == 10 ? 370 : 30);
		assert_int_equal(row.switches, row.who.pid == 10 ? 2 : 1);
	}
	process_list_done(&list);
	totals_done(&totals);
}

#define PROCESSES 3000
#define PIDS	  100

/* A part may have only a thread's name, which must lose to the process's own, however old. */
static void a_process_list_joins_parts_in_any_order(void **state)
{
	static struct row want[PROCESSES];
	struct dice dice = { 1 };

	list = (struct process_list){};
	for (int i = 0; i < 20 * PROCESSES; i++) {
		size_t nth = i < PROCESSES ? (size_t)i : dice_below(&dice, PROCESSES);
		struct row part = {
			NOBODY,	    NO_ID,	   .time = dice_bits(&dice, 30),
			.bytes = i, .switches = 1, .named_at = 1 + dice_bits(&dice, 60)
		};

		part.who.pid = nth % PIDS;
		part.who.process_born = nth / PIDS;
		snprintf(part.who.comm, sizeof(part.who.comm), "n%d", i);
		if (i < PROCESSES || dice_one_in(&dice, 2))
			memcpy(part.who.process_comm, part.who.comm, sizeof(part.who.comm));
		if (*part.who.process_comm && part.named_at > want[nth].named_at) {
			want[nth].who = part.who;
			want[nth].named_at = part.named_at;
		}
		want[nth].time += part.time;
		want[nth].bytes += part.bytes;
		want[nth].switches++;
		assert_int_equal(process_list_add(&list, &part), 0);
	}
	/* It has joined parts on the way, or its memory would grow with them. */
	assert_true(list.count < 10 * PROCESSES);
	process_list_join(&list);
	assert_int_equal(list.count, PROCESSES);
	for (size_t i = 0; i < list.count; i++) {
		struct row row = process_list_row(&list, i);
		struct row *sum = &want[row.who.process_born * PIDS + row.who.pid];

		assert_string_equal(row.who.comm, sum->who.comm);
		assert_int_equal(row.time, sum->time);
		assert_int_equal(row.bytes, sum->bytes);
		assert_int_equal(row.switches, sum->switches);
		sum->switches = 0; /* so that it cannot match twice */
	}
	process_list_done(&list);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(by_space_a_borrowed_cr3_is_not_shown),
		cmocka_unit_test(by_process_a_change_of_thread_is_no_switch),
		cmocka_unit_test(by_thread_a_guests_process_has_a_row_for_each_vcpu),
		cmocka_unit_test(by_vm_a_row_also_has_its_threads_time_on_the_host),
		cmocka_unit_test(by_vcpu_that_time_is_split),
		cmocka_unit_test(by_cpu_the_parts_add_up_to_the_traced_time),
		cmocka_unit_test(by_leaf_only_vcpus_threads_have_rows_of_their_own),
		cmocka_unit_test(a_restart_makes_up_no_switch),
		cmocka_unit_test(a_process_list_takes_the_processes_that_run_no_vcpu),
		cmocka_unit_test(a_process_list_joins_parts_in_any_order),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
