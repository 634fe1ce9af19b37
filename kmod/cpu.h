/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PTWHO_CPU_H
#define PTWHO_CPU_H

#include "portable.h"

/* Asks @cpu itself, since the cores of a hybrid part differ. -ENXIO if it is offline. */
int cpu_probe(unsigned int cpu, struct ptwho_cpu_info *info);
/* What keeps that CPU from tracing at all, if anything. */
enum ptwho_reason cpu_obstacle(const struct ptwho_cpu_info *info);
/* Whether VMX operation locks the calling CPU's IA32_RTIT_CTL at this moment. */
bool cpu_locked_by_vmx(const struct ptwho_cpu_info *info);

#endif /* PTWHO_CPU_H */
