/* SPDX-License-Identifier: MIT */
/* CPUID.1:EAX, as struct ptwho_cpu stores it, and the three numbers that other tools take. */
#ifndef RECORD_SIGNATURE_H
#define RECORD_SIGNATURE_H

#include <stdint.h>

struct cpu_model {
	uint32_t family, model, stepping;
};

static inline struct cpu_model model_of(uint32_t signature)
{
	return (struct cpu_model){
		.family = (signature >> 8 & 15) + (signature >> 20 & 255),
		.model = (signature >> 4 & 15) | (signature >> 12 & 0xf0),
		.stepping = signature & 15,
	};
}

static inline uint32_t signature_of(struct cpu_model cpu)
{
	uint32_t family = cpu.family < 15 ? cpu.family << 8 : 15 << 8 | (cpu.family - 15) << 20;

	return family | (cpu.model & 15) << 4 | (cpu.model >> 4) << 16 | (cpu.stepping & 15);
}

#endif /* RECORD_SIGNATURE_H */
