// SPDX-License-Identifier: MIT
// Puts the kernel into RAM. Bochs's own `optramimage` fails on files of that size.
#include <algorithm>

#include "rig.h"

// `image` is a series of these, each followed by its bytes.
struct segment {
	Bit64u address;
	Bit64u size;
};

void rig_load()
{
	static bool loaded;

	if (loaded || rig_restored())
		rig_die("the machine was reset");
	loaded = true;

	FILE *image = rig_open("image", "rb");
	for (segment next; fread(&next, sizeof(next), 1, image) == 1;) {
		if (next.address + next.size > BX_MEM(0)->get_memory_len())
			rig_die("the kernel does not fit in RAM; raise --memory");
		while (next.size) {
			Bit8u page[4096];
			Bit64u size = std::min<Bit64u>(next.size, 4096 - PAGE_OFFSET(next.address));

			if (fread(page, size, 1, image) != 1)
				rig_die("the boot image is cut short");
			BX_MEM(0)->dmaWritePhysicalPage(next.address, size, page);
			next.address += size;
			next.size -= size;
		}
	}
	fclose(image);
}
