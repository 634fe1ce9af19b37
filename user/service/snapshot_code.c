// SPDX-License-Identifier: MIT
#include "service/snapshot_code.h"

#include "capture/writer.h"
#include "flow/file_key.h"
#include "service/packed.h"
#include "util/util.h"

/* The snapshot's records go through .inlet to a code writer, and its output through .outlet. */
struct gathering {
	struct record_sink inlet, outlet;
	struct code_writer *code_writer;
	struct capture_writer *packer;
	bool is_saving;
};

/*
 * Generated code may have been rewritten since the snapshot's time, and nobody has watched it. So
 * the code writer is not told of anonymous memory.
 */
static int take_record(struct record_sink *sink, const struct ptwho_record *record,
		       const void *payload)
{
	struct gathering *gathering = container_of(sink, struct gathering, inlet);

	if ((record->type == PTWHO_RECORD_IMAGE || record->type == PTWHO_RECORD_IMAGE_LOAD) &&
	    !*record_path(record, payload, sizeof(struct ptwho_image)))
		return 0;
	return record_put(code_writer_sink(gathering->code_writer), record, payload);
}

/* A reader takes a file that does not end with an end record for one that was cut short. */
static int keep_code(struct record_sink *sink, const struct ptwho_record *record,
		     const void *payload)
{
	struct gathering *gathering = container_of(sink, struct gathering, outlet);

	if (!gathering->is_saving ||
	    (record->type != PTWHO_RECORD_CODE && record->type != PTWHO_RECORD_END))
		return 0;
	return record_put(capture_writer_sink(gathering->packer), record, payload);
}

static int gather(struct gathering *gathering, const struct snapshot *snapshot)
{
	struct ptwho_record end = { .type = PTWHO_RECORD_END,
				    .cpu = PTWHO_NO_CPU,
				    .time = snapshot->batches[snapshot->count - 1]->time };
	int err = 0;

	for (size_t i = 0; i < snapshot->count && snapshot->wanted_code.user && !err; i++)
		err = packed_replay(snapshot->batches[i], &gathering->inlet);
	if (err)
		return err;
	gathering->is_saving = true;
	code_writer_expect_end(gathering->code_writer);
	err = record_put(&gathering->inlet, &end, NULL);
	return err ?: capture_writer_flush(gathering->packer);
}

void snapshot_add_code(struct snapshot *snapshot, notice_handler *notify)
{
	struct gathering gathering = { { take_record }, { keep_code } };
	struct code_writer_config config = snapshot->wanted_code;
	struct notice notice = { NOTICE_CODE };

	if (!config.kernel && !config.user)
		return;
	config.holds_no_files = true;
	snapshot->code = packed_new(snapshot->batches[0]);
	gathering.code_writer = code_writer_new(&config, &gathering.outlet);
	notice.error = packed_writer_new(&snapshot->code, &gathering.packer);
	if (!notice.error)
		notice.error = gathering.code_writer ? gather(&gathering, snapshot) : -ENOMEM;
	if (!snapshot->code)
		notice.error = -ENOMEM;

	if (notice.error)
		snapshot_drop_code(snapshot);
	else
		notice.code = code_writer_result(gathering.code_writer);
	notify(&notice);
	capture_writer_free(gathering.packer);
	code_writer_free(gathering.code_writer);
}
