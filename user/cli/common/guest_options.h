/* SPDX-License-Identifier: MIT */
/* --agent and --guest-table, and what to say of guests whose names are missing. */
#ifndef CLI_COMMON_GUEST_OPTIONS_H
#define CLI_COMMON_GUEST_OPTIONS_H

#include "cli/common/options.h"
#include "guest/agent_server.h"

option_setter option_agent; /* struct agent_server_config */
/* struct guest_tables. It reads the file at once, and exits if that fails. */
option_setter option_guest_table;
/* The same, but it does not exit, since the service has to survive a reload with a bad file. */
option_setter try_guest_table;

#define GUEST_TABLE_HELP "Name a VM's processes from an agent's file or a CSV; may be repeated"

/* Returns the exit status. */
int explain_channel_failure(const struct channel_spec *channel, int error);

/* Warns of each table that matched no VM. Call it once the input has been read. */
/* @known_vms is from vm_roster_describe(), or NULL. */
void warn_of_unused_tables(const struct guest_tables *tables, const char *known_vms);
void warn_of_shadow_paging(void);

#endif /* CLI_COMMON_GUEST_OPTIONS_H */
