// SPDX-License-Identifier: MIT
/*
 * The parent sends the settings, and then requests. Each gets one last reply. Both ends are the
 * same binary, so structs are sent as they are, each subject's texts after it.
 */
#include "service/history_process.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "service/history_keeper.h"
#include "util/io.h"
#include "util/spawn_self.h"
#include "util/util.h"

struct request {
	bool is_to_close;
	struct interval interval;
	size_t row_count, stall_count;
};

struct reply {
	int error;
	uint64_t bytes;
	/* If not empty, this reply only tells of that file, and another follows. */
	char set_aside[PATH_MAX];
};

static void put_texts(FILE *to, const struct subject *subject)
{
	for (int i = 0; i < SUBJECT_TEXTS; i++)
		fwrite(subject->texts[i], strlen(subject->texts[i]) + 1, 1, to);
}

static void put_rows(FILE *to, const struct rowset *rows)
{
	const struct measures *row;

	map_for_each(&rows->rows, row) {
		fwrite(row, sizeof(*row), 1, to);
		fwrite(rowset_subject(rows, row), sizeof(struct subject), 1, to);
		put_texts(to, rowset_subject(rows, row));
	}
	for (size_t i = 0; i < rows->stall_count; i++) {
		fwrite(&rows->stalls[i], sizeof(rows->stalls[i]), 1, to);
		put_texts(to, &rows->stalls[i].who);
		put_texts(to, &rows->stalls[i].culprit);
	}
}

static int stop(struct history_process *process, int result)
{
	close(process->socket);
	await_child(process->pid);
	process->pid = 0;
	return result;
}

static int start(struct history_process *process)
{
	int ends[2], err;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return -errno;
	err = spawn_self(HISTORY_PROCESS_ARGUMENT, (int[]){ ends[1], ends[1] }, 2, &process->pid);
	close(ends[1]);
	if (err) {
		close(ends[0]);
		process->pid = 0;
		return err;
	}
	process->socket = ends[0];
	if (write_all(process->socket, process->config, sizeof(*process->config)))
		return stop(process, HISTORY_PROCESS_DIED);
	return 0;
}

/* No FILE is used on the socket, since exit() may wait for one that a stuck thread has locked. */
static int ask(struct history_process *process, const void *request, size_t size,
	       uint64_t *ret_bytes)
{
	struct reply reply;

	if (write_all(process->socket, request, size))
		return stop(process, HISTORY_PROCESS_DIED);
	while (recv(process->socket, &reply, sizeof(reply), MSG_WAITALL) == sizeof(reply)) {
		if (!*reply.set_aside) {
			*ret_bytes = reply.bytes;
			return reply.error;
		}
		process->notify(
			&(struct notice){ NOTICE_HISTORY_SET_ASIDE, .path = reply.set_aside });
	}
	return stop(process, HISTORY_PROCESS_DIED);
}

int history_process_store(struct history_process *process, const struct interval *interval,
			  const struct rowset *rows, uint64_t *ret_bytes)
{
	struct request request = { false, *interval, map_count(&rows->rows), rows->stall_count };
	char *bytes = NULL;
	size_t size;
	FILE *to = open_memstream(&bytes, &size);
	int err;

	if (!to)
		return -ENOMEM;
	fwrite(&request, sizeof(request), 1, to);
	put_rows(to, rows);
	err = ferror(to) ? -ENOMEM : 0;
	if (fclose(to))
		err = -ENOMEM;
	if (!err && !process->pid)
		err = start(process);
	if (!err)
		err = ask(process, bytes, size, ret_bytes);
	free(bytes);
	return err;
}

int history_process_close(struct history_process *process)
{
	const struct request request = { .is_to_close = true };
	uint64_t bytes;
	int err = process->pid ? ask(process, &request, sizeof(request), &bytes) : 0;

	return process->pid ? stop(process, err) : err;
}

/* The rest runs in the child, which has the socket as its standard input and output. */

static bool get(void *to, size_t size)
{
	return fread(to, size, 1, stdin) == 1;
}

/* The texts go into the pool of @rows. */
static bool get_texts(struct subject *subject, struct rowset *rows)
{
	static char *text;
	static size_t capacity;

	for (int i = 0; i < SUBJECT_TEXTS; i++) {
		if (getdelim(&text, &capacity, '\0', stdin) < 0)
			return false;
		subject->texts[i] = text_pool_get(&rows->texts, text);
		if (!subject->texts[i])
			return false;
	}
	return true;
}

static bool get_rows(const struct request *request, struct rowset *rows)
{
	for (size_t i = 0; i < request->row_count; i++) {
		struct measures measures;
		struct subject subject;

		if (!get(&measures, sizeof(measures)) || !get(&subject, sizeof(subject)) ||
		    !get_texts(&subject, rows) || rowset_add(rows, &subject, &measures))
			return false;
	}
	for (size_t i = 0; i < request->stall_count; i++) {
		struct stall_row stall;

		if (!get(&stall, sizeof(stall)) || !get_texts(&stall.who, rows) ||
		    !get_texts(&stall.culprit, rows) || rowset_add_stall(rows, &stall))
			return false;
	}
	return true;
}

/* If the parent is gone, the next read says so. */
static void answer(const struct reply *reply)
{
	(void)write_all(STDOUT_FILENO, reply, sizeof(*reply));
}

static void pass_on(const struct notice *notice)
{
	struct reply reply = {};

	snprintf(reply.set_aside, sizeof(reply.set_aside), "%s", notice->path);
	answer(&reply);
}

int history_process_main(void)
{
	struct history_config config;
	struct history_keeper keeper = { &config, pass_on };
	struct request request;
	bool is_sound;

	prctl(PR_SET_NAME, "ptwho-history");
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	is_sound = get(&config, sizeof(config));
	while (is_sound && get(&request, sizeof(request))) {
		struct rowset rows = EMPTY_ROWSET;
		struct reply reply = {};

		is_sound = get_rows(&request, &rows);
		if (request.is_to_close)
			reply.error = history_keeper_close(&keeper);
		else if (is_sound)
			reply.error = history_keeper_store(&keeper, &request.interval, &rows,
							   &reply.bytes);
		if (is_sound)
			answer(&reply);
		rowset_done(&rows);
	}
	return is_sound ? EXIT_SUCCESS : EXIT_FAILURE;
}
