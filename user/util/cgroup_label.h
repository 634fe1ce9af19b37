/* SPDX-License-Identifier: MIT */
/* What people call a cgroup: its systemd unit, its container or its pod, and not its long path. */
#ifndef UTIL_CGROUP_LABEL_H
#define UTIL_CGROUP_LABEL_H

/* Returned by value, so that a call can stand among printf()'s arguments. It may hold any bytes. */
struct cgroup_label {
	char text[128];
};

/*
 * "nginx.service", "machine-qemu-1-web01.scope/libvirt/vcpu0", "container 3f4e5d6c7b8a" or
 * "pod 0f1e2d3c/container 3f4e5d6c7b8a". A path with none of those in it is its own label.
 */
struct cgroup_label cgroup_label(const char *path);

#endif /* UTIL_CGROUP_LABEL_H */
