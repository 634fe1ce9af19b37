# SPDX-License-Identifier: GPL-2.0

obj-m := ptwho.o
ptwho-y := $(addprefix kmod/,area.o claim.o cpu.o device.o main.o mmap.o options.o read.o ring.o \
	rtit.o session.o stream.o topa.o)

# Distributions backport freely, so kmod/compat.h asks the headers and never the version.
ptwho-probe = $(shell grep -qsw $(2) $(srctree)/$(3) && echo -DHAVE_$(1))

ptwho-features := $(call ptwho-probe,HRTIMER_SETUP,hrtimer_setup,include/linux/hrtimer.h) \
	$(call ptwho-probe,CPUID_API,cpuid_count,arch/x86/include/asm/cpuid/api.h) \
	$(call ptwho-probe,RDMSRQ,rdmsrq_safe,arch/x86/include/asm/msr.h) \
	$(call ptwho-probe,VM_FLAGS_MOD,vm_flags_mod,include/linux/mm.h)

ccflags-y := -I$(src)/include $(ptwho-features)
