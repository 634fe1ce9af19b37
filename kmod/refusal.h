/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PTWHO_REFUSAL_H
#define PTWHO_REFUSAL_H

#include "portable.h"

/* Notes @reason in @refusal and returns the errno that goes with it. */
static inline int refuse(struct ptwho_refusal *refusal, enum ptwho_reason reason)
{
	refusal->reason = reason;

	switch (reason) {
	case PTWHO_REASON_NONE:
		return 0;
	case PTWHO_REASON_NO_PT:
	case PTWHO_REASON_HYPERVISOR:
	case PTWHO_REASON_NO_PMU:
		return -ENODEV;
	case PTWHO_REASON_BUSY_OPENER:
	case PTWHO_REASON_BUSY_PERF:
	case PTWHO_REASON_BUSY_FOREIGN:
	case PTWHO_REASON_PT_MODE:
	case PTWHO_REASON_VMX_ON:
		return -EBUSY;
	case PTWHO_REASON_LOCKDOWN:
		return -EPERM;
	case PTWHO_REASON_SHUTDOWN:
		return -EAGAIN;
	case PTWHO_REASON_NO_MEMORY:
		return -ENOMEM;
	case PTWHO_REASON_CPU_OFFLINE:
		return -ENXIO;
	case PTWHO_REASON_UNSUPPORTED:
		return -EOPNOTSUPP;
	case PTWHO_REASON_BAD_VALUE:
	case PTWHO_REASON_CONFLICT:
		return -EINVAL;
	case PTWHO_REASON_HARDWARE:
		break;
	}
	return -EIO;
}

#endif /* PTWHO_REFUSAL_H */
