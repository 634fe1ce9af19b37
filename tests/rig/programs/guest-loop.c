// SPDX-License-Identifier: MIT
/* The loop of loop.h as a guest. It fails if its CPUID shows PTWRITE, which KVM should hide. */
#include "guest.h"
#include "loop.h"

static void leave_and_return(void)
{
	guest_out(GUEST_PORT_IGNORED, 0);
	loop_wake_all();
}

GUEST_ENTRY void guest_main(const struct guest_config *config, unsigned int vcpu)
{
	bool listed = ptwho_marker_init();

	ptwho_markers_on = true;
	loop_run(leave_and_return);
	guest_out(GUEST_PORT_DONE, listed);
}
