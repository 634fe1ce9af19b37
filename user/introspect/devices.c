// SPDX-License-Identifier: MIT
#include "introspect/devices.h"

#include <stdlib.h>
#include <string.h>

/* A jailed VMM's paths may begin with its jail's, so these are looked for anywhere in the line. */
static bool maps_device(const char *line)
{
	if (strstr(line, "/dev/"))
		return !strstr(line, "/dev/zero") && !strstr(line, "/dev/shm/") &&
		       !strstr(line, "/dev/hugepages") && !strstr(line, "/dev/dax");
	return strstr(line, "/sys/") || strstr(line, "/proc/") || strstr(line, " /dmabuf") ||
	       strstr(line, " anon_inode:");
}

bool drop_device_slots(FILE *maps, struct guest_slot *slots, size_t count)
{
	size_t capacity = 0;
	char *line = NULL;

	while (getline(&line, &capacity, maps) > 0) {
		char *dash;
		uint64_t start = strtoull(line, &dash, 16), end;

		if (*dash != '-' || !maps_device(line))
			continue;
		end = strtoull(dash + 1, NULL, 16);
		for (size_t i = 0; i < count; i++) {
			if (slots[i].host_address < end &&
			    start < slots[i].host_address + slots[i].bytes)
				slots[i].bytes = 0;
		}
	}
	free(line);
	return feof(maps) && !ferror(maps);
}
