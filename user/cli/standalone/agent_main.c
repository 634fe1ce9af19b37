// SPDX-License-Identifier: MIT
/* ptwho-agent: `ptwho agent` alone, small enough to link statically and copy into any guest. */
#include "cli/common/commands.h"

int main(int argc, char **argv)
{
	return agent_command.run(argc, argv);
}
