// SPDX-License-Identifier: MIT
#include "cli/common/provider_options.h"

#include "live/sideband.h"
#include "util/util.h"

static const struct {
	const char *name;
	unsigned int add, remove;
} choices[] = {
	{ "pt" },
	{ "process", SIDEBAND_PROCESSES | SIDEBAND_SWITCHES },
	{ "image", SIDEBAND_IMAGES },
	{ "task", SIDEBAND_TASKS },
	{ "kvm", SIDEBAND_VCPUS | SIDEBAND_EXITS },
	{ "no-image", .remove = SIDEBAND_IMAGES },
	{ "no-exits", .remove = SIDEBAND_EXITS },
	{ "no-kvm", .remove = SIDEBAND_VCPUS | SIDEBAND_EXITS },
};

static bool choose(unsigned int *topics, const char *name, size_t length)
{
	for (size_t i = 0; i < ARRAY_SIZE(choices); i++) {
		if (strlen(choices[i].name) == length && !memcmp(choices[i].name, name, length)) {
			*topics = (*topics | choices[i].add) & ~choices[i].remove;
			return true;
		}
	}
	return false;
}

const char *option_providers(void *field, const char *value)
{
	do {
		size_t length = strcspn(value, ",");

		if (!choose(field, value, length))
			return "a list of pt, process, image, task, kvm, no-image, no-exits and no-kvm";
		value += length;
	} while (*value++);
	return NULL;
}

static const char *set_topic(unsigned int *topics, unsigned int topic, const char *value)
{
	bool on;
	const char *expected = option_flag(&on, value);

	if (!expected)
		*topics = on ? *topics | topic : *topics & ~topic;
	return expected;
}

const char *option_stacks(void *field, const char *value)
{
	return set_topic(field, SIDEBAND_STACKS, value);
}

const char *option_command_lines(void *field, const char *value)
{
	return set_topic(field, SIDEBAND_COMMAND_LINES, value);
}
