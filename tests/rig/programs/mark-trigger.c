// SPDX-License-Identifier: MIT
/* Writes a trigger's marker with its own pid as the code, and prints that. */
#include <stdio.h>
#include <unistd.h>

#include <ptwho/marker.h>

int main(void)
{
	if (!ptwho_marker_init())
		return 1;
	ptwho_mark_trigger(getpid());
	printf("%d\n", getpid());
	return 0;
}
