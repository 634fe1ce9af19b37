// SPDX-License-Identifier: MIT
// How a run ends. The runner reads the files `status` and `complaints`.
#include <cstdarg>
#include <unistd.h>

#include "rig.h"

// The first few say what went wrong, and a faulty loop could fill the disk with the rest.
static const unsigned MAX_COMPLAINTS = 10;

// Bochs's own shutdown would only free memory.
[[noreturn]] static void leave(int status)
{
	_exit(fflush(nullptr) ? EXIT_FAILURE : status);
}

void rig_complain(const char *message)
{
	static unsigned count;

	if (count++ >= MAX_COMPLAINTS)
		return;
	FILE *file = fopen("complaints", "a");
	if (!file || fprintf(file, "%s\n", message) < 0 || fclose(file))
		leave(EXIT_FAILURE);
}

void rig_die(const char *format, ...)
{
	char message[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	rig_complain(message);
	leave(EXIT_FAILURE);
}

void rig_exit(unsigned status)
{
	fprintf(rig_open("status", "w"), "%u\n", status);
	leave(EXIT_SUCCESS);
}

FILE *rig_open(const char *path, const char *mode)
{
	FILE *file = fopen(path, mode);

	if (!file)
		rig_die("cannot open %s: %s", path, strerror(errno));
	return file;
}

const char *rig_setting(const char *name)
{
	const char *value = getenv(name);

	if (!value)
		rig_die("%s is not set", name);
	return value;
}
