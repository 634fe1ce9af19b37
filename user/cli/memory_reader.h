/* SPDX-License-Identifier: MIT */
/* The process that reads one VM's memory, for one boot of its guest. See introspect/protocol.h.
 */
#ifndef CLI_MEMORY_READER_H
#define CLI_MEMORY_READER_H

/* It ends when the recorder hangs up, or after it has told of a trouble. */
__attribute__((noreturn)) void reader_main(void);

#endif /* CLI_MEMORY_READER_H */
