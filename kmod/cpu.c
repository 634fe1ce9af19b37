// SPDX-License-Identifier: GPL-2.0
/* What each CPU offers. */
#include "cpu.h"

#include <linux/smp.h>

#include <asm/cpu.h>
#include <asm/special_insns.h>

#include "bits.h"
#include "compat.h"

#define LEAF_PT		0x14
#define LEAF_CRYSTAL	0x15
#define LEAF_1_ECX_VMX	BIT(5)
#define VMX_MISC_PT	BIT_ULL(14)
#define ADDRESS_BITS_4L 48
#define ADDRESS_BITS_5L 57

static void read_leaf(u32 leaf, u32 subleaf, u32 *to)
{
	cpuid_count(leaf, subleaf, &to[EAX], &to[EBX], &to[ECX], &to[EDX]);
}

/* Erratum BDM106 */
static bool is_broadwell(u32 signature)
{
	unsigned int model = x86_model(signature);

	return x86_family(signature) == 6 &&
	       (model == 0x3d || model == 0x47 || model == 0x4f || model == 0x56);
}

/* KVM sets CR4.VMXE before VMXON and clears it after VMXOFF. */
static bool vmx_is_on(void)
{
	return __read_cr4() & X86_CR4_VMXE;
}

static void probe_pt(struct ptwho_cpu_info *info)
{
	u64 value;

	read_leaf(LEAF_PT, 0, info->leaf_14_0);
	if (info->leaf_14_0[EAX] >= 1)
		read_leaf(LEAF_PT, 1, info->leaf_14_1);
	if (!(info->leaf_14_0[ECX] & CAP_TOPA) || rdmsrq_safe(MSR_IA32_RTIT_CTL, &value))
		return;

	info->flags |= PTWHO_CPU_PT;
	if (value & CTL_TRACE_EN)
		info->flags |= PTWHO_CPU_TRACING;
	if (is_broadwell(info->signature))
		info->flags |= PTWHO_CPU_BRANCHES_ON;
	if ((cpuid_ecx(1) & LEAF_1_ECX_VMX) && !rdmsrq_safe(MSR_IA32_VMX_MISC, &value) &&
	    (value & VMX_MISC_PT))
		info->flags |= PTWHO_CPU_PT_IN_VMX;
	if (!rdmsrq_safe(MSR_PLATFORM_INFO, &value))
		info->nonturbo_ratio = (value >> 8) & 0xff;
}

static void probe_this_cpu(void *argument)
{
	struct cpuinfo_x86 *cpu = &cpu_data(smp_processor_id());
	struct ptwho_cpu_info *info = argument;

	info->signature = cpuid_eax(1);
	info->address_bits =
		cpu->x86_virt_bits >= ADDRESS_BITS_5L ? ADDRESS_BITS_5L : ADDRESS_BITS_4L;
	if (vmx_is_on())
		info->flags |= PTWHO_CPU_VMX_ON;
	if (cpu->cpuid_level >= LEAF_CRYSTAL)
		read_leaf(LEAF_CRYSTAL, 0, info->leaf_15);
	if (cpu->cpuid_level >= LEAF_PT && cpu_has(cpu, X86_FEATURE_INTEL_PT))
		probe_pt(info);
}

int cpu_probe(unsigned int cpu, struct ptwho_cpu_info *info)
{
	*info = (struct ptwho_cpu_info){ .size = sizeof(*info), .cpu = cpu };
	if (cpu >= nr_cpu_ids)
		return -ENXIO;
	return smp_call_function_single(cpu, probe_this_cpu, info, true);
}

enum ptwho_reason cpu_obstacle(const struct ptwho_cpu_info *info)
{
	if (!(info->flags & PTWHO_CPU_PT))
		return boot_cpu_has(X86_FEATURE_HYPERVISOR) ? PTWHO_REASON_HYPERVISOR :
							      PTWHO_REASON_NO_PT;
	if ((info->flags & PTWHO_CPU_VMX_ON) && !(info->flags & PTWHO_CPU_PT_IN_VMX))
		return PTWHO_REASON_VMX_ON;
	return PTWHO_REASON_NONE;
}

bool cpu_locked_by_vmx(const struct ptwho_cpu_info *info)
{
	return !(info->flags & PTWHO_CPU_PT_IN_VMX) && vmx_is_on();
}
