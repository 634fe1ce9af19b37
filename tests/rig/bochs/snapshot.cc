// SPDX-License-Identifier: MIT
// Snapshots. Bochs saves its CPUs and devices. RAM and the PT model are saved here: RAM as a sparse
// file that a restore maps, so that a run pays only for the pages that it touches.
#include <sys/mman.h>
#include <unistd.h>

#include "rig.h"

#include "param_names.h"

static Bit8u *ram;
static Bit64u ram_size;
static bool due;

bool rig_restored()
{
	return SIM->get_param_bool(BXPN_RESTORE_FLAG)->get();
}

void rig_register_ram(Bit8u *start, Bit64u size)
{
	ram = start;
	ram_size = size;
	if (!rig_restored())
		return;

	FILE *file = rig_open("snapshot/ram", "rb");
	if (mmap(ram, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, fileno(file), 0) !=
	    ram)
		rig_die("cannot map the snapshot: %s", strerror(errno));
	fclose(file);
}

static void save_ram()
{
	static const Bit8u zeros[4096] = {};
	FILE *file = rig_open("snapshot/ram", "wb");
	bool ok = !ftruncate(fileno(file), ram_size);

	for (Bit64u at = 0; ok && at < ram_size; at += sizeof(zeros))
		if (memcmp(ram + at, zeros, sizeof(zeros)))
			ok = pwrite(fileno(file), ram + at, sizeof(zeros), at) == sizeof(zeros);
	if (!ok || fclose(file))
		rig_die("cannot save the snapshot: %s", strerror(errno));
}

static void save_model()
{
	size_t size;
	const void *state = ptm_snapshot(&size);
	FILE *file = rig_open("snapshot/model", "wb");

	if (fwrite(state, size, 1, file) != 1 || fclose(file))
		rig_die("cannot save the snapshot: %s", strerror(errno));
}

void rig_restore_model()
{
	size_t size;
	void *state = ptm_snapshot(&size);
	FILE *file = rig_open("snapshot/model", "rb");

	if (fread(state, size, 1, file) != 1 || fgetc(file) != EOF)
		rig_die("the snapshot is of another version of the model; use --cold");
	fclose(file);
}

bool rig_request_snapshot()
{
	due = getenv("RIG_SAVE");
	return due;
}

void rig_snapshot_if_due()
{
	if (!due)
		return;
	if (!SIM->save_state("snapshot"))
		rig_die("cannot save the snapshot");
	save_ram();
	save_model();
	rig_exit(0);
}
