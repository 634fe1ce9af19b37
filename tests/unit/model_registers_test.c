// SPDX-License-Identifier: MIT
/* The rig's PT model: CPUID, the causes of #GP, resets, and the control channel. */
#include <stdlib.h>
#include <string.h>

#include "support/model_host.h"

#define ON (CTL_BRANCHES | CTL_TRACE_EN)

static void assert_faults(uint32_t msr, uint64_t value, const char *reason)
{
	host.failure[0] = '\0';
	assert_int_equal(ptm_wrmsr(host.cpu, msr, value), PTM_MSR_FAULT);
	assert_contains(host.failure, reason);
	host.failure[0] = '\0';
}

static struct ptm_regs request(enum ptm_request what, uint32_t ebx)
{
	return host_cpuid(PTM_CONTROL_LEAF, ebx, what, 0);
}

static void illegal_writes_fault_and_fail_the_run(void **state)
{
	static const struct {
		const char *profile;
		uint32_t msr;
		uint64_t value;
		const char *reason;
	} cases[] = {
		{ "no-pt", MSR_CTL, 0, "no PT" },
		{ "hypervisor", MSR_STATUS, 0, "no PT" },
		{ "skylake", MSR_CTL, BIT(18), "reserved" },
		{ "skylake", MSR_CTL, BIT(6), "CPUID" },
		{ "skylake", MSR_CTL, 1 << 14, "MTCFreq" },
		{ "skylake", MSR_CTL, 14 << 19, "CycThresh" },
		{ "skylake", MSR_CTL, 6 << 24, "PSBFreq" },
		{ "skylake", MSR_CTL, 3ULL << 36, "ADDRn_CFG" },
		{ "skylake", MSR_CTL, 1ULL << 40, "CPUID" },
		{ "skylake", MSR_OUTPUT_BASE, 0x1040, "reserved" },
		{ "skylake", MSR_OUTPUT_BASE, BIT(MAXPHYADDR), "reserved" },
		{ "skylake", MSR_STATUS, BIT(3), "reserved" },
		{ "skylake", MSR_CR3_MATCH, 0x5001, "reserved" },
		{ "skylake", MSR_ADDR0_A + 1, BIT(47), "canonical" },
		{ "skylake", MSR_ADDR0_A + 4, 0, "address range" },
		{ "broadwell", MSR_ADDR0_A, 0, "address range" },
		{ "broadwell", MSR_STATUS, BIT(32), "reserved" },
		{ "broadwell", MSR_CTL, ON & ~CTL_BRANCH_EN, "BDM106" },
		{ "broadwell", MSR_CTL, ON & ~CTL_TOPA, "single-range" },
	};

	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		host_boot(cases[i].profile);
		assert_faults(cases[i].msr, cases[i].value, cases[i].reason);
	}
}

static void ctl_takes_exactly_the_features_in_cpuid(void **state)
{
	static const char *const profiles[] = { "broadwell", "skylake", "sapphire-rapids",
						"hybrid" };
	/* Bit numbers from the manual, not from the model's header. */
	static const struct {
		int ctl, ebx;
	} needs[] = { { 7, 0 }, { 1, 1 }, { 32, 2 }, { 9, 3 }, { 12, 4 },
		      { 5, 4 }, { 4, 5 }, { 31, 7 }, { 55, 8 } };

	for (size_t core = 0; core < 2 * sizeof(profiles) / sizeof(*profiles); core++) {
		host_boot(profiles[core / 2]);
		host.cpu = core % 2;
		assert_true(host_cpuid(7, 0, 0, 0).ebx & BIT(25));
		for (size_t i = 0; i < sizeof(needs) / sizeof(*needs); i++) {
			bool listed = host_cpuid(0x14, 0, 0, 0).ebx & BIT(needs[i].ebx);

			assert_int_equal(ptm_wrmsr(host.cpu, MSR_CTL, BIT(needs[i].ctl)),
					 listed ? PTM_MSR_DONE : PTM_MSR_FAULT);
		}
	}
}

static void trace_en_locks_every_register(void **state)
{
	static const uint32_t others[] = { MSR_OUTPUT_BASE, MSR_OUTPUT_MASK_PTRS, MSR_STATUS,
					   MSR_CR3_MATCH, MSR_ADDR0_A };

	host_boot("skylake");
	host_start(ON);
	request(PTM_FAULT_ERROR, 0); /* even once the output has halted */
	for (size_t i = 0; i < sizeof(others) / sizeof(*others); i++)
		assert_faults(others[i], 0, "TraceEn is set");
	assert_faults(MSR_CTL, ON | CTL_TSC_EN, "leaves TraceEn set");
	host_wrmsr(MSR_CTL, ON);
	host_wrmsr(MSR_CTL, CTL_TSC_EN);
	assert_true(host_rdmsr(MSR_STATUS) & STATUS_ERROR);
}

static void broadwell_does_not_trace_under_vmx(void **state)
{
	host_boot("broadwell");
	assert_int_equal(ptm_vmx_misc(~0ULL), ~BIT(14));
	host_start(ON);
	host.state.vmx = true;
	ptm_vmxon(0);
	assert_int_equal(host_rdmsr(MSR_CTL), CTL_BRANCHES);
	assert_faults(MSR_CTL, ON, "VMXON");

	host_boot("skylake");
	assert_int_equal(ptm_vmx_misc(0), BIT(14));
	host_start(ON);
	ptm_vmxon(0);
	assert_int_equal(host_rdmsr(MSR_CTL), ON);
}

static void reset_clears_the_registers_and_init_does_not(void **state)
{
	host_boot("skylake");
	host_start(ON);
	ptm_reset(0, false);
	assert_int_equal(host_rdmsr(MSR_CTL), ON);
	ptm_reset(0, true);
	assert_int_equal(host_rdmsr(MSR_CTL), 0);
	assert_int_equal(host_rdmsr(MSR_OUTPUT_BASE), 0);
	assert_int_equal(host_rdmsr(MSR_OUTPUT_MASK_PTRS), 0x7f);
	assert_int_equal(ptm_wants[0], 0);
}

static void hybrid_cores_differ(void **state)
{
	struct ptm_regs first;
	uint64_t first_ratio;

	host_boot("hybrid");
	first = host_cpuid(0x14, 0, 1, 0);
	first_ratio = host_rdmsr(0xce);
	host.cpu = 1;
	assert_int_not_equal(host_cpuid(0x14, 0, 1, 0).eax, first.eax);
	assert_int_not_equal(host_cpuid(0x14, 0, 1, 0).ebx, first.ebx);
	assert_int_not_equal(host_rdmsr(0xce), first_ratio);
}

static void a_cpu_without_pt_counts_accesses(void **state)
{
	uint32_t before;
	uint64_t value;

	host_boot("no-pt");
	assert_int_equal(host_cpuid(7, 0, 0, 0).ebx, 0);
	assert_int_equal(host_cpuid(1, 0, 0, 0).ecx, 0);
	request(PTM_HYPERVISOR, 1);
	assert_int_equal(host_cpuid(1, 0, 0, 0).ecx, BIT(31));

	before = request(PTM_QUERY, 0).ecx;
	assert_int_equal(ptm_rdmsr(0, MSR_CTL, &value), PTM_MSR_FAULT);
	assert_int_equal(request(PTM_QUERY, 0).ecx, before + 1);
	assert_int_not_equal(request(PTM_QUERY, 2).eax, PTM_CONTROL_DONE);
}

static void only_kvms_probe_may_read_an_absent_register(void **state)
{
	static const uint32_t probe[] = { 0x570, 0x571, 0x572, 0x560, 0x561, 0x580, 0x581 };
	uint64_t value;

	host_boot("no-pt");
	host.state.interrupts = true;
	for (size_t i = 0; i < sizeof(probe) / sizeof(*probe); i++)
		assert_int_equal(ptm_rdmsr(i % 2, probe[i], &value), PTM_MSR_FAULT);
	assert_string_equal(host.failure, "");
	ptm_rdmsr(0, MSR_STATUS, &value);
	assert_contains(host.failure, "RDMSR 0x571");
	host.state.interrupts = false;
	ptm_rdmsr(0, MSR_CTL, &value);
	assert_contains(host.failure, "RDMSR 0x570");
}

static void faults_wait_for_the_trace_and_come_once(void **state)
{
	host_boot("skylake");
	request(PTM_FAULT_REFUSE, 0);
	request(PTM_FAULT_LOST, 0);
	assert_int_equal(ptm_wrmsr(0, MSR_CTL, ON), PTM_MSR_FAULT);
	host_start(ON);
	assert_int_equal(request(PTM_QUERY, 0).ebx, 0);
	host_start(ON);
	assert_int_equal(request(PTM_QUERY, 0).ebx, 1);
	assert_string_equal(host.failure, "");
}

static void a_snapshot_holds_a_running_trace(void **state)
{
	size_t size;
	void *model = ptm_snapshot(&size), *saved = malloc(size);

	host_boot("sapphire-rapids");
	host_start(ON);
	memcpy(saved, model, size);
	host_boot("no-pt");
	memcpy(model, saved, size);
	free(saved);
	ptm_truth_start();
	assert_int_equal(ptm_wants[0], PTM_WANT_BRANCHES);
	assert_contains(host_packets(), "psb pip:5000 cbr:35 psbend");
}

static void the_truth_log_needs_no_trace(void **state)
{
	host_boot("no-pt");
	ptm_truth_start();
	host.truth[0] = '\0';
	host.tsc = 10;
	host_load_cr3(0x6000 | 0x801);
	host_load_cr3(0x6000 | 0x802);
	host.tsc = 20;
	host_vm_entry(0x9000, 0x6000, 0x100);
	host.tsc = 30;
	host_vm_exit(1);
	assert_string_equal(host.truth, "context cpu=0 tsc=10 nr=0 vmcs=0 cr3=0x6000\n"
					"context cpu=0 tsc=20 nr=1 vmcs=0x9000 cr3=0x6000\n"
					"context cpu=0 tsc=30 nr=0 vmcs=0 cr3=0x5000\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(illegal_writes_fault_and_fail_the_run),
		cmocka_unit_test(ctl_takes_exactly_the_features_in_cpuid),
		cmocka_unit_test(trace_en_locks_every_register),
		cmocka_unit_test(broadwell_does_not_trace_under_vmx),
		cmocka_unit_test(reset_clears_the_registers_and_init_does_not),
		cmocka_unit_test(hybrid_cores_differ),
		cmocka_unit_test(a_cpu_without_pt_counts_accesses),
		cmocka_unit_test(only_kvms_probe_may_read_an_absent_register),
		cmocka_unit_test(faults_wait_for_the_trace_and_come_once),
		cmocka_unit_test(a_snapshot_holds_a_running_trace),
		cmocka_unit_test(the_truth_log_needs_no_trace),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
