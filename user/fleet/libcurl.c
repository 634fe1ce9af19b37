// SPDX-License-Identifier: MIT
#include "fleet/libcurl.h"

#include <dlfcn.h>

struct libcurl curl;

#define LOAD_FUNCTION(name) &&(curl.name = dlsym(library, "curl_" #name))

const char *libcurl_load(void)
{
	void *library = dlopen(LIBCURL_SONAME, RTLD_LAZY);

	return library FOR_EACH_CURL_FUNCTION(LOAD_FUNCTION) ? NULL : dlerror();
}
