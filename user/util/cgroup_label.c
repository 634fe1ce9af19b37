// SPDX-License-Identifier: MIT
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "util/cgroup_label.h"

#define HEX_DIGITS "0123456789abcdef"

#define CONTAINER_ID_BYTES 64
#define UUID_BYTES	   36

/* The short ids that `docker ps` prints, and the first group of a pod's UID. */
#define SHORT_CONTAINER_BYTES 12
#define SHORT_POD_BYTES	      8

static bool strip_suffix(const char *name, size_t *length, const char *suffix)
{
	size_t bytes = strlen(suffix);

	if (*length <= bytes || memcmp(name + *length - bytes, suffix, bytes) != 0)
		return false;
	*length -= bytes;
	return true;
}

/* "docker-ID.scope", "cri-containerd-ID.scope" and so on, or without systemd just the id. */
static const char *container_id(const char *name, size_t length)
{
	const char *id;

	if (length < CONTAINER_ID_BYTES)
		return NULL;
	id = name + length - CONTAINER_ID_BYTES;
	/* Podman and CRI-O run each container's monitor beside it, under the same id. */
	if (strspn(id, HEX_DIGITS) < CONTAINER_ID_BYTES || (id > name && id[-1] != '-') ||
	    memmem(name, length, "conmon", strlen("conmon")))
		return NULL;
	return id;
}

/* "kubepods-burstable-podUID.slice", with underscores in the UID, or without systemd "podUID". */
static const char *pod_id(const char *name, size_t length)
{
	const char *id;

	if (length < UUID_BYTES + strlen("pod"))
		return NULL;
	id = name + length - UUID_BYTES;
	if (strspn(id, HEX_DIGITS "_-") < UUID_BYTES || memcmp(id - 3, "pod", 3) != 0)
		return NULL;
	return id;
}

/* systemd writes a dash inside a name as "\x2d". */
static void unescape(char *to, size_t room, const char *name, size_t length)
{
	size_t done = 0;

	for (size_t at = 0; at < length && done + 1 < room; at++) {
		bool is_dash = length - at >= 4 && !memcmp(name + at, "\\x2d", 4);

		to[done++] = (char)(is_dash ? '-' : name[at]);
		at += is_dash ? 3 : 0;
	}
	to[done] = '\0';
}

struct cgroup_label cgroup_label(const char *path)
{
	struct cgroup_label label = { "/" };
	size_t used = 0, room = sizeof(label.text);
	bool in_container = false;

	for (size_t length; *(path += strspn(path, "/")); path += length) {
		size_t stem = length = strcspn(path, "/");
		bool is_unit = strip_suffix(path, &stem, ".service") ||
			       strip_suffix(path, &stem, ".scope") ||
			       strip_suffix(path, &stem, ".slice");
		const char *container = container_id(path, stem), *pod = pod_id(path, stem);

		/* What stands above a unit says nothing new, unless it is a pod or a container. */
		if ((is_unit || container || pod) && !in_container)
			used = 0;
		else if (used + 1 < room)
			label.text[used++] = '/';
		in_container |= container || pod;

		if (container)
			snprintf(label.text + used, room - used, "container %.*s",
				 SHORT_CONTAINER_BYTES, container);
		else if (pod)
			snprintf(label.text + used, room - used, "pod %.*s", SHORT_POD_BYTES, pod);
		else
			unescape(label.text + used, room - used, path, length);
		used = strlen(label.text);
	}
	return label;
}
