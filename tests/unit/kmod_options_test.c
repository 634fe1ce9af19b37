// SPDX-License-Identifier: MIT
/* The module's option checks, against the SDM's causes of #GP written out anew as plain numbers. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "../../kmod/options.c" /* NOLINT(bugprone-suspicious-include) */

static const struct ptwho_cpu_info skylake = {
	.flags = PTWHO_CPU_PT,
	.address_bits = 48,
	.leaf_14_0 = { 1, 0xf, 0x7 },
	.leaf_14_1 = { 0x02490002, 0x003f3fff },
};

static const struct ptwho_cpu_info broadwell = {
	.flags = PTWHO_CPU_PT | PTWHO_CPU_BRANCHES_ON,
	.address_bits = 48,
	.leaf_14_0 = { 0, 0x1, 0x1 },
};

static int check(struct ptwho_config *config, const struct ptwho_cpu_info *cpu, u64 *ctl)
{
	int err = options_complete(config, &config->refusal);

	return err ? err : options_to_ctl(config, cpu, ctl, &config->refusal);
}

static bool listed(u64 ctl, int shift, u32 bitmap)
{
	u32 value = ctl >> shift & 15;

	return !value || (bitmap >> value & 1);
}

static bool would_fault(u64 ctl, const struct ptwho_cpu_info *cpu)
{
	static const u64 unlocked_by[] = {
		[0] = 0x80, [1] = 0x0f780002, [3] = 0x3c200,	[4] = 0x1020,
		[5] = 0x10, [7] = 1ULL << 31, [8] = 1ULL << 55,
	};
	u64 legal = 0x2d0d;

	for (size_t bit = 0; bit < ARRAY_SIZE(unlocked_by); bit++)
		if (cpu->leaf_14_0[1] >> bit & 1)
			legal |= unlocked_by[bit];
	for (u32 n = 0; (cpu->leaf_14_0[1] & 4) && n < (cpu->leaf_14_1[0] & 7) && n < 4; n++)
		legal |= 1ULL << (32 + 4 * n);

	return (ctl & ~legal) || ((cpu->flags & PTWHO_CPU_BRANCHES_ON) && !(ctl & 0x2000)) ||
	       ((ctl & 0x200) && !(cpu->leaf_14_1[0] >> 16 >> (ctl >> 14 & 15) & 1)) ||
	       !listed(ctl, 19, cpu->leaf_14_1[1]) || !listed(ctl, 24, cpu->leaf_14_1[1] >> 16);
}

static u32 often_ones(unsigned short seed[3])
{
	u32 bits = jrand48(seed);

	return bits | jrand48(seed);
}

static struct ptwho_config random_config(unsigned short seed[3])
{
	struct ptwho_config config = { .flags = ~often_ones(seed) & PTWHO_CONFIG_FLAGS };

	if (config.flags & PTWHO_MTC)
		config.mtc_period = nrand48(seed) % 18;
	if (config.flags & PTWHO_CYC_THRESHOLD)
		config.cyc_threshold = nrand48(seed) % 18;
	if (config.flags & PTWHO_PSB_PERIOD)
		config.psb_period = nrand48(seed) % 18;
	if (nrand48(seed) % 4 == 0)
		config.range_count = nrand48(seed) % 9;
	return config;
}

static void what_is_accepted_is_legal_and_is_what_was_asked(void **state)
{
	static const struct {
		u32 flag;
		int bit;
	} bits[] = {
		{ PTWHO_CR3_FILTER, 7 },     { PTWHO_POWER_EVENTS, 4 },
		{ PTWHO_FUP_ON_PTWRITE, 5 }, { PTWHO_MTC, 9 },
		{ PTWHO_PTWRITE, 12 },	     { PTWHO_NO_RET_COMPRESSION, 11 },
		{ PTWHO_EVENT_TRACE, 31 },   { PTWHO_NO_TNT, 55 },
	};
	unsigned short seed[3] = { 3, 2, 1 };
	unsigned int accepted = 0, refused = 0;

	for (int i = 0; i < 100000; i++) {
		struct ptwho_cpu_info cpu = { .address_bits = 48 };
		struct ptwho_config config = random_config(seed);
		u64 ctl = 0;

		cpu.flags = i % 8 ? 0 : PTWHO_CPU_BRANCHES_ON;
		cpu.leaf_14_0[1] = often_ones(seed);
		cpu.leaf_14_1[0] = often_ones(seed);
		cpu.leaf_14_1[1] = often_ones(seed);
		if (check(&config, &cpu, &ctl)) {
			assert_true(config.refusal.reason && config.refusal.option);
			refused++;
			continue;
		}
		accepted++;
		assert_false(would_fault(ctl, &cpu));
		for (size_t n = 0; n < ARRAY_SIZE(bits); n++)
			assert_int_equal(ctl >> bits[n].bit & 1, !!(config.flags & bits[n].flag));
		assert_int_equal(ctl >> 2 & 1, !(config.flags & PTWHO_USER_ONLY));
		assert_int_equal(ctl >> 3 & 1, !(config.flags & PTWHO_KERNEL_ONLY));
		assert_int_equal(ctl >> 13 & 1, cpu.flags || (config.flags & PTWHO_BRANCHES));
		assert_int_equal(ctl >> 14 & 15, config.mtc_period);
		assert_int_equal(ctl >> 19 & 15, config.cyc_threshold);
		assert_true(!(config.flags & PTWHO_PSB_PERIOD) ||
			    (ctl >> 24 & 15) == config.psb_period);
		assert_int_equal(__builtin_popcount(ctl >> 32 & 0xffff), config.range_count);
	}
	assert_true(accepted > 10000 && refused > 10000);
}

static void the_defaults_follow_the_cpu_and_the_ring(void **state)
{
	struct ptwho_config config = { 0 }, small = { .ring_bytes = 4 << 20 };
	struct ptwho_config tiny = { .ring_bytes = PTWHO_MIN_RING_BYTES };
	u64 ctl = 0;

	assert_int_equal(check(&config, &skylake, &ctl), 0);
	assert_int_equal(ctl, 0x300050e);
	assert_int_equal(config.ring_bytes, 16 << 20);
	assert_int_equal(config.tick_ns, 10000000);
	assert_int_equal(check(&small, &broadwell, &ctl), 0);
	assert_int_equal(ctl, 0x250c);
	assert_int_equal(small.tick_ns, 2500000);
	assert_int_equal(check(&tiny, &skylake, &ctl), 0);
	assert_int_equal(tiny.tick_ns, 1000000);
}

static void a_refusal_names_the_option_and_its_legal_values(void **state)
{
#define BAD(name, ...)                                                                       \
	{                                                                                    \
		.reason = PTWHO_REASON_BAD_VALUE, .option = PTWHO_OPTION_##name, __VA_ARGS__ \
	}
#define LACKS(name)                                                               \
	{                                                                         \
		.reason = PTWHO_REASON_UNSUPPORTED, .option = PTWHO_OPTION_##name \
	}
#define CLASH(name, with)                                                       \
	{                                                                       \
		.reason = PTWHO_REASON_CONFLICT, .option = PTWHO_OPTION_##name, \
		.other = PTWHO_OPTION_##with                                    \
	}
	static const struct {
		const struct ptwho_cpu_info *cpu;
		struct ptwho_config config;
		struct ptwho_refusal refusal;
	} cases[] = {
		{ &skylake, { .flags = 1u << 31 }, BAD(FLAGS, .max = PTWHO_CONFIG_FLAGS) },
		{ &skylake,
		  { .ring_bytes = 3 << 20 },
		  BAD(RING_BYTES, .min = 1 << 16, .max = 1 << 30) },
		{ &skylake,
		  { .ring_bytes = 1ULL << 31 },
		  BAD(RING_BYTES, .min = 1 << 16, .max = 1 << 30) },
		{ &skylake, { .tick_ns = 99999 }, BAD(TICK, .min = 100000, .max = 1000000000) },
		{ &skylake, { .latency_ns = ~0ULL }, BAD(LATENCY, .min = 1, .max = 60000000000) },
		{ &skylake,
		  { .flags = PTWHO_MTC, .mtc_period = 4 },
		  BAD(MTC_PERIOD, .legal = 0x249) },
		{ &skylake,
		  { .flags = PTWHO_MTC, .mtc_period = 67 },
		  BAD(MTC_PERIOD, .legal = 0x249) },
		{ &skylake,
		  { .flags = PTWHO_PSB_PERIOD, .psb_period = 6 },
		  BAD(PSB_PERIOD, .legal = 0x3f) },
		{ &skylake,
		  { .flags = PTWHO_CYC_THRESHOLD, .cyc_threshold = 14 },
		  BAD(CYC_THRESHOLD, .legal = 0x3fff) },
		{ &skylake,
		  { .flags = PTWHO_CR3_FILTER, .cr3 = 0x1001 },
		  BAD(CR3_FILTER, .max = 0xfffffffffffe0) },
		{ &skylake,
		  { .flags = PTWHO_BRANCHES, .range_count = 3 },
		  BAD(RANGE_COUNT, .max = 2) },
		{ &skylake,
		  { .flags = PTWHO_BRANCHES, .range_count = 1, .ranges = { { 2, 1 } } },
		  BAD(RANGE, .max = ~0ULL) },
		{ &skylake,
		  { .flags = PTWHO_BRANCHES, .range_count = 1, .ranges = { { 0, 1ULL << 47 } } },
		  BAD(RANGE, .max = ~0ULL) },
		{ &skylake, { .flags = PTWHO_PTWRITE }, LACKS(PTWRITE) },
		{ &skylake, { .flags = PTWHO_POWER_EVENTS }, LACKS(POWER_EVENTS) },
		{ &skylake, { .flags = PTWHO_EVENT_TRACE }, LACKS(EVENT_TRACE) },
		{ &skylake, { .flags = PTWHO_BRANCHES | PTWHO_NO_TNT }, LACKS(NO_TNT) },
		{ &broadwell, { .flags = PTWHO_MTC }, LACKS(MTC_PERIOD) },
		{ &broadwell, { .flags = PTWHO_CYC_THRESHOLD }, LACKS(CYC_THRESHOLD) },
		{ &broadwell, { .flags = PTWHO_PSB_PERIOD }, LACKS(PSB_PERIOD) },
		{ &broadwell, { .flags = PTWHO_BRANCHES, .range_count = 1 }, LACKS(RANGE_COUNT) },
		{ &skylake,
		  { .flags = PTWHO_USER_ONLY | PTWHO_KERNEL_ONLY },
		  CLASH(USER_ONLY, KERNEL_ONLY) },
		{ &skylake,
		  { .flags = PTWHO_NO_RET_COMPRESSION },
		  CLASH(NO_RET_COMPRESSION, BRANCHES) },
		{ &skylake, { .mtc_period = 3 }, CLASH(MTC_PERIOD, FLAGS) },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct ptwho_config config = cases[i].config;
		bool lacks = cases[i].refusal.reason == PTWHO_REASON_UNSUPPORTED;
		u64 ctl;

		assert_int_equal(check(&config, cases[i].cpu, &ctl), lacks ? -EOPNOTSUPP : -EINVAL);
		assert_memory_equal(&config.refusal, &cases[i].refusal, sizeof(config.refusal));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(what_is_accepted_is_legal_and_is_what_was_asked),
		cmocka_unit_test(the_defaults_follow_the_cpu_and_the_ring),
		cmocka_unit_test(a_refusal_names_the_option_and_its_legal_values),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
