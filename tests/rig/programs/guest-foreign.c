// SPDX-License-Identifier: MIT
/* A guest that is not Linux, but with a higher --argument shows more of Linux's signs to KVM. */
#include "burn.h"
#include "guest.h"

#define MSR_LSTAR      0xc0000082
#define MSR_STEAL_TIME 0x4b564d03

#define OTHER_ENTRY	0xfffff80012345000ull
#define LINUX_ENTRY	0xffffffff81000080ull
#define STEAL_TIME_AREA 0x300000
#define ENABLED		1

static void write_msr(uint32_t msr, uint64_t value)
{
	__asm__ volatile("wrmsr" : : "c"(msr), "a"((uint32_t)value), "d"(value >> 32));
}

GUEST_ENTRY void guest_main(const struct guest_config *config, unsigned int vcpu)
{
	if (config->argument >= 2)
		write_msr(MSR_STEAL_TIME, STEAL_TIME_AREA | ENABLED);
	write_msr(MSR_LSTAR, config->argument >= 1 ? LINUX_ENTRY : OTHER_ENTRY);
	for (;;)
		burn(config->slice_us);
}
