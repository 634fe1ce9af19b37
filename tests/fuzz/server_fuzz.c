// SPDX-License-Identifier: MIT
/*
 * A server's answers to `ptwho history`. The first byte chooses the question, and each answer
 * follows its size in two bytes. This file stands in for libcurl, so nothing is sent anywhere.
 */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "cli/common/commands.h"
#include "fleet/libcurl.h"
#include "fuzz/fuzz.h"
#include "util/util.h"

static const char *const questions[] = {
	"--json", "--step 1m", "--vm w* --by holder", "--by stall", "--compare 1m --csv",
};

static const uint8_t *left, *end;
static curl_write_callback receive;
static void *receiver;

struct libcurl curl;

static CURLcode set_option(CURL *handle, CURLoption option, ...)
{
	va_list value;

	va_start(value, option);
	if (option == CURLOPT_WRITEFUNCTION)
		receive = va_arg(value, curl_write_callback);
	if (option == CURLOPT_WRITEDATA)
		receiver = va_arg(value, void *);
	va_end(value);
	return CURLE_OK;
}

static CURLcode get_status(CURL *handle, CURLINFO info, ...)
{
	va_list value;

	va_start(value, info);
	*va_arg(value, long *) = 200;
	va_end(value);
	return CURLE_OK;
}

/* In small pieces, so that rows are cut everywhere. */
static CURLcode perform(CURL *handle)
{
	size_t size, piece;

	if (end - left < 2)
		return CURLE_GOT_NOTHING;
	size = min_u64(left[0] | left[1] << 8, end - left - 2);
	for (left += 2; size; size -= piece, left += piece) {
		piece = min_u64(size, 7);
		if (receive((char *)left, 1, piece, receiver) != piece)
			return CURLE_WRITE_ERROR;
	}
	return CURLE_OK;
}

/* These two stand for functions of many types, whose arguments x86-64 lets them ignore. */
static void *succeed(void)
{
	return NULL;
}

static void *give_handle(void)
{
	return &curl;
}

#define STAND_IN(name) curl.name = (void *)succeed;

const char *libcurl_load(void)
{
	FOR_EACH_CURL_FUNCTION(STAND_IN)
	curl.easy_init = (void *)give_handle;
	curl.url = (void *)give_handle;
	curl.url_dup = (void *)give_handle;
	curl.url_get = (void *)give_handle; /* an error: the URL has no such part */
	curl.mime_addpart = (void *)give_handle;
	curl.easy_strerror = (void *)strerror;
	curl.easy_setopt = set_option;
	curl.easy_getinfo = get_status;
	curl.easy_perform = perform;
	return NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char line[128], *rest = line, *argv[16] = {};
	int argc = 0;

	if (!size)
		return 0;
	left = data + 1;
	end = data + size;
	snprintf(line, sizeof(line), "history --server http:// %s",
		 questions[data[0] % ARRAY_SIZE(questions)]);
	while ((argv[argc] = strtok_r(rest, " ", &rest)))
		argc++;
	history_command.run(argc, argv);
	return 0;
}
