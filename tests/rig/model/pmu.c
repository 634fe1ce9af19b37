// SPDX-License-Identifier: MIT
/*
 * As much of the PMU as Linux needs to take the ToPA interrupt: registers that keep what is
 * written, and the global status. The counters never count.
 */
#include "state.h"

#define MSR_GLOBAL_STATUS	0x38e
#define MSR_GLOBAL_STATUS_RESET 0x390
#define GLOBAL_STATUS_TOPA	BIT(55)

#define VERSION		 2
#define GENERAL_COUNTERS 4
#define FIXED_COUNTERS	 3
#define COUNTER_BITS	 48
#define KNOWN_EVENTS	 7

static const struct {
	uint32_t first, count;
} banks[] = {
	{ 0xc1, GENERAL_COUNTERS },  /* IA32_PMCx */
	{ 0x186, GENERAL_COUNTERS }, /* IA32_PERFEVTSELx */
	{ 0x309, FIXED_COUNTERS },   /* IA32_FIXED_CTRx */
	{ 0x38d, 4 },		     /* fixed control; global status, control and reset */
};

static uint64_t *find_register(struct ptm_cpu *cpu, uint32_t msr)
{
	uint64_t *bank = cpu->pmu;

	for (size_t i = 0; i < ARRAY_SIZE(banks); bank += banks[i++].count)
		if (msr - banks[i].first < banks[i].count)
			return &bank[msr - banks[i].first];
	return NULL;
}

void ptm_pmu_cpuid(struct ptm_regs *out)
{
	*out = (struct ptm_regs){
		.eax = KNOWN_EVENTS << 24 | COUNTER_BITS << 16 | GENERAL_COUNTERS << 8 | VERSION,
		.edx = COUNTER_BITS << 5 | FIXED_COUNTERS,
	};
}

bool ptm_pmu_read(struct ptm_cpu *cpu, uint32_t msr, uint64_t *value)
{
	const uint64_t *found = find_register(cpu, msr);

	if (found)
		*value = *found;
	return found;
}

bool ptm_pmu_write(struct ptm_cpu *cpu, uint32_t msr, uint64_t value)
{
	uint64_t *found = find_register(cpu, msr);

	if (msr == MSR_GLOBAL_STATUS_RESET)
		*find_register(cpu, MSR_GLOBAL_STATUS) &= ~value;
	else if (found && msr != MSR_GLOBAL_STATUS)
		*found = value;
	return found;
}

void ptm_pmu_interrupt(struct ptm_cpu *cpu)
{
	*find_register(cpu, MSR_GLOBAL_STATUS) |= GLOBAL_STATUS_TOPA;
	ptm_log_event(cpu, "pmi");
	ptm_host_pmi(cpu->id);
}
