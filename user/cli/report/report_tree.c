// SPDX-License-Identifier: MIT
/* The default report: VMs with their vCPUs and address spaces, the host's processes, and gaps. */
#include <stdio.h>

#include "cli/report/report.h"
#include "record/names.h"
#include "stats/label.h"
#include "stats/process_list.h"
#include "util/array.h"
#include "util/util.h"

/* The rest of a branch is summed in one line, so that the tree fits a screen or two. */
#define MAX_CHILDREN 15

struct node {
	char label[LABEL_BYTES];
	uint64_t key;
	uint64_t time, bytes, switches;
	bool is_leaf;
	bool is_left_out; /* the selection names nothing in it */
	const char *rest; /* what its children are, and the --by that lists them all */
	struct node *children;
	size_t count, capacity;
	size_t hidden; /* children that will not be shown, and so were dropped */
};

struct tree {
	struct totals totals;
	struct process_list processes;
};

static int compare_nodes(const void *left, const void *right)
{
	const struct node *a = left, *b = right;

	if (a->is_left_out != b->is_left_out)
		return a->is_left_out - b->is_left_out;
	if (a->time != b->time)
		return a->time > b->time ? -1 : 1;
	return strcmp(a->label, b->label);
}

static struct node *add_child(struct node *parent, uint64_t key)
{
	if (array_reserve(&parent->children, &parent->capacity, parent->count + 1))
		cli_need(NULL);
	parent->children[parent->count] = (struct node){ .key = key };
	return &parent->children[parent->count++];
}

static struct node *get_branch(struct node *parent, uint64_t key, const struct row *row)
{
	struct node *node = NULL;

	for (size_t i = 0; i < parent->count && !node; i++) {
		if (parent->children[i].key == key)
			node = &parent->children[i];
	}
	if (!node) {
		node = add_child(parent, key);
		node->is_left_out = true;
	}
	node->is_left_out &= row->is_left_out;
	node->time += row->time;
	node->bytes += row->bytes;
	return node;
}

static void add_leaf(struct node *parent, const struct row *row)
{
	struct node *leaf;

	if (parent->count == 4ul * MAX_CHILDREN) {
		qsort(parent->children, parent->count, sizeof(*parent->children), compare_nodes);
		parent->hidden += parent->count - (MAX_CHILDREN + 1);
		parent->count = MAX_CHILDREN + 1;
	}
	leaf = add_child(parent, 0);
	memcpy(leaf->label, label_process_with_doubts(&row->who).text, LABEL_BYTES);
	leaf->time = row->time;
	leaf->bytes = row->bytes;
	leaf->switches = row->switches;
	leaf->is_leaf = true;
	leaf->is_left_out = row->is_left_out;
}

static void add_guest_row(struct node *vms, struct node *unnamed, const struct row *row)
{
	const struct identity *who = &row->who;
	struct node *vm, *vcpu;

	if (who->vm_id) {
		vm = get_branch(vms, who->vm_id, row);
		memcpy(vm->label, label_vm(who).text, LABEL_BYTES);
		vm->rest = "vcpu";
		vcpu = get_branch(vm, who->vcpu, row);
		if (is_vmm_thread(who))
			snprintf(vcpu->label, LABEL_BYTES, "VMM and vhost");
		else
			snprintf(vcpu->label, LABEL_BYTES, "vCPU %d", who->vcpu);
	} else {
		vcpu = get_branch(unnamed, who->vmcs, row);
		memcpy(vcpu->label, label_vm(who).text, LABEL_BYTES);
	}
	vcpu->rest = is_vmm_thread(who) ? "thread" : "space";
	add_leaf(vcpu, row);
}

static void add_losses(struct node *node, const struct losses *losses)
{
	for (unsigned int cause = 0; cause < PTWHO_GAP_CAUSES; cause++) {
		const struct loss *loss = &losses->by_cause[cause];
		struct node *leaf;

		if (!loss->count)
			continue;
		leaf = add_child(node, cause);
		snprintf(leaf->label, LABEL_BYTES, "%s", gap_cause_name(cause));
		leaf->time = loss->time;
		leaf->bytes = loss->bytes;
		node->time += loss->time;
		node->bytes += loss->bytes;
	}
}

static void print_line(const struct session *session, struct table *table, const struct node *node,
		       int depth)
{
	char label[LABEL_BYTES + 16];

	snprintf(label, sizeof(label), "%*s%s", 2 * depth, "", node->label);
	table_text(table, "who", label);
	report_time_cells(session, table, node->time, node->bytes);
	if (node->is_leaf)
		table_number(table, "switches", node->switches);
	else
		table_quantity(table, "switches", 0, "");
	table_end_row(table);
}

static void print_node(const struct session *session, struct table *table, struct node *node,
		       int depth)
{
	size_t count = node->count + node->hidden;
	size_t shown = node->rest && count > MAX_CHILDREN + 1 ? MAX_CHILDREN : count;
	struct node rest = { .time = node->time, .bytes = node->bytes };

	if (node->is_left_out)
		return;
	if (depth >= 0)
		print_line(session, table, node, depth);
	if (node->count)
		qsort(node->children, node->count, sizeof(*node->children), compare_nodes);
	while (shown && node->children[shown - 1].is_left_out)
		shown--;
	for (size_t i = 0; i < shown; i++) {
		print_node(session, table, &node->children[i], depth + 1);
		rest.time -= node->children[i].time;
		rest.bytes -= node->children[i].bytes;
	}
	if (shown < count && node->rest) {
		snprintf(rest.label, LABEL_BYTES, "%zu more (see --by %s)", count - shown,
			 node->rest);
		print_line(session, table, &rest, depth + 1);
	}
}

static void node_done(struct node *node)
{
	for (size_t i = 0; i < node->count; i++)
		node_done(&node->children[i]);
	free(node->children);
}

static void add_host_row(struct node *host, const struct row *row)
{
	add_leaf(host, row);
	host->is_left_out &= row->is_left_out;
	host->time += row->time;
	host->bytes += row->bytes;
}

static void print_tree(const struct session *session, struct table *table, struct tree *tree)
{
	struct node vms = {}, unnamed = {}, lost = { .label = "unattributed" };
	struct node host = { .label = "host",
			     .rest = "process",
			     .is_left_out = selection_names_someone(&session->input.selection) };
	size_t count;
	struct row **rows = cli_need(totals_sorted_all(&tree->totals, &count));

	for (size_t i = 0; i < count; i++) {
		if (rows[i]->who.where == WHERE_GUEST || rows[i]->who.vm_id)
			add_guest_row(&vms, &unnamed, rows[i]);
		else
			add_host_row(&host, rows[i]);
	}
	free(rows);
	process_list_join(&tree->processes);
	for (size_t i = 0; i < tree->processes.count; i++) {
		struct row row = process_list_row(&tree->processes, i);

		add_host_row(&host, &row);
	}
	add_losses(&lost, &session->losses);

	print_node(session, table, &vms, -1);
	print_node(session, table, &unnamed, -1);
	print_node(session, table, &host, 0);
	print_node(session, table, &lost, 0);

	node_done(&vms);
	node_done(&unnamed);
	node_done(&host);
	node_done(&lost);
}

static int take_process(struct totals *totals, const struct row *part)
{
	return process_list_add(&container_of(totals, struct tree, totals)->processes, part);
}

int report_tree(struct session *session, const struct report_kind *kind)
{
	struct tree *tree = cli_need(calloc(1, sizeof(*tree)));
	int status;

	totals_init(&tree->totals, BY_LEAF);
	tree->totals.take_process = take_process;
	session_listen_to_all(session, &tree->totals.listener);
	status = session_run(session);
	if (!status) {
		struct table *table = report_open(session, kind->name);

		print_tree(session, table, tree);
		report_close(session, table);
	}
	process_list_done(&tree->processes);
	totals_done(&tree->totals);
	free(tree);
	return status;
}
