/* SPDX-License-Identifier: MIT */
/* What the commands that attribute a file share: the run itself, its warnings and its columns. */
#ifndef CLI_COMMON_SESSION_H
#define CLI_COMMON_SESSION_H

#include "cli/common/flow_options.h"
#include "cli/common/input.h"
#include "cli/common/table.h"
#include "stats/losses.h"
#include "util/text.h"

struct session {
	struct input input;
	enum output_format format;
	uint64_t threads; /* the most to use, or 0 for one a core */
	bool live;
	struct flow_settings code;
	struct analysis *analysis;
	struct record_sink *sink; /* the analysis's, unless the command puts one before it */
	struct losses losses;	  /* of the selected times and CPUs, whoever ran */
	struct losses selected;	  /* of those who are selected, if the options name someone */
	bool has_match;		  /* set it for one who is selected and has a row, but never ran */
};

/*
 * Parses the shared options and @own, which may be NULL, and makes the analysis. The command then
 * adds its listeners. Exits on a usage error.
 */
void session_begin(struct session *session, const struct command *command,
		   const struct option_group *own, int argc, char **argv);

/* The same, with --live in place of a file. Then the command feeds the analysis itself. */
void session_begin_or_live(struct session *session, const struct command *command,
			   const struct option_group *own, int argc, char **argv);

/*
 * Adds a listener that hears only the spans, or parts of spans, that the options select. One that
 * needs them all goes to analysis_listen(), and asks .input.selection itself.
 */
void session_listen(struct session *session, struct listener *listener);

/* The same, but also of all unknown time that might be part of the selection. */
void session_listen_with_gaps(struct session *session, struct listener *listener);

/* The same, for sums that a selection must not change: all spans of the selected times and CPUs. */
void session_listen_to_all(struct session *session, struct listener *listener);

/* The attributed time of those who are selected. */
uint64_t session_selected_time(const struct session *session);

/* Attributes the whole input. Returns 0, or an exit status after saying what went wrong. */
int session_run(struct session *session);

/* After the result is printed: warns of what was lost, frees the analysis, gives the exit status.
 */
int session_end(struct session *session, int status);

const char *session_clock_name(const struct session *session);
/* A length of time on the input's clock. Without a frequency, a tick counts as 1 ns. */
uint64_t session_from_ns(const struct session *session, uint64_t ns);
struct short_text session_format_time(const struct session *session, uint64_t time);

/* A length of time: on the file's clock for scripts, with a unit for people. */
void session_time_cell(const struct session *session, struct table *table, const char *key,
		       uint64_t time);

/* The same, or null unless it @is_known. */
void session_time_cell_if(const struct session *session, struct table *table, const char *key,
			  bool is_known, uint64_t time);

/* The cells from "where" to "comm", and for scripts "cgroup", "vm_id" and "named_by". */
void identity_cells(struct table *table, const struct identity *who, const char *cgroup);
void session_identity_cells(const struct session *session, struct table *table,
			    const struct identity *who);

/* The path of a cgroup's number, or NULL. */
const char *session_cgroup(const struct session *session, uint32_t number);
/* Says why, and returns false, if the input has no cgroups. */
bool session_check_cgroups(const struct session *session);

#endif /* CLI_COMMON_SESSION_H */
