// SPDX-License-Identifier: MIT
/*
 * Prints the ten processes that ran longest, on the host or in a guest.
 *
 *     cc who_ran.c $(pkg-config --cflags --libs libptwho) -o who_ran
 *     ./who_ran /var/lib/ptwho/captures    # captures, or their directory
 *     sudo ./who_ran                       # this host, each second, until it is interrupted
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <ptwho/span.h>

/* A guest chooses its own names, so they may hold a terminal's control codes. */
static void print_name(const char *name)
{
	for (; *name; name++)
		putchar(*name >= ' ' && *name <= '~' ? *name : '?');
}

static int on_totals(void *user, const struct ptwho_totals *totals)
{
	(void)user;
	for (size_t i = 0; i < totals->row_count && i < 10 && totals->total; i++) {
		const struct ptwho_thread_context *who = totals->rows[i]->who;

		printf("%5.1f%% ", 100 * (double)totals->rows[i]->time / (double)totals->total);
		print_name(who->where == PTWHO_PLACE_GUEST ? who->vm : "host");
		putchar(' ');
		print_name(who->comm);
		if (who->pid < 0)
			printf("CR3 0x%" PRIx64, who->cr3);
		putchar('\n');
	}
	putchar('\n');
	return fflush(stdout) ? 1 : 0;
}

int main(int argc, char **argv)
{
	struct ptwho_read_options live = { .size = sizeof(live), .totals_period = 1000000000 };
	struct ptwho_reader *reader = NULL;
	int err;

	if (argc > 1)
		err = ptwho_reader_open_paths((const char *const *)argv + 1, argc - 1, NULL,
					      &reader);
	else
		err = ptwho_reader_open_live(&live, &reader);
	if (!err)
		err = ptwho_reader_on_totals(reader, PTWHO_BY_PROCESS, on_totals, NULL);
	if (!err)
		err = ptwho_reader_run(reader);
	ptwho_reader_close(reader);

	if (err)
		fprintf(stderr, "who_ran: %s\n", err < 0 ? strerror(-err) : "cannot write");
	return err != 0;
}
