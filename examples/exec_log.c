// SPDX-License-Identifier: MIT
/*
 * Lists the programs that were started: in a capture, or on this host from now until Ctrl-C.
 *
 *     cc exec_log.c $(pkg-config --cflags --libs libptwho) -o exec_log
 *     ./exec_log <trace.ptwho
 *     sudo ./exec_log --live
 */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <ptwho/event.h>

static struct ptwho_reader *reader;

static void on_interrupt(int number)
{
	(void)number;
	ptwho_reader_stop(reader); /* NOLINT(bugprone-signal-handler): it only sets a flag */
}

static int on_event(void *user, const struct ptwho_event *event)
{
	struct ptwho_event_data data = { .size = sizeof(data) };
	int err = ptwho_event_decode(event, &data);
	char line[512];

	(void)user;
	if (!err && data.type == PTWHO_RECORD_EXEC) {
		ptwho_event_format(event, line, sizeof(line));
		printf("child of %d: %s\n", data.as.exec.thread.parent_pid, line);
		fflush(stdout);
	}
	return err;
}

int main(int argc, char **argv)
{
	struct ptwho_read_options options = { .size = sizeof(options), .providers = "process" };
	struct ptwho_read_stats stats = { .size = sizeof(stats) };
	int err = argc > 1 && !strcmp(argv[1], "--live") ?
			  ptwho_reader_open_live(&options, &reader) :
			  ptwho_reader_open_fd(STDIN_FILENO, &options, &reader);

	if (!err) {
		signal(SIGINT, on_interrupt);
		err = ptwho_reader_on_event(reader, on_event, NULL);
	}
	if (!err)
		err = ptwho_reader_run(reader);
	if (!err)
		err = ptwho_reader_stats(reader, &stats);
	signal(SIGINT, SIG_DFL);
	ptwho_reader_close(reader);

	if (err)
		fprintf(stderr, "exec_log: %s\n", strerror(-err));
	else if (stats.dropped)
		fprintf(stderr, "exec_log: %" PRIu64 " events were dropped\n", stats.dropped);
	return err != 0;
}
