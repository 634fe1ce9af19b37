// SPDX-License-Identifier: MIT
/*
 * Only libvirt writes these files, and always in one form: single quotes, and five characters
 * escaped wherever they stand in a value. So the three values that we need can be found as text.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "guest/libvirt.h"
#include "guest/wire.h"
#include "util/io.h"
#include "util/parse.h"
#include "util/util.h"

#define MAX_STATUS_BYTES (4u << 20)

static char unescape(const char **at)
{
	static const char *const entities[] = { "&amp;", "&lt;", "&gt;", "&quot;", "&apos;" };
	static const char characters[] = "&<>\"'";

	for (size_t i = 0; i < ARRAY_SIZE(entities); i++) {
		if (!strncmp(*at, entities[i], strlen(entities[i]))) {
			*at += strlen(entities[i]);
			return characters[i];
		}
	}
	return *(*at)++;
}

/* Copies the value after @attribute in the first @tag. False if there is none, or it is too long.
 */
static bool copy_value(const char *text, const char *tag, const char *attribute, char *to,
		       size_t size)
{
	const char *start = strstr(text, tag), *at = start ? strstr(start, attribute) : NULL;
	size_t length = 0;

	if (!at || at > strchrnul(start, '>'))
		return false;
	for (at += strlen(attribute); *at && *at != '\'' && length + 1 < size;)
		to[length++] = unescape(&at);
	return *at == '\'' && length;
}

static bool find_channel(char *text, struct channel_spec *ret)
{
	uint64_t pid;
	char *end;

	*ret = (struct channel_spec){ CHANNEL_CONNECT };
	if (!copy_value(text, "<domstatus ", " pid='", ret->vm, sizeof(ret->vm)) ||
	    !parse_number(ret->vm, &pid))
		return false;
	/* Before the devices, a domain's metadata may have any elements. */
	text = strstr(text, "\n    <devices>\n");
	while (text && (text = strstr(text, "<channel type='unix'>")) &&
	       (end = strstr(text, "</channel>"))) {
		*end = '\0';
		if (strstr(text, "<target type='virtio' name='" WIRE_PORT_NAME "'"))
			return copy_value(text, "<source mode='bind'", " path='", ret->path,
					  sizeof(ret->path));
		text = end + 1;
	}
	return false;
}

int libvirt_find_channel(const char *status_file, struct channel_spec *ret)
{
	struct window file = { .fd = open(status_file, O_RDONLY | O_NONBLOCK | O_CLOEXEC) };
	char *text = NULL;
	bool found;
	int err = 0;

	if (file.fd < 0)
		return -errno;
	while (!err && !file.ended && file.size <= MAX_STATUS_BYTES)
		err = window_fill(&file, 2 * file.size + 1);
	close(file.fd);
	if (!err && file.size)
		text = strndup((const char *)file.bytes, file.size);
	window_done(&file);
	found = text && find_channel(text, ret);
	free(text);
	return err ?: found;
}
