// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "history/database.h"

/* Only a change of the journal's mode, or recovery after a crash, locks the other side out. */
#define BUSY_MS 2000

const char *history_strerror(int error)
{
	if (error == HISTORY_CORRUPT)
		return "the file is corrupt";
	if (error == HISTORY_NEWER)
		return "a later release of ptwho wrote the file";
	if (error == HISTORY_TAKEN)
		return "another collector writes there";
	if (error == -EBUSY)
		return "another program has locked it";
	return strerror(-error);
}

int database_error(const struct history_file *file, int code)
{
	int system_error = file->db ? sqlite3_system_errno(file->db) : 0;

	switch (code & 0xff) {
	case SQLITE_OK:
	case SQLITE_ROW:
	case SQLITE_DONE:
		return 0;
	case SQLITE_NOMEM:
		return -ENOMEM;
	case SQLITE_FULL:
		return -ENOSPC;
	case SQLITE_BUSY:
	case SQLITE_LOCKED:
	case SQLITE_PROTOCOL:
		return -EBUSY;
	case SQLITE_READONLY:
	case SQLITE_PERM:
		return -EACCES;
	/* Our statements are fixed, so if one makes no sense, the file's tables are not ours. */
	case SQLITE_ERROR:
	case SQLITE_CONSTRAINT:
	case SQLITE_TOOBIG:
	case SQLITE_CORRUPT:
	case SQLITE_NOTADB:
		return HISTORY_CORRUPT;
	default:
		return system_error ? -system_error : -EIO;
	}
}

int database_exec(struct history_file *file, const char *sql)
{
	return database_error(file, sqlite3_exec(file->db, sql, NULL, NULL, NULL));
}

int database_statement(struct history_file *file, enum statement statement, sqlite3_stmt **ret)
{
	sqlite3_stmt **prepared = &file->statements[statement];
	int code = SQLITE_OK;

	if (!*prepared) {
		char *sql = schema_statement(statement);

		code = sql ? sqlite3_prepare_v2(file->db, sql, -1, prepared, NULL) : SQLITE_NOMEM;
		sqlite3_free(sql);
	}
	*ret = *prepared;
	return database_error(file, code);
}

void database_forget_subjects(struct history_file *file)
{
	map_clear(&file->ids);
	map_clear(&file->subjects);
	text_pool_clear(&file->texts);
}

static int check_version(struct history_file *file)
{
	static const char sql[] = "SELECT *, (SELECT count(*) FROM sqlite_master) "
				  "FROM pragma_application_id, pragma_user_version";
	sqlite3_stmt *header;
	int err = database_error(file, sqlite3_prepare_v2(file->db, sql, -1, &header, NULL));

	if (err)
		return err;
	err = database_error(file, sqlite3_step(header));
	if (!err) {
		int application = sqlite3_column_int(header, 0);

		file->is_blank = !application && !sqlite3_column_int(header, 2);
		if (!file->is_blank && application != SCHEMA_APPLICATION)
			err = HISTORY_CORRUPT;
		else if (sqlite3_column_int(header, 1) > SCHEMA_VERSION)
			err = HISTORY_NEWER;
	}
	sqlite3_finalize(header);
	return err;
}

/*
 * A change to or from WAL mode rewrites the file's header. With a journal on disk for that, a crash
 * could leave a file that only a writer can open.
 */
static int leave_wal_mode(struct history_file *file)
{
	return database_exec(file, "PRAGMA journal_mode = MEMORY");
}

/*
 * With a write-ahead log, readers and the writer never wait for each other. NORMAL syncs only at
 * checkpoints: a loss of power may then cost the last transactions, but not the file.
 */
static int prepare_to_write(struct history_file *file)
{
	char *definition;
	int err;

	/* It fails if the file is in WAL mode and is being read, and then nothing has to change. */
	(void)leave_wal_mode(file);
	err = database_exec(file, "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
				  "PRAGMA journal_size_limit = 4194304");
	file->is_written = !err;
	if (err || !file->is_blank)
		return err;
	definition = schema_definition();
	err = definition ? database_exec(file, definition) : -ENOMEM;
	sqlite3_free(definition);
	file->is_blank = err;
	return err;
}

/* SQLite would apply the umask. It gives the log the mode of the file, so a group can read both. */
static int create(const char *path)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0640), err;

	if (fd < 0)
		return errno == EEXIST ? 0 : -errno;
	err = fchmod(fd, 0640) ? -errno : 0;
	close(fd);
	return err;
}

static int connect_to(struct history_file *file, const char *path, bool for_writing)
{
	int mode = for_writing ? SQLITE_OPEN_READWRITE : SQLITE_OPEN_READONLY;
	int err = database_error(
		file, sqlite3_open_v2(path, &file->db, mode | SQLITE_OPEN_NOMUTEX, NULL));

	if (err)
		return err;
	/* A file may come from anywhere: see "Defense Against The Dark Arts" in SQLite's docs. */
	sqlite3_db_config(file->db, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
	sqlite3_db_config(file->db, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
	sqlite3_db_config(file->db, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
	sqlite3_busy_timeout(file->db, BUSY_MS);
	return check_version(file);
}

int history_file_open(const char *path, bool for_writing, struct history_file **ret)
{
	struct history_file *file = calloc(1, sizeof(*file));
	int err;

	if (!file)
		return -ENOMEM;
	file->texts = TEXT_POOL;
	file->ids = MAP_OF(struct subject, int64_t);
	file->subjects = MAP_OF(int64_t, struct known_subject);
	err = for_writing ? create(path) : 0;
	if (!err)
		err = connect_to(file, path, for_writing);
	if (!err && for_writing)
		err = prepare_to_write(file);
	if (err) {
		history_file_close(file);
		return err;
	}
	*ret = file;
	return 0;
}

void history_file_close(struct history_file *file)
{
	if (!file)
		return;
	for (int i = 0; i < STATEMENTS; i++)
		sqlite3_finalize(file->statements[i]);
	/*
	 * One who may not write to the directory can read a file in WAL mode only while its log
	 * exists. If the mode cannot be changed now, the log has to stay.
	 */
	if (file->is_written && leave_wal_mode(file))
		sqlite3_file_control(file->db, NULL, SQLITE_FCNTL_PERSIST_WAL, &(int){ 1 });
	sqlite3_close(file->db);
	database_forget_subjects(file);
	free(file);
}
