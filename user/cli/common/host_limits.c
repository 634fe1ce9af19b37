// SPDX-License-Identifier: MIT
#include <stddef.h>

#include "cli/common/host_limits.h"

const char *why_no_cgroups(const struct ptwho_host *host)
{
	if (host->flags & PTWHO_HOST_CGROUPS)
		return NULL;
	if (host->flags & PTWHO_HOST_CGROUP_V1)
		return "the host has only cgroup v1, which ptwho does not follow; boot it with systemd.unified_cgroup_hierarchy=1";
	return "the input has no cgroups; record with ptwho 0.2 or later, on a host with cgroup v2";
}

const char *why_no_quotas(const struct ptwho_host *host)
{
	if (host->flags & PTWHO_HOST_CGROUP_V1)
		return "the host's CPU quotas are in cgroup v1, which ptwho does not follow, so a holder may be blamed for a vCPU's own throttling; check cpu.stat";
	if (host->flags & PTWHO_HOST_CGROUPS && host->flags & PTWHO_HOST_KVM &&
	    !(host->flags & PTWHO_HOST_QUOTAS))
		return "the host's kernel did not let ptwho follow CPU quotas, so a holder may be blamed for a vCPU's own throttling; check cpu.stat";
	return NULL;
}
