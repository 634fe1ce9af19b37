/* SPDX-License-Identifier: MIT */
/*
 * Records from /dev/ptwho: CPU, trace, gap and clock. The host record is the caller's to send.
 *
 *	device_start(device, &config);
 *	while (running) {
 *		poll(device_fd(device));
 *		device_note(device);
 *		... drain the sideband ...
 *		device_drain(device, sink);
 *	}
 *	device_stop(device);
 *	... note, sideband and drain once more ...
 *
 * With PTWHO_OVERWRITE there is no loop: device_hold(), the sideband, device_snapshot().
 */
#ifndef LIVE_DEVICE_H
#define LIVE_DEVICE_H

#include <ptwho/uapi.h>

#include "record/sink.h"

struct device;

/*
 * Opening does not yet claim PT. @path may be NULL for /dev/ptwho. Returns -ENOENT without the
 * module, -EACCES without permission, and -EPROTO if the file does not speak this version of the
 * ABI.
 */
int device_open(const char *path, struct device **ret);
/* Stops the trace. Accepts NULL. */
void device_close(struct device *device);

/* As it was at device_open(). */
const struct ptwho_info *device_info(const struct device *device);
/* -ENXIO if the CPU is offline. */
int device_cpu_info(const struct device *device, unsigned int cpu, struct ptwho_cpu_info *ret);

/*
 * Sets config->size itself, and fills in the defaults. On failure config->refusal says why, unless
 * its reason is PTWHO_REASON_NONE and the errno is all there is to say.
 */
int device_start(struct device *device, struct ptwho_config *config);
/* Ends each stream with a PTWHO_CLOCK_STOP and frees PT. What is in the rings stays readable. */
int device_stop(struct device *device);
/* Makes every CPU publish its trace now, so that the next device_note() reaches the present. */
int device_flush(struct device *device);

/*
 * Readable when a ring is a quarter full or a mark has waited for config.latency_ns. POLLHUP means
 * that the trace has stopped, which the module does by itself before a reboot.
 */
int device_fd(const struct device *device);

/*
 * Notes how far each ring is filled, for the next drain, and maps the CPUs that have come online.
 */
int device_note(struct device *device);
/*
 * Sends the trace up to the last device_note(), with a CPU record before each CPU's first other
 * record. The trace bytes are lent straight from the ring. Returns 0 or the sink's error; a later
 * call then repeats the tick that failed.
 */
int device_drain(struct device *device, struct record_sink *sink);
/* For a new file: the next drain begins with each CPU's CPU record and last clock record again. */
void device_restate(struct device *device);

/* Overwrite mode: protects what the rings hold now, while tracing goes on in their free space. */
int device_hold(struct device *device);
/*
 * Sends what device_hold() protected, and releases it, on failure too. Each CPU begins with its CPU
 * record, a PTWHO_CLOCK_START and a PSB+. Nothing is consumed, so the next snapshot may overlap
 * this one.
 */
int device_snapshot(struct device *device, struct record_sink *sink);

/* As of the last note or hold. .refusal tells of a CPU that came online and is not traced. */
const struct ptwho_status *device_status(const struct device *device);
/* One CPU's settings and counters, as of now. -ENXIO if it is not traced. */
int device_stream_info(const struct device *device, unsigned int cpu,
		       struct ptwho_stream_info *ret);
/* The sum of every CPU's counters. */
int device_counters(const struct device *device, struct ptwho_counters *ret);

#endif /* LIVE_DEVICE_H */
