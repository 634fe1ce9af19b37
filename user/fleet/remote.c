// SPDX-License-Identifier: MIT
#include "fleet/remote.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "fleet/choice.h"
#include "fleet/query.h"
#include "fleet/tables.h"
#include "history/rowset.h"
#include "util/util.h"

struct remote {
	struct history_source source;
	struct clickhouse server;
	struct remote_scope scope;
	struct row_writer hosts; /* those in the scope */
	int64_t from, to;	 /* their extent */

	/* Of the last plan. */
	struct row_writer hosts_of_vms; /* see .has_vm */
	struct choice choice;
	bool has_steps;

	/* Of the answer that is being read. */
	struct query query;
	struct history_reader *reader;
	struct row_writer wanted;
	struct entry_texts texts;
};

static struct remote *remote_of(struct history_source *source)
{
	return container_of(source, struct remote, source);
}

static int result(struct remote *remote, int err)
{
	if (err == -EREMOTE)
		snprintf(remote->source.problem, sizeof(remote->source.problem), "%s",
			 remote->server.problem);
	return err;
}

static int take_host(void *context, struct row_reader *row)
{
	struct remote *remote = context;
	int64_t from, to;
	struct boot boot;

	take_text(row, boot.host, sizeof(boot.host));
	take_number(row, &from);
	take_number(row, &to);
	if (row->error)
		return row->error;
	if (from < 0 || to <= from || to > MAX_SERVER_DATE)
		return -EPROTO;
	if (!remote->scope.has_host(remote->scope.context, boot.host))
		return 0;
	put_text(&remote->hosts, boot.host);
	if (from < remote->from)
		remote->from = from;
	if (to > remote->to)
		remote->to = to;
	return 0;
}

static int extent(struct history_source *source, int64_t *ret_from, int64_t *ret_to)
{
	static const char sql[] = "SELECT host, min(date), max(date - monotonic_start + "
				  "monotonic_end) FROM " INTERVALS " GROUP BY host";
	struct remote *remote = remote_of(source);
	int err;

	remote->from = INT64_MAX;
	remote->to = 0;
	remote->hosts.size = 0;
	err = clickhouse_select(&remote->server, sql, NULL, take_host, remote);
	if (!err && !remote->to)
		err = clickhouse_fail(&remote->server,
				      "the server has no history, or none of that host; "
				      "'ptwho push' on a host sends it");
	*ret_from = remote->from;
	*ret_to = remote->to;
	return result(remote, err);
}

static int take_row(void *context, struct row_reader *row)
{
	struct remote *remote = context;
	struct history_reader *reader = remote->reader;
	enum query_type type = remote->query.type;
	union entry entry;
	struct boot boot;
	int64_t number;

	take_text(row, boot.host, sizeof(boot.host));
	if (type == QUERY_STALLS)
		take_text(row, boot.id, sizeof(boot.id));
	else
		take_number(row, &number);
	take_entry(row, &remote->query.columns, boot.host, &remote->texts, &entry);
	if (row->error)
		return row->error;
	if (type == QUERY_STALLS)
		return reader->stall(reader, &entry.stall, boot.id);
	if (type == QUERY_SUMS)
		return reader->row(reader, &entry.subject, number, &entry.measures);
	if (reader->wants(reader, &entry.subject))
		put_int64(&remote->wanted, number);
	return 0;
}

static int ask(struct remote *remote, const struct query *query)
{
	const struct row_writer none = {};
	enum subject_kind kind = query->columns.kind;
	/* The shares are of all hosts' time. */
	bool needs_all = kind == SUBJECT_HOST || kind == SUBJECT_LOSS || kind == SUBJECT_VM;
	const struct row_writer *hosts =
		remote->scope.has_vm && !needs_all ? &remote->hosts_of_vms : &remote->hosts;
	char *sql = sql_of(print_query, query);
	int err = -ENOMEM;

	remote->query = *query;
	if (sql)
		err = choice_select(&remote->choice, &remote->server, sql, hosts,
				    query->only_wanted ? &remote->wanted : &none, take_row, remote);
	free(sql);
	return err;
}

struct vm_list {
	struct history_reader reader;
	struct rowset vms;
};

static int list_vm(struct history_reader *reader, const struct subject *vm, int64_t date,
		   const struct measures *measures)
{
	return rowset_add(&container_of(reader, struct vm_list, reader)->vms, vm, measures);
}

/* A VM that has migrated under another name is still the same. The texts are pooled. */
static int put_hosts_of_vms(struct remote *remote, const struct rowset *vms)
{
	const struct remote_scope *scope = &remote->scope;
	struct map ids = MAP_OF(const char *, char), hosts = ids;
	struct measures *row;
	int err = 0;

	map_for_each(&vms->rows, row) {
		const struct subject *vm = rowset_subject(vms, row);

		if (*vm->vm_id && scope->has_vm(scope->context, vm) && !map_get(&ids, &vm->vm_id))
			err = -ENOMEM;
	}
	remote->hosts_of_vms.size = 0;
	map_for_each(&vms->rows, row) {
		const struct subject *vm = rowset_subject(vms, row);

		if (map_find(&hosts, &vm->host) ||
		    (!map_find(&ids, &vm->vm_id) && !scope->has_vm(scope->context, vm)))
			continue;
		put_text(&remote->hosts_of_vms, vm->host);
		if (!map_get(&hosts, &vm->host))
			err = -ENOMEM;
	}
	map_clear(&ids);
	map_clear(&hosts);
	return err;
}

static int find_hosts_of_vms(struct remote *remote)
{
	const struct query query = { QUERY_SUMS, name_columns_of(SUBJECT_VM) };
	struct vm_list list = { { .row = list_vm }, EMPTY_ROWSET };
	int err;

	remote->reader = &list.reader;
	err = ask(remote, &query);
	remote->reader = NULL;
	if (!err)
		err = put_hosts_of_vms(remote, &list.vms);
	rowset_done(&list.vms);
	return err;
}

static int plan(struct history_source *source, struct history_range *range)
{
	struct remote *remote = remote_of(source);
	int err = choice_make(&remote->choice, &remote->server, &remote->hosts, range);

	remote->has_steps = range->step;
	if (!err && remote->scope.has_vm)
		err = find_hosts_of_vms(remote);
	return result(remote, err);
}

/*
 * A row for each step of each subject, or each stall, would be far more than the reader takes. So
 * it is shown the subjects first, and the server is told which of them it wants. That also keeps
 * the selection's patterns out of SQL.
 */
static int read_kind(struct history_source *source, enum subject_kind kind,
		     struct history_reader *reader)
{
	struct remote *remote = remote_of(source);
	const struct query names = { QUERY_NAMES, name_columns_of(kind),
				     .by_pid = remote->scope.selects_by_pid };
	struct query query = { QUERY_SUMS, columns_of(kind), .by_pid = names.by_pid };
	int err = 0;

	if (kind == SUBJECT_STALL) {
		query.type = QUERY_STALLS;
		query.has_many_stalls = !reader->max_stalls || reader->max_stalls > FEW_STALLS;
		query.only_wanted = reader->wants && remote->scope.selects;
	} else {
		query.by_step = remote->has_steps && !reader->ignores_steps;
		query.only_wanted = reader->wants && query.by_step;
	}
	remote->reader = reader;
	remote->wanted.size = 0;
	if (query.only_wanted)
		err = ask(remote, &names);
	if (!err)
		err = ask(remote, &query);
	return result(remote, err);
}

static void close_remote(struct history_source *source)
{
	struct remote *remote = remote_of(source);

	clickhouse_close(&remote->server);
	choice_done(&remote->choice);
	row_writer_done(&remote->hosts);
	row_writer_done(&remote->hosts_of_vms);
	row_writer_done(&remote->wanted);
	free(remote);
}

int history_open_server(struct clickhouse *server, const struct remote_scope *scope,
			struct history_source **ret)
{
	struct remote *remote = malloc(sizeof(*remote));

	if (!remote) {
		clickhouse_close(server);
		return -ENOMEM;
	}
	*remote = (struct remote){ { extent, plan, read_kind, close_remote }, *server, *scope };
	*ret = &remote->source;
	return 0;
}
