/* SPDX-License-Identifier: MIT */
/* The part of vcpu_states.h that lays each wait in a CPU's queue against that CPU's spans. */
#ifndef ATTRIB_QUEUE_WAITS_H
#define ATTRIB_QUEUE_WAITS_H

#include "attrib/vcpu_states.h"

/* Those that return int give 0, -ENOMEM or the error of .stolen. */
int wait_begin(struct vcpu_states *states, const struct vcpu_interval *interval, struct wait **ret);
/* Adds a time before its beginning. It goes to the holder that the wait ends with. */
void wait_add_lead(struct wait *wait, uint64_t start, uint64_t end);
/* @time may lie a few spans back. The wait is freed once its CPU's spans have passed that. */
void wait_end(struct wait *wait, uint64_t time);
/* Tells the parts that are held back in case it ends before them. */
int wait_flush(struct vcpu_states *states, struct wait *wait);

int waits_take_span(struct listener *listener, const struct span *span);
int waits_take_run(struct listener *listener, const struct span_run *run);
void waits_clear(struct vcpu_states *states);

#endif /* ATTRIB_QUEUE_WAITS_H */
