// SPDX-License-Identifier: MIT
/* The kinds of core, and what CPUID says of them. */
#include <string.h>

#include "control.h"
#include "state.h"

#define LEAF1_ECX_PDCM	     BIT(15)
#define LEAF1_ECX_HYPERVISOR BIT(31)
#define LEAF1_EDX_DS	     BIT(21)
#define LEAF7_EBX_PT	     BIT(25)
#define LEAF7_EDX_HYBRID     BIT(15)
#define VMX_MISC_PT	     BIT(14)

#define SKYLAKE_FEATURES (HAS_CR3_FILTER | HAS_PSB_CYC | HAS_IP_FILTER | HAS_MTC)
#define ALL_FEATURES \
	(SKYLAKE_FEATURES | HAS_PTWRITE | HAS_POWER_EVENTS | HAS_EVENT_TRACE | HAS_TNT_DISABLE)
#define ALL_OUTPUTS (OUTPUT_TOPA | OUTPUT_MANY_ENTRIES | OUTPUT_SINGLE_RANGE)

static const struct ptm_core broadwell = {
	.signature = 0x306d4,
	.last_leaf = 0x14,
	.features = HAS_CR3_FILTER,
	.outputs = OUTPUT_TOPA,
	.non_turbo_ratio = 2,
	.core_bus_ratio = 2,
	.bdm106 = true,
};

static const struct ptm_core skylake = {
	.signature = 0x506e3,
	.last_leaf = 0x16,
	.features = SKYLAKE_FEATURES,
	.outputs = ALL_OUTPUTS,
	.mtc_periods = 0x249,
	.cyc_thresholds = 0x3fff,
	.psb_periods = 0x3f,
	.ranges = 2,
	.traces_vmx = true,
	.tsc_ticks = 25,
	.crystal_ticks = 3,
	.non_turbo_ratio = 2,
	.core_bus_ratio = 32,
	.ratio_step = 2,
	.time_leads_psb = true,
};

static const struct ptm_core sapphire_rapids = {
	.signature = 0x806f8,
	.last_leaf = 0x16,
	.features = ALL_FEATURES,
	.outputs = ALL_OUTPUTS,
	.mtc_periods = 0x249,
	.cyc_thresholds = 0x3f,
	.psb_periods = 0x3f,
	.ranges = 2,
	.traces_vmx = true,
	.tsc_ticks = 16,
	.crystal_ticks = 2,
	.non_turbo_ratio = 2,
	.core_bus_ratio = 35,
	.ratio_step = 5,
	.pads_follow_cyc = true,
	.skz84 = true,
};

/* Each of the two has something that the other lacks. */
static const struct ptm_core performance_core = {
	.signature = 0x90672,
	.last_leaf = 0x1a,
	.hybrid_type = 0x40,
	.features = SKYLAKE_FEATURES | HAS_PTWRITE,
	.outputs = ALL_OUTPUTS,
	.mtc_periods = 0x249,
	.cyc_thresholds = 0x3f,
	.psb_periods = 0x3f,
	.ranges = 2,
	.traces_vmx = true,
	.tsc_ticks = 125,
	.crystal_ticks = 24,
	.non_turbo_ratio = 2,
	.core_bus_ratio = 40,
	.ratio_step = 4,
	.shallow_halt_ticks = PTM_TSC_HZ / 10000,
};

static const struct ptm_core efficient_core = {
	.signature = 0x90672,
	.last_leaf = 0x1a,
	.hybrid_type = 0x20,
	.features = ALL_FEATURES,
	.outputs = ALL_OUTPUTS,
	.mtc_periods = 0x249,
	.cyc_thresholds = 0xffff,
	.psb_periods = 0x0f,
	.ranges = 1,
	.traces_vmx = true,
	.tsc_ticks = 125,
	.crystal_ticks = 24,
	.non_turbo_ratio = 3,
	.core_bus_ratio = 36,
	.ratio_step = 3,
	.time_leads_psb = true,
	.long_tnt = true,
};

static const struct ptm_core no_pt = {
	.signature = 0x506e3,
	.last_leaf = 0x16,
	.tsc_ticks = 25,
	.crystal_ticks = 3,
	.non_turbo_ratio = 2,
};

static const struct ptm_core virtual_cpu = {
	.signature = 0x506e3,
	.last_leaf = 0x16,
	.hypervisor = true,
	.tsc_ticks = 25,
	.crystal_ticks = 3,
	.non_turbo_ratio = 2,
};

static const struct {
	const char *name;
	const struct ptm_core *cores[2];
} profiles[] = {
#define PROFILE(name, bochs_model, even, odd) { name, { &(even), &(odd) } },
#include "profiles.def"
#undef PROFILE
};

struct ptm_machine ptm;

const struct ptm_core *ptm_core(const struct ptm_cpu *cpu)
{
	return profiles[ptm.profile].cores[cpu->id % 2];
}

bool ptm_init(const char *profile, unsigned int cpus)
{
	unsigned int index = 0;

	while (index < ARRAY_SIZE(profiles) && strcmp(profiles[index].name, profile) != 0)
		index++;
	if (index == ARRAY_SIZE(profiles) || cpus > PTM_MAX_CPUS)
		return false;

	memset(&ptm, 0, sizeof(ptm));
	memset(ptm_wants, 0, sizeof(ptm_wants));
	ptm.profile = index;
	ptm.cpus = cpus;
	ptm.hypervisor = profiles[index].cores[0]->hypervisor;
	for (unsigned int id = 0; id < PTM_MAX_CPUS; id++)
		ptm.cpu[id].id = id;
	return true;
}

void *ptm_snapshot(size_t *ret_size)
{
	*ret_size = sizeof(ptm);
	return &ptm;
}

static uint64_t with_bit(uint64_t value, uint64_t bit, bool set)
{
	return set ? value | bit : value & ~bit;
}

uint64_t ptm_vmx_misc(uint64_t value)
{
	return with_bit(value, VMX_MISC_PT, ptm_core(&ptm.cpu[0])->traces_vmx);
}

static struct ptm_regs pt_leaf(const struct ptm_core *core, uint32_t subleaf)
{
	bool has_subleaf = core->features & HAS_PSB_CYC;

	if (subleaf == 0)
		return (struct ptm_regs){ has_subleaf, core->features, core->outputs, 0 };
	if (subleaf == 1)
		return (struct ptm_regs){
			.eax = (uint32_t)core->mtc_periods << 16 | core->ranges,
			.ebx = (uint32_t)core->psb_periods << 16 | core->cyc_thresholds,
		};
	return (struct ptm_regs){ 0 };
}

/* Leaves from 14H on are the model's alone. */
static struct ptm_regs late_leaf(const struct ptm_core *core, uint32_t leaf, uint32_t subleaf)
{
	const uint32_t mhz = PTM_TSC_HZ / 1000000;

	/* Past the last leaf, Intel's CPUs repeat it: a trap for software that does not check. */
	switch (leaf < core->last_leaf ? leaf : core->last_leaf) {
	case 0x14:
		return pt_leaf(core, subleaf);
	case 0x15:
		return (struct ptm_regs){ core->crystal_ticks, core->tsc_ticks,
					  PTM_TSC_HZ / core->tsc_ticks * core->crystal_ticks, 0 };
	case 0x16:
		return (struct ptm_regs){ mhz, mhz, mhz / core->non_turbo_ratio, 0 };
	case 0x1a:
		return (struct ptm_regs){ .eax = (uint32_t)core->hybrid_type << 24 };
	default:
		return (struct ptm_regs){ 0 };
	}
}

void ptm_cpuid(unsigned int id, const struct ptm_regs *in, struct ptm_regs *out)
{
	struct ptm_cpu *cpu = &ptm.cpu[id];
	const struct ptm_core *core = ptm_core(cpu);

	switch (in->eax) {
	case 0:
		out->eax = core->last_leaf;
		break;
	case 1:
		out->eax = core->signature;
		out->ecx = with_bit(out->ecx, LEAF1_ECX_HYPERVISOR, ptm.hypervisor);
		/* Nothing simulates PEBS or BTS. */
		out->ecx &= ~LEAF1_ECX_PDCM;
		out->edx &= ~LEAF1_EDX_DS;
		break;
	case 7:
		if (in->ecx == 0) {
			out->ebx = with_bit(out->ebx, LEAF7_EBX_PT, core->outputs);
			out->edx = with_bit(out->edx, LEAF7_EDX_HYBRID, core->hybrid_type);
		}
		break;
	case 0xa:
		ptm_pmu_cpuid(out);
		break;
	case 0x14 ... 0xff:
		*out = late_leaf(core, in->eax, in->ecx);
		break;
	case PTM_CONTROL_LEAF:
		ptm_control(cpu, in, out);
		break;
	default:
		break;
	}
}
