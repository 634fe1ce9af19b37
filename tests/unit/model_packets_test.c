// SPDX-License-Identifier: MIT
/* The rig's PT model: the packets of each event, as libipt reads them. */
#include <stdlib.h>
#include <string.h>

#include "support/model_host.h"

#define USER_IP 0x400000
#define PGE	"64-bit pge:ffff81000000 "

static void branch(enum ptm_near kind, uint64_t to)
{
	uint64_t from = host.state.ip;

	host.state.ip = to;
	if (ptm_wants[host.cpu] & PTM_WANT_BRANCHES)
		ptm_near_branch(host.cpu, kind, from, to, from + 5);
}

static void interrupt(void)
{
	uint64_t from = host.state.ip;

	host.state.ip = HOST_IP + 0x800;
	host.state.cpl = 0;
	ptm_interrupt(host.cpu, from, 0xec);
}

static void contexts_are_dated_and_have_no_pcid(void **state)
{
	host_boot("skylake");
	host_start(CTL_CONTEXTS | CTL_TSC_EN | CTL_CYC_EN);
	assert_int_equal(ptm_wants[0], 0);
	host.tsc += 10;
	host_load_cr3(BIT(63) | 0x6000 | 0x801);
	host.tsc += 600;
	host_vm_entry(0x9000, 0x6000, 0x100);
	host.state.pae = true;
	host_load_cr3(0x7020);
	host.state.pae = false;
	host.tsc += 2;
	host_vm_exit(1);
	assert_string_equal(host_packets(),
			    "psb cyc:157 tsc:1000 cbr:32 pip:5000 psbend cyc:159 pip:6000 "
			    "cyc:4095 cyc:4095 cyc:1401 vmcs:9000 pip.nr:6000 pip.nr:7020 "
			    "cyc:32 pip:5000");
}

/* 740,011 ticks at 0.999 * 32 / 2 cycles each are 2,888 wraps and 1,975 cycles. */
static void the_frequency_changes_and_is_off_its_nominal_value(void **state)
{
	host_boot("skylake");
	host.tsc = 0;
	host_start(CTL_CONTEXTS | CTL_CYC_EN | 3 << 24);
	host.tsc = 740011 + 100;
	host_load_cr3(0x6000);
	assert_contains(host_packets(), "cyc:4095 cyc:1975 cbr:30 cyc:1499 pip:6000");
}

static void pips_are_padded_on_either_side_of_their_cyc(void **state)
{
	static const char *const profiles[] = { "skylake", "sapphire-rapids" };
	const uint8_t *buffer = host.memory + HOST_BUFFER, *pip;

	for (int i = 0; i < 2; i++) {
		host_boot(profiles[i]);
		host_start(CTL_CONTEXTS | CTL_CYC_EN);
		host_load_cr3(0x7000);
		host.tsc += 10;
		host_load_cr3(0x6000);
		host_stop();
		pip = memmem(buffer, PAGE_BYTES, "\x02\x43\x00\x06", 4);
		assert_int_equal((pip - buffer) % 8, 6);
		assert_int_equal(pip[-1] == 0, i);
		assert_int_equal(pip[-8] == 0, !i);
	}
}

static void only_a_zero_byte_count_forces_psb(void **state)
{
	host_boot("skylake");
	host.state.vmx = true;
	host_start(CTL_CONTEXTS | CTL_TSC_EN);
	host_stop();
	host_start(CTL_CONTEXTS | CTL_TSC_EN);
	host_stop();
	host_wrmsr(MSR_STATUS, 0);
	host_start(CTL_CONTEXTS);
	assert_string_equal(
		host_packets(),
		"psb tsc:1000 cbr:32 pip:5000 vmcs:ffffffffff000 psbend tsc:1000 cbr:32 "
		"psb cbr:32 pip:5000 vmcs:ffffffffff000 psbend");
}

static void psb_keeps_its_period(void **state)
{
	for (uint64_t period = 0; period < 6; period++) {
		const uint8_t *buffer = host.memory + HOST_BUFFER, *second;

		host_boot("skylake");
		host_start(CTL_CONTEXTS | period << 24);
		for (int i = 0; i < 9000; i++)
			host_load_cr3(0x6000);
		host_stop();
		second = memmem(buffer + 16, HOST_BUFFER_SIZE - 16, buffer, 16);
		assert_in_range(second - buffer, 2048 << period, (2048 << period) + 16);
	}
}

static void fill_a_psb_period_in_a_guest(const char *profile, uint64_t ctl)
{
	host_boot(profile);
	host_start(ctl);
	host_vm_entry(0x9000, 0x6000, 0x100);
	for (int i = 0; i < 256; i++)
		host_load_cr3(0x6000);
}

static void a_psb_in_a_guest_has_its_tsc(void **state)
{
	fill_a_psb_period_in_a_guest("skylake", CTL_CONTEXTS | CTL_TSC_EN | CTL_MTC_EN);
	assert_contains(host_packets(),
			"psb tsc:1001000 tma:1eb+4 cbr:32 pip.nr:6000 vmcs:9000 psbend");
}

static void skz84_adds_a_byte_to_a_guest_tma(void **state)
{
	const uint8_t *buffer = host.memory + HOST_BUFFER, *on_host, *in_guest;

	fill_a_psb_period_in_a_guest("sapphire-rapids", CTL_CONTEXTS | CTL_TSC_EN | CTL_MTC_EN);
	host_stop();
	on_host = memmem(buffer, PAGE_BYTES, "\x02\x73", 2);
	in_guest = memmem(on_host + 1, PAGE_BYTES, "\x02\x73", 2);
	assert_memory_equal(on_host + 7, "\x02\x03", 2);
	assert_memory_equal(in_guest + 8, "\x02\x03", 2);
	assert_memory_not_equal(in_guest, on_host, 7);
}

static void run_calls(uint64_t ctl)
{
	host_start(ctl);
	branch(PTM_NOT_TAKEN, HOST_IP + 2);
	branch(PTM_TAKEN, HOST_IP + 0x10);
	branch(PTM_CALL, HOST_IP + 0x100);
	branch(PTM_CALL, HOST_IP + 0x105); /* only reads the IP */
	branch(PTM_CALL_INDIRECT, HOST_IP + 0x20000);
	branch(PTM_RETURN, HOST_IP + 0x10a);
	branch(PTM_JUMP, HOST_IP + 0x200);
	branch(PTM_RETURN, HOST_IP + 0x15);
	branch(PTM_RETURN, HOST_IP + 0x300); /* its call was not traced */
}

static void returns_are_compressed_unless_disabled(void **state)
{
	host_boot("skylake");
	run_calls(CTL_BRANCHES);
	assert_string_equal(host_packets_after_psb(),
			    PGE "tnt:nT tip:81020000 tnt:TT tip:81000300 fup:0000 pgd");
	host_boot("skylake");
	run_calls(CTL_BRANCHES | CTL_DIS_RETC);
	assert_string_equal(host_packets_after_psb(),
			    PGE "tnt:nT tip:81020000 tip:8100010a tip:0015 tip:0300 fup:0000 pgd");
	host_boot("sapphire-rapids");
	run_calls(CTL_BRANCHES | CTL_DIS_TNT);
	assert_string_equal(host_packets_after_psb(), PGE "tip:81020000 tip:81000300 fup:0000 pgd");
}

static void one_core_sends_long_tnt(void **state)
{
	for (unsigned int cpu = 0; cpu < 2; cpu++) {
		host_boot("hybrid");
		host.cpu = cpu;
		host_start(CTL_BRANCHES);
		for (int i = 0; i < 8; i++)
			branch(i % 3 ? PTM_NOT_TAKEN : PTM_TAKEN, HOST_IP);
		assert_contains(host_packets(), cpu ? "tnt:TnnTnnTn fup" : "tnt:TnnTnn tnt:Tn fup");
	}
}

static void vm_transitions_have_the_manuals_order(void **state)
{
	host_boot("skylake");
	host_start(CTL_BRANCHES);
	host.state.code_bits = 32;
	host_vm_entry(0x9000, 0x6000, 0x100);
	host.state.code_bits = 64;
	host_vm_exit(1);
	assert_string_equal(host_packets_after_psb(),
			    PGE "vmcs:9000 pip.nr:6000 32-bit tip:000000000100 "
				"fup:0100 pip:5000 64-bit tip:ffff81000000 fup:0000 pgd");
}

static void user_only_has_no_pip(void **state)
{
	host_boot("skylake");
	host_start(CTL_BRANCHES & ~CTL_OS);
	host_load_cr3(0x6000);
	host_far_branch(USER_IP, 3);
	interrupt();
	branch(PTM_TAKEN, HOST_IP);
	host_far_branch(USER_IP, 3);
	host_far_branch(HOST_IP, 0);
	assert_string_equal(host_packets(),
			    "psb cbr:32 psbend 64-bit pge:00400000 fup:0000 pgd pge:0000 pgd");
}

static void the_cr3_filter_hides_other_spaces(void **state)
{
	host_boot("skylake");
	host_wrmsr(MSR_CR3_MATCH, 0x6000);
	host_start(CTL_BRANCHES | CTL_CR3_FILTER);
	host_load_cr3(0x7000);
	host_load_cr3(0x6000 | 0x801);
	host_load_cr3(0x7000);
	assert_string_equal(host_packets(), "psb cbr:32 psbend pip:6000 " PGE "pgd");
}

static void address_ranges_filter_and_stop(void **state)
{
	host_boot("skylake");
	host_wrmsr(MSR_ADDR0_A, HOST_IP + 0x100);
	host_wrmsr(MSR_ADDR0_A + 1, HOST_IP + 0x1ff);
	host_wrmsr(MSR_ADDR0_A + 2, HOST_IP + 0x900);
	host_wrmsr(MSR_ADDR0_A + 3, HOST_IP + 0x900);
	host_start(CTL_BRANCHES | (uint64_t)ADDR_CFG_FILTER << 32 | (uint64_t)ADDR_CFG_STOP << 36);
	branch(PTM_TAKEN, HOST_IP + 0xff);
	branch(PTM_CALL, HOST_IP + 0x100);
	branch(PTM_TAKEN, HOST_IP + 0x1ff);
	branch(PTM_JUMP, HOST_IP + 0x200);
	host_load_cr3(0x6000);
	branch(PTM_JUMP, HOST_IP + 0x900);
	host_load_cr3(0x7000);
	assert_string_equal(host_packets_after_psb(),
			    "64-bit pge:ffff81000100 tnt:T pgd:0200 pip:6000 stop");
	assert_true(host_rdmsr(MSR_STATUS) & STATUS_STOPPED);
}

static void ptwrite_needs_the_feature(void **state)
{
	host_boot("skylake");
	assert_false(ptm_ptwrite(0, HOST_IP, 1, 4));

	host_boot("sapphire-rapids");
	assert_true(ptm_ptwrite(0, HOST_IP, 1, 4));
	host_start(CTL_CONTEXTS | CTL_PTW_EN);
	ptm_ptwrite(0, HOST_IP, 2, 4);
	host_stop();
	host_start(CTL_CONTEXTS | CTL_PTW_EN | CTL_FUP_ON_PTW);
	ptm_ptwrite(0, HOST_IP, BIT(63), 8);
	assert_string_equal(host_packets_after_psb(),
			    "ptw4:2 cbr:35 ptw8:8000000000000000 fup:ffff81000000");
}

/* libipt 2.0 knows neither CFE nor EVD; test_model.py has perf read them. */
static void event_trace_describes_a_vm_exit(void **state)
{
	static const char expected[] = "\x02\x53\x01\0\0\0\0\0\0\0\0"
				       "\x02\x53\x02\x1e\0\0\0\0\0\0\0"
				       "\x02\x13\x88\0"
				       "\x7d\x00\x01\0\0\0\0";

	host_boot("sapphire-rapids");
	host_start(CTL_CONTEXTS | CTL_EVENT_EN);
	host_vm_entry(0x9000, 0x6000, 0x100);
	host_vm_exit(0x1e);
	host_stop();
	assert_non_null(memmem(host.memory + HOST_BUFFER, 256, expected, sizeof(expected) - 1));
}

static void an_overflow_loses_packets_and_repeats_no_context(void **state)
{
	host_boot("skylake");
	host_start(CTL_BRANCHES);
	host_cpuid(PTM_CONTROL_LEAF, 0, PTM_FAULT_OVERFLOW, 100);
	host_vm_entry(0x9000, 0x6000, 0x100);
	host.tsc += 100;
	branch(PTM_TAKEN, 0x110);
	host_load_cr3(0x7000);
	assert_contains(host_packets(), PGE "ovf fup:000000000110 pip.nr:7000");
}

/* 1,000 ticks are 15,984 cycles, of which three wraps are lost with the other packets. */
static void the_cyc_of_an_overflow_may_have_wrapped(void **state)
{
	host_boot("skylake");
	host_start(CTL_CONTEXTS | CTL_CYC_EN);
	host_cpuid(PTM_CONTROL_LEAF, 0, PTM_FAULT_OVERFLOW, 100);
	host.tsc += 1000;
	host_load_cr3(0x7000);
	assert_string_equal(host_packets_after_psb(), "cyc:3699 ovf");
}

static void sleep_once(const char *profile, uint64_t ctl, uint64_t ticks)
{
	host_boot(profile);
	host_start(CTL_CONTEXTS | CTL_TSC_EN | CTL_CYC_EN | ctl);
	host.tsc += 0x10;
	ptm_halt(0);
	host.tsc += ticks;
	interrupt();
	host.tsc += 2;
	host_load_cr3(0x6000);
}

static void a_halt_stops_the_cycle_counter_on_some_cores(void **state)
{
	sleep_once("skylake", 0, 0x1000);
	assert_string_equal(host_packets_after_psb(), "cyc:255 tsc:2010 cbr:32 cyc:32 pip:6000");
	sleep_once("hybrid", 0, 0x100);
	assert_string_equal(host_packets_after_psb(), "cyc:4095 cyc:1379 pip:6000");
	sleep_once("hybrid", 0, 0x10000);
	assert_contains(host_packets_after_psb(),
			"cyc:4095 cyc:2704 tsc:11010 cbr:40 cyc:40 pip:6000");
	sleep_once("sapphire-rapids", CTL_PWR_EVT_EN, 0x1000);
	assert_string_equal(host_packets_after_psb(),
			    "pwre cyc:279 exstop tsc:2010 cbr:35 pwrx cyc:35 pip:6000");
}

static void a_threshold_withholds_cycles_and_loses_none(void **state)
{
	host_boot("hybrid");
	host.cpu = 1;
	host_start(CTL_CONTEXTS | CTL_CYC_EN | 7 << 19);
	for (int i = 0; i < 3; i++) {
		host.tsc += 4;
		host_load_cr3(0x6000);
	}
	assert_string_equal(host_packets_after_psb(), "pip:6000 cyc:95 pip:6000 pip:6000");
}

/* With no TSC but those of PSB+, so that libipt has to work from TMA, MTC and CYC. */
static void assert_libipt_finds_the_times(const char *profile, unsigned int cpu, uint64_t ctl,
					  uint64_t tolerance)
{
	static uint64_t times[2000];
	const size_t count = sizeof(times) / sizeof(*times);
	struct pt_query_decoder *decoder;
	struct pt_config config;
	size_t seen = 0;
	uint64_t ip;
	int status;

	host_boot(profile);
	host.cpu = cpu;
	host.tsc = 0x123456789ab;
	srandom(1);
	host_start(CTL_CONTEXTS | CTL_TSC_EN | CTL_MTC_EN | ctl);
	for (size_t i = 0; i < count; i++) {
		times[i] = host.tsc += random() % 3000;
		host_load_cr3(0x6000);
	}

	config = host_trace();
	config.cpuid_0x15_eax = host_cpuid(0x15, 0, 0, 0).eax;
	config.cpuid_0x15_ebx = host_cpuid(0x15, 0, 0, 0).ebx;
	config.nom_freq = host_rdmsr(0xce) >> 8;
	config.mtc_freq = FIELD(ctl, CTL_MTC_FREQ);
	decoder = pt_qry_alloc_decoder(&config);
	for (status = pt_qry_sync_forward(decoder, &ip);
	     status > 0 && status & pts_event_pending;) {
		struct pt_event event;

		status = pt_qry_event(decoder, &event, sizeof(event));
		if (status >= 0 && event.type == ptev_paging) {
			assert_in_range(event.tsc, times[seen] - tolerance,
					times[seen] + tolerance);
			seen++;
		}
	}
	pt_qry_free_decoder(decoder);
	assert_int_equal(seen, count);
}

static void libipt_finds_the_time_of_each_switch(void **state)
{
	/*
	 * libipt keeps a cycle's length in 1/256 of a tick. So with a core ratio of up to 18 times
	 * the TSC's, it may be off by 18/256 of an MTC period, and by a tick at each CYC.
	 */
	assert_libipt_finds_the_times("sapphire-rapids", 0, CTL_CYC_EN | 6 << 14,
				      512 * 18 / 256 + 4);
	assert_libipt_finds_the_times("sapphire-rapids", 0, 3 << 14, 64);
	assert_libipt_finds_the_times("hybrid", 1, CTL_CYC_EN | 9 << 14, 2667 * 12 / 256 + 16);
	assert_libipt_finds_the_times("skylake", 0, CTL_CYC_EN | 9 << 14, 4267 * 16 / 256 + 20);
}

static void each_defect_changes_only_its_own_packets(void **state)
{
	static const struct {
		enum ptm_defect defect;
		const char *packets;
	} cases[] = {
		{ PTM_SLOW_PIP, "cyc:4095 cyc:700 pip:6000 vmcs:9000 pip.nr:7000" },
		{ PTM_DROP_WRAPS, "cyc:700 pip:6000 vmcs:9000 pip.nr:7000" },
		{ PTM_DROP_PIP, "cyc:4095 cyc:700 vmcs:9000 pip.nr:7000" },
		{ PTM_WRONG_PIP, "cyc:4095 cyc:700 pip:800006000 vmcs:9000 pip.nr:800007000" },
		{ PTM_WRONG_NR, "cyc:4095 cyc:700 pip:6000 vmcs:9000 pip:7000" },
		{ PTM_LEAK_PCID, "cyc:4095 cyc:700 pip:6800 vmcs:9000 pip.nr:7000" },
	};

	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		host_boot("skylake");
		host_start(CTL_CONTEXTS | CTL_CYC_EN);
		host_cpuid(PTM_CONTROL_LEAF, 0, PTM_DEFECT + cases[i].defect, 50);
		host.tsc += 300;
		host_load_cr3(0x6000 | 0x821);
		host_vm_entry(0x9000, 0x7000, 0x100);
		assert_string_equal(host_packets_after_psb(), cases[i].packets);
		assert_int_equal(ptm_take_delay(0), cases[i].defect == PTM_SLOW_PIP ? 100 : 0);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(contexts_are_dated_and_have_no_pcid),
		cmocka_unit_test(the_frequency_changes_and_is_off_its_nominal_value),
		cmocka_unit_test(pips_are_padded_on_either_side_of_their_cyc),
		cmocka_unit_test(the_cyc_of_an_overflow_may_have_wrapped),
		cmocka_unit_test(only_a_zero_byte_count_forces_psb),
		cmocka_unit_test(psb_keeps_its_period),
		cmocka_unit_test(a_psb_in_a_guest_has_its_tsc),
		cmocka_unit_test(skz84_adds_a_byte_to_a_guest_tma),
		cmocka_unit_test(returns_are_compressed_unless_disabled),
		cmocka_unit_test(one_core_sends_long_tnt),
		cmocka_unit_test(vm_transitions_have_the_manuals_order),
		cmocka_unit_test(user_only_has_no_pip),
		cmocka_unit_test(the_cr3_filter_hides_other_spaces),
		cmocka_unit_test(address_ranges_filter_and_stop),
		cmocka_unit_test(ptwrite_needs_the_feature),
		cmocka_unit_test(event_trace_describes_a_vm_exit),
		cmocka_unit_test(an_overflow_loses_packets_and_repeats_no_context),
		cmocka_unit_test(a_halt_stops_the_cycle_counter_on_some_cores),
		cmocka_unit_test(a_threshold_withholds_cycles_and_loses_none),
		cmocka_unit_test(libipt_finds_the_time_of_each_switch),
		cmocka_unit_test(each_defect_changes_only_its_own_packets),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
