/* SPDX-License-Identifier: MIT */
/* A slot may hold the registers of a device that the guest was given. A read can change those. */
#ifndef INTROSPECT_DEVICES_H
#define INTROSPECT_DEVICES_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "introspect/sample.h"

/* Empties the slots that may be a device's, by the VMM's /proc/PID/maps. False if that fails. */
bool drop_device_slots(FILE *maps, struct guest_slot *slots, size_t count);

#endif /* INTROSPECT_DEVICES_H */
