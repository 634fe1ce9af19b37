// SPDX-License-Identifier: GPL-2.0
/* From the user's options to register values. Nothing reaches an MSR that has not passed here. */
#include "options.h"

#include "bits.h"
#include "refusal.h"

#define LONGEST_DEFAULT_TICK_NS	 10000000ULL
#define SHORTEST_DEFAULT_TICK_NS 1000000ULL
#define DEFAULT_PSB_PERIOD	 3 /* 16 KiB */
#define CR3_ADDRESS_BITS	 0x000fffffffffffe0ULL

static const struct feature {
	u32 flag;
	enum ptwho_option option;
	u32 capability; /* in CPUID.(14H,0):EBX, or 0 if every CPU has it */
	u64 ctl;
} features[] = {
	{ PTWHO_BRANCHES, PTWHO_OPTION_BRANCHES, 0, CTL_BRANCH_EN },
	{ PTWHO_NO_RET_COMPRESSION, PTWHO_OPTION_NO_RET_COMPRESSION, 0, CTL_DIS_RETC },
	{ PTWHO_CYC_THRESHOLD, PTWHO_OPTION_CYC_THRESHOLD, CAP_PSB_CYC, CTL_CYC_EN },
	{ PTWHO_PSB_PERIOD, PTWHO_OPTION_PSB_PERIOD, CAP_PSB_CYC, 0 },
	{ PTWHO_MTC, PTWHO_OPTION_MTC_PERIOD, CAP_MTC, CTL_MTC_EN },
	{ PTWHO_NO_TNT, PTWHO_OPTION_NO_TNT, CAP_TNT_DISABLE, CTL_DIS_TNT },
	{ PTWHO_PTWRITE, PTWHO_OPTION_PTWRITE, CAP_PTWRITE, CTL_PTW_EN },
	{ PTWHO_FUP_ON_PTWRITE, PTWHO_OPTION_FUP_ON_PTWRITE, CAP_PTWRITE, CTL_FUP_ON_PTW },
	{ PTWHO_POWER_EVENTS, PTWHO_OPTION_POWER_EVENTS, CAP_POWER_EVENTS, CTL_PWR_EVT_EN },
	{ PTWHO_EVENT_TRACE, PTWHO_OPTION_EVENT_TRACE, CAP_EVENT_TRACE, CTL_EVENT_EN },
	{ PTWHO_CR3_FILTER, PTWHO_OPTION_CR3_FILTER, CAP_CR3_FILTER, CTL_CR3_FILTER },
};

static int unsupported(struct ptwho_refusal *refusal, enum ptwho_option option)
{
	refusal->option = option;
	return refuse(refusal, PTWHO_REASON_UNSUPPORTED);
}

static int out_of_range(struct ptwho_refusal *refusal, enum ptwho_option option, u64 least,
			u64 most)
{
	refusal->option = option;
	refusal->min = least;
	refusal->max = most;
	return refuse(refusal, PTWHO_REASON_BAD_VALUE);
}

static int check_encoding(struct ptwho_refusal *refusal, enum ptwho_option option, u32 value,
			  u32 legal)
{
	if (value < 16 && (legal & BIT(value)))
		return 0;
	if (!legal)
		return unsupported(refusal, option);
	refusal->option = option;
	refusal->legal = legal;
	return refuse(refusal, PTWHO_REASON_BAD_VALUE);
}

static int check_conflicts(const struct ptwho_config *config, struct ptwho_refusal *refusal)
{
	const u32 on = config->flags, off = ~config->flags;
	const struct {
		bool broken;
		enum ptwho_option option, other;
	} rules[] = {
		{ (on & PTWHO_USER_ONLY) && (on & PTWHO_KERNEL_ONLY), PTWHO_OPTION_USER_ONLY,
		  PTWHO_OPTION_KERNEL_ONLY },
		{ (on & PTWHO_CYC_THRESHOLD) && (on & PTWHO_NO_CYC), PTWHO_OPTION_CYC_THRESHOLD,
		  PTWHO_OPTION_NO_CYC },
		{ (on & PTWHO_NO_RET_COMPRESSION) && (off & PTWHO_BRANCHES),
		  PTWHO_OPTION_NO_RET_COMPRESSION, PTWHO_OPTION_BRANCHES },
		{ (on & PTWHO_NO_TNT) && (off & PTWHO_BRANCHES), PTWHO_OPTION_NO_TNT,
		  PTWHO_OPTION_BRANCHES },
		{ (on & PTWHO_FUP_ON_PTWRITE) && (off & PTWHO_PTWRITE), PTWHO_OPTION_FUP_ON_PTWRITE,
		  PTWHO_OPTION_PTWRITE },
		{ config->range_count && (off & PTWHO_BRANCHES) && (off & PTWHO_PTWRITE),
		  PTWHO_OPTION_RANGE_COUNT, PTWHO_OPTION_BRANCHES },
		/* A value without its flag would be ignored in silence. */
		{ config->cyc_threshold && (off & PTWHO_CYC_THRESHOLD), PTWHO_OPTION_CYC_THRESHOLD,
		  PTWHO_OPTION_FLAGS },
		{ config->mtc_period && (off & PTWHO_MTC), PTWHO_OPTION_MTC_PERIOD,
		  PTWHO_OPTION_FLAGS },
		{ config->psb_period && (off & PTWHO_PSB_PERIOD), PTWHO_OPTION_PSB_PERIOD,
		  PTWHO_OPTION_FLAGS },
		{ config->cr3 && (off & PTWHO_CR3_FILTER), PTWHO_OPTION_CR3_FILTER,
		  PTWHO_OPTION_FLAGS },
	};

	for (u32 i = 0; i < ARRAY_SIZE(rules); i++) {
		if (rules[i].broken) {
			refusal->option = rules[i].option;
			refusal->other = rules[i].other;
			return refuse(refusal, PTWHO_REASON_CONFLICT);
		}
	}
	return 0;
}

static u64 default_tick(u64 ring_bytes)
{
	if (ring_bytes >= PTWHO_DEFAULT_RING_BYTES)
		return LONGEST_DEFAULT_TICK_NS;
	return max(LONGEST_DEFAULT_TICK_NS * ring_bytes / PTWHO_DEFAULT_RING_BYTES,
		   SHORTEST_DEFAULT_TICK_NS);
}

int options_complete(struct ptwho_config *config, struct ptwho_refusal *refusal)
{
	if (!config->ring_bytes)
		config->ring_bytes = PTWHO_DEFAULT_RING_BYTES;
	if (!config->tick_ns)
		config->tick_ns = default_tick(config->ring_bytes);
	if (!config->latency_ns)
		config->latency_ns = PTWHO_DEFAULT_LATENCY_NS;

	if (config->flags & ~PTWHO_CONFIG_FLAGS)
		return out_of_range(refusal, PTWHO_OPTION_FLAGS, 0, PTWHO_CONFIG_FLAGS);
	if (config->ring_bytes < PTWHO_MIN_RING_BYTES ||
	    config->ring_bytes > PTWHO_MAX_RING_BYTES ||
	    (config->ring_bytes & (config->ring_bytes - 1)))
		return out_of_range(refusal, PTWHO_OPTION_RING_BYTES, PTWHO_MIN_RING_BYTES,
				    PTWHO_MAX_RING_BYTES);
	if (config->tick_ns < PTWHO_MIN_TICK_NS || config->tick_ns > PTWHO_MAX_TICK_NS)
		return out_of_range(refusal, PTWHO_OPTION_TICK, PTWHO_MIN_TICK_NS,
				    PTWHO_MAX_TICK_NS);
	if (config->latency_ns > PTWHO_MAX_LATENCY_NS)
		return out_of_range(refusal, PTWHO_OPTION_LATENCY, 1, PTWHO_MAX_LATENCY_NS);
	if (config->cr3 & ~CR3_ADDRESS_BITS)
		return out_of_range(refusal, PTWHO_OPTION_CR3_FILTER, 0, CR3_ADDRESS_BITS);
	return check_conflicts(config, refusal);
}

static u32 default_psb_period(u32 legal)
{
	u32 period = DEFAULT_PSB_PERIOD;

	while (period && !(legal & BIT(period)))
		period--;
	return period;
}

static int add_timing(const struct ptwho_config *config, const struct ptwho_cpu_info *cpu, u64 *ctl,
		      struct ptwho_refusal *refusal)
{
	/* Zero is what these two fields hold after reset, so it is legal whatever CPUID lists. */
	u32 thresholds = (cpu->leaf_14_1[EBX] & 0xffff) | 1;
	u32 psb_periods = (cpu->leaf_14_1[EBX] >> 16) | 1;
	u32 psb_period = config->psb_period;
	int err;

	if (config->flags & PTWHO_MTC) {
		err = check_encoding(refusal, PTWHO_OPTION_MTC_PERIOD, config->mtc_period,
				     cpu->leaf_14_1[EAX] >> 16);
		if (err)
			return err;
		*ctl |= CTL_MTC_FREQ(config->mtc_period);
	}
	if (!(cpu->leaf_14_0[EBX] & CAP_PSB_CYC))
		return 0;

	if (!(config->flags & PTWHO_PSB_PERIOD))
		psb_period = default_psb_period(psb_periods);
	err = check_encoding(refusal, PTWHO_OPTION_PSB_PERIOD, psb_period, psb_periods);
	if (err)
		return err;
	*ctl |= CTL_PSB_FREQ(psb_period);

	if (!(config->flags & PTWHO_NO_CYC))
		*ctl |= CTL_CYC_EN | CTL_CYC_THRESH(config->cyc_threshold);
	return check_encoding(refusal, PTWHO_OPTION_CYC_THRESHOLD, config->cyc_threshold,
			      thresholds);
}

static bool is_canonical(u64 address, u32 bits)
{
	s64 top = (s64)address >> (bits - 1);

	return top == 0 || top == -1;
}

static int add_ranges(const struct ptwho_config *config, const struct ptwho_cpu_info *cpu, u64 *ctl,
		      struct ptwho_refusal *refusal)
{
	u32 offered = min(cpu->leaf_14_1[EAX] & 7, (u32)PTWHO_MAX_RANGES);

	if (!config->range_count)
		return 0;
	if (!(cpu->leaf_14_0[EBX] & CAP_IP_FILTER) || !offered)
		return unsupported(refusal, PTWHO_OPTION_RANGE_COUNT);
	if (config->range_count > offered)
		return out_of_range(refusal, PTWHO_OPTION_RANGE_COUNT, 0, offered);

	for (u32 i = 0; i < config->range_count; i++) {
		const struct ptwho_range *range = &config->ranges[i];

		if (range->first > range->last || !is_canonical(range->first, cpu->address_bits) ||
		    !is_canonical(range->last, cpu->address_bits))
			return out_of_range(refusal, PTWHO_OPTION_RANGE, 0, ~0ULL);
		*ctl |= CTL_ADDR_FILTER(i);
	}
	return 0;
}

int options_to_ctl(const struct ptwho_config *config, const struct ptwho_cpu_info *cpu, u64 *ctl,
		   struct ptwho_refusal *refusal)
{
	int err;

	*ctl = CTL_TOPA | CTL_TSC_EN;
	if (!(config->flags & PTWHO_USER_ONLY))
		*ctl |= CTL_OS;
	if (!(config->flags & PTWHO_KERNEL_ONLY))
		*ctl |= CTL_USER;
	if (cpu->flags & PTWHO_CPU_BRANCHES_ON)
		*ctl |= CTL_BRANCH_EN;

	for (u32 i = 0; i < ARRAY_SIZE(features); i++) {
		const struct feature *feature = &features[i];

		if (!(config->flags & feature->flag))
			continue;
		if (feature->capability & ~cpu->leaf_14_0[EBX])
			return unsupported(refusal, feature->option);
		*ctl |= feature->ctl;
	}

	err = add_timing(config, cpu, ctl, refusal);
	return err ? err : add_ranges(config, cpu, ctl, refusal);
}
