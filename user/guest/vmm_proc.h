/* SPDX-License-Identifier: MIT */
/* What /proc and /sys say of a VMM that is still running. */
#ifndef GUEST_VMM_PROC_H
#define GUEST_VMM_PROC_H

#include <ptwho/record.h>

#include "util/io.h"

/* The window is empty if the file cannot be read. */
void vmm_read_file(struct window *file, const char *path);
/* Likewise for /proc/PID/@name, and also if the pid is no longer that of @vcpu's VMM. */
void vmm_read_own_file(struct window *file, const struct ptwho_vcpu *vcpu, const char *name);

/* The name of the service, container or pod that exists to run this VMM; or else "". */
void vmm_find_unit(const struct ptwho_vcpu *vcpu, char ret[PTWHO_VM_NAME_BYTES]);

#endif /* GUEST_VMM_PROC_H */
