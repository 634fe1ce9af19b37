/* SPDX-License-Identifier: MIT */
/*
 * libcurl, loaded when it is first needed. It brings some 30 libraries, which every other command
 * and the collector would otherwise map and start for nothing.
 */
#ifndef FLEET_LIBCURL_H
#define FLEET_LIBCURL_H

#include <curl/curl.h>

#define LIBCURL_SONAME "libcurl.so.4"

/* clang-format off */
#define FOR_EACH_CURL_FUNCTION(X) \
	X(easy_cleanup) X(easy_getinfo) X(easy_init) X(easy_perform) X(easy_setopt) X(easy_strerror) \
	X(mime_addpart) X(mime_data) X(mime_filename) X(mime_free) X(mime_init) X(mime_name) \
	X(url) X(url_cleanup) X(url_dup) X(url_get) X(url_set) X(free)

#define DECLARE_CURL_FUNCTION(name) __typeof__(curl_##name) *name;
/* clang-format on */

struct libcurl {
	FOR_EACH_CURL_FUNCTION(DECLARE_CURL_FUNCTION)
};

extern struct libcurl curl;

/* Fills in curl. Returns NULL, or why it could not. */
const char *libcurl_load(void);

#endif /* FLEET_LIBCURL_H */
