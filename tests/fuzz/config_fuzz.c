// SPDX-License-Identifier: MIT
/* The service's settings: a file, and after a form feed one --set. */
#include <string.h>

#include "cli/service/service_config.h"
#include "fuzz/fuzz.h"
#include "service/protocol.h"
#include "util/util.h"

static bool is_path(const char path[CONFIG_PATH_BYTES])
{
	return memchr(path, '\0', CONFIG_PATH_BYTES) && (!*path || *path == '/');
}

/* What the collector relies on. */
static void check(const struct service_config *config)
{
	const struct collector_config *collector = &config->collector;
	const struct archive_config *archive = &collector->archive;
	struct sockaddr_un address;

	require(is_path(archive->directory) && is_path(collector->recorder.place.directory));
	require(is_path(collector->metrics.file) && is_path(config->socket));
	require(!protocol_address(config->socket, &address));
	require(archive->file_bytes && archive->file_bytes <= archive->budget_bytes / 2);
	require(archive->free_bytes <= INT64_MAX && collector->backlog_bytes);
	require(archive->file_ns >= NSEC_PER_SEC && collector->recorder.ns >= NSEC_PER_SEC);
	require(collector->metrics.interval_ns >= NSEC_PER_SEC &&
		collector->metrics.interval_ns <= INT64_MAX);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const uint8_t *feed = memchr(data, '\f', size);
	size_t file_size = feed ? (size_t)(feed - data) : size;
	struct config_source source = { fuzz_file(data, file_size) };
	char *override = feed ? strndup((const char *)feed + 1, size - file_size - 1) : NULL;
	struct service_config *config = NULL;
	bool opens_files = false;

	/* guest-table would open any path at all. Its file has a target of its own. */
	for (size_t i = 0; i + strlen("table") <= size; i++)
		opens_files |= !strncasecmp((const char *)data + i, "table", strlen("table"));
	if (override)
		source.overrides[source.override_count++] = override;
	if (!opens_files)
		config = service_config_load(&source);
	if (config)
		check(config);
	service_config_free(config);
	free(override);
	return 0;
}
