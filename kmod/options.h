/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PTWHO_OPTIONS_H
#define PTWHO_OPTIONS_H

#include "portable.h"

/* Both return 0, or a negative errno with the cause in @refusal. */

/* Fills in the defaults and checks all that does not depend on a CPU. */
int options_complete(struct ptwho_config *config, struct ptwho_refusal *refusal);
/* Gives the IA32_RTIT_CTL, without TraceEn, for a completed @config on @cpu. */
int options_to_ctl(const struct ptwho_config *config, const struct ptwho_cpu_info *cpu, u64 *ctl,
		   struct ptwho_refusal *refusal);

#endif /* PTWHO_OPTIONS_H */
