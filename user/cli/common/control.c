// SPDX-License-Identifier: MIT
#include "cli/common/control.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/common/cli.h"
#include "util/host.h"
#include "util/util.h"

#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND	127
#define EXIT_SIGNALLED	128

static volatile sig_atomic_t stop_signal, snapshot_wanted;
static volatile sig_atomic_t relay_pid; /* the workload's, while it is ours to signal */

static void on_stop(int number, siginfo_t *info, void *context)
{
	static uint64_t first_time;
	int saved_errno = errno;

	/*
	 * A signal from the terminal goes to the whole process group, so the workload has it
	 * already.
	 */
	if (relay_pid && info->si_code != SI_KERNEL)
		kill(relay_pid, number);
	if (!stop_signal) {
		first_time = host_now();
		stop_signal = number;
	} else if (host_now() - first_time > NSEC_PER_SEC) {
		/*
		 * A second signal after a second means that we are stuck in a write, so die. An
		 * earlier one is only a duplicate: timeout(1) signals twice.
		 */
		signal(number, SIG_DFL);
		raise(number);
	}
	errno = saved_errno;
}

static void on_snapshot(int number, siginfo_t *info, void *context)
{
	snapshot_wanted = true;
}

/* An empty handler. SIG_IGN would be inherited by the workload. */
static void on_other(int number, siginfo_t *info, void *context)
{
}

static void catch_signal(int number, void (*handler)(int, siginfo_t *, void *))
{
	struct sigaction action = { .sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_RESTART };

	sigfillset(&action.sa_mask);
	sigaction(number, &action, NULL);
}

void control_catch_signals(void)
{
	struct sigaction hangup;

	catch_signal(SIGINT, on_stop);
	catch_signal(SIGTERM, on_stop);
	if (!sigaction(SIGHUP, NULL, &hangup) && hangup.sa_handler != SIG_IGN) /* nohup */
		catch_signal(SIGHUP, on_stop);
	catch_signal(SIGUSR1, on_snapshot);
	catch_signal(SIGCHLD, on_other);
	catch_signal(SIGPIPE, on_other);
	catch_signal(SIGXFSZ, on_other);
}

bool control_wants_stop(void)
{
	return stop_signal;
}

bool control_wants_snapshot(void)
{
	if (!snapshot_wanted)
		return false;
	snapshot_wanted = false;
	return true;
}

int workload_start(struct workload *workload, char **argv, bool keep_stdout)
{
	posix_spawn_file_actions_t actions;
	int error = posix_spawn_file_actions_init(&actions);

	if (!error && !keep_stdout)
		error = posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
	if (!error)
		error = posix_spawnp(&workload->pid, argv[0], &actions, NULL, argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	if (error) {
		workload->pid = 0;
		cli_error("cannot run %s: %s", argv[0], strerror(error));
		return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
	}
	relay_pid = workload->pid;
	return EXIT_SUCCESS;
}

static bool reap(struct workload *workload, int options)
{
	siginfo_t ended = {};

	/* WNOWAIT keeps the pid from being reused until on_stop() can no longer signal it. */
	if (waitid(P_PID, workload->pid, &ended, WEXITED | WNOWAIT | options) || !ended.si_pid)
		return false;
	relay_pid = 0;
	waitpid(workload->pid, &workload->status, 0);
	workload->pid = 0;
	return true;
}

bool workload_has_ended(struct workload *workload)
{
	return workload->pid && reap(workload, WNOHANG);
}

int workload_finish(struct workload *workload, bool terminate)
{
	bool terminated = terminate && workload->pid && !workload_has_ended(workload);

	if (terminated)
		kill(workload->pid, SIGTERM);
	if (workload->pid && !reap(workload, 0))
		return EXIT_FAILURE;
	if (!WIFSIGNALED(workload->status))
		return WEXITSTATUS(workload->status);
	if (terminated && WTERMSIG(workload->status) == SIGTERM)
		return EXIT_SUCCESS;
	return EXIT_SIGNALLED + WTERMSIG(workload->status);
}
