/* SPDX-License-Identifier: MIT */
/* What the service says of its troubles. */
#ifndef CLI_SERVICE_SERVICE_LOG_H
#define CLI_SERVICE_SERVICE_LOG_H

#include "service/collector.h"

notice_handler log_notice;

/* Returns the exit status. */
int log_socket_failure(const char *path, int error);

/* One line, for `systemctl status` and for the end of a run. */
void describe_health(const struct health *health, char *text, size_t size);

#endif /* CLI_SERVICE_SERVICE_LOG_H */
