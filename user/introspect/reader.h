/* SPDX-License-Identifier: MIT */
/* The process that reads one VM's memory, for one boot of its guest. See protocol.h. */
#ifndef INTROSPECT_READER_H
#define INTROSPECT_READER_H

#define READER_ARGUMENT "--read-guest-memory"

/* It ends when the recorder hangs up, or after it has told of a trouble. */
__attribute__((noreturn)) void reader_main(void);

#endif /* INTROSPECT_READER_H */
