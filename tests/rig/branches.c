// SPDX-License-Identifier: MIT
/* `branches ROOT` prints each branch that we find in standard input, as "TID [CPU] FROM TO". */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "flow/flow.h"
#include "input/input.h"

/* A move is heard again for each part that it is cut into. */
static struct move last_moves[PTWHO_MAX_CPUS];

static int print_branch(struct stay_observer *observer, const struct stay *stay)
{
	const struct move *move = stay->move;
	struct move *last = &last_moves[stay->cpu];

	if (stay->end < move->end)
		return 0;
	if (move->kind != MOVE_ON)
		printf("%d [%u] %" PRIx64 " %" PRIx64 "\n", stay->node->owner->who.tid, stay->cpu,
		       last->last_ip, move->first_ip);
	*last = *move;
	return 0;
}

int main(int argc, char **argv)
{
	static struct selection everything;
	static struct input_state input;
	struct stay_observer observer = { print_branch };
	struct analysis *analysis;
	struct flow *flow;

	if (argc != 2 || analysis_new(&analysis))
		return EXIT_FAILURE;
	flow = flow_new(analysis, &everything, false);
	if (!flow || code_search_add_root(code_map_search(flow_code_map(flow)), NULL, argv[1]) ||
	    input_read(STDIN_FILENO, &(struct raw_options){}, flow_sink(flow), &input) ||
	    analysis_finish(analysis) ||
	    flow_decode(flow, &(struct flow_options){ 1, { .every_branch = true }, &observer }))
		return EXIT_FAILURE;
	flow_free(flow);
	analysis_free(analysis);
	return EXIT_SUCCESS;
}
