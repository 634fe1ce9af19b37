// SPDX-License-Identifier: MIT
// The simulator's end of guest/hypercall.h.
#include <algorithm>

#include "rig.h"

#include "cpu/cpuid.h"
#include "hypercall.h"

static FILE *input, *output, *script_stdout, *script_stderr;

static FILE *open_inherited(const char *setting)
{
	FILE *file = fdopen(atoi(rig_setting(setting)), "w");

	if (!file)
		rig_die("%s: %s", setting, strerror(errno));
	return file;
}

static Bit32u ready()
{
	static Bit32u boots;

	if (rig_request_snapshot())
		return 0;
	if (!boots) {
		input = rig_open("input.cpio", "rb");
		output = rig_open("output.cpio", "wb");
		script_stdout = open_inherited("RIG_STDOUT");
		script_stderr = open_inherited("RIG_STDERR");
	}
	rewind(input);
	return ++boots;
}

// After a kexec the script starts again, and the log simply goes on.
static void start()
{
	static bool started;

	if (!started)
		ptm_truth_start();
	started = true;
}

static Bit32u transfer(BX_CPU_C *cpu, FILE *file)
{
	bx_address address = cpu->get_reg64(BX_64BIT_REG_RDI);
	Bit64u wanted = cpu->get_reg64(BX_64BIT_REG_RSI), moved = 0;
	bx_phy_address physical;

	while (moved < wanted && cpu->dbg_xlate_linear2phy(address + moved, &physical)) {
		Bit8u page[4096];
		Bit64u size = std::min<Bit64u>(wanted - moved, 4096 - PAGE_OFFSET(physical));

		if (file == input) {
			if (fread(page, size, 1, file) != 1)
				rig_die("the input archive is cut short");
			BX_MEM(0)->dmaWritePhysicalPage(physical, size, page);
		} else {
			BX_MEM(0)->dmaReadPhysicalPage(physical, size, page);
			fwrite(page, size, 1, file);
		}
		moved += size;
	}
	if (file != input && (fflush(file) || ferror(file)))
		rig_die("cannot write the script's output: %s", strerror(errno));
	return moved;
}

static Bit32u serve(BX_CPU_C *cpu, Bit32u request)
{
	switch (request) {
	case RIG_LOAD:
		rig_load();
		return 0;
	case RIG_READY:
		return ready();
	case RIG_START:
		start();
		return 0;
	case RIG_EXIT:
		ptm_truth_stop();
		rig_exit(cpu->get_reg32(BX_32BIT_REG_EDI));
	case RIG_READ_INPUT:
		return transfer(cpu, input);
	case RIG_WRITE_OUTPUT:
		return transfer(cpu, output);
	case RIG_WRITE_STDOUT:
		return transfer(cpu, script_stdout);
	case RIG_WRITE_STDERR:
		return transfer(cpu, script_stderr);
	default:
		rig_die("unknown hypercall %u", request);
	}
}

bool rig_hypercall(unsigned number, cpuid_function_t *result)
{
	BX_CPU_C *cpu = BX_CPU(number);

	if (cpu->get_reg32(BX_32BIT_REG_EAX) != RIG_LEAF)
		return false;
	result->eax = serve(cpu, cpu->get_reg32(BX_32BIT_REG_ECX));
	return true;
}
