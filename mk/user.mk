# SPDX-License-Identifier: MIT
# The command and the objects of the library.

CFLAGS ?= -O2 -g
WERROR ?= -Werror
WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wundef -Wvla -Wstrict-prototypes \
	-Wmissing-prototypes -Wno-unused-parameter -Wno-missing-field-initializers $(WERROR)
ALL_CPPFLAGS = -D_GNU_SOURCE -DPTWHO_VERSION='"$(VERSION)"' -Iinclude -Iuser -isystem $(O)/skel \
	$(CPPFLAGS)
ALL_CFLAGS = -std=gnu11 -fPIC -fno-semantic-interposition -pthread $(WARNINGS) $(CFLAGS)
LIB_LIBS := -lipt -ldw -lsupc++ -lbpf -lelf -lzstd -lz -lcsv
CLI_LIBS := -lncursesw -ltinfo -linih -lsystemd -lsqlite3

BPF_SOURCES := $(wildcard user/*/bpf/*.bpf.c)
LIB_SOURCES := $(filter-out user/cli/% user/service/% user/history/% user/fleet/%,$(wildcard user/*/*.c))
SERVICE_SOURCES := $(wildcard user/service/*.c user/history/*.c user/fleet/*.c)
CLI_SOURCES := $(filter-out user/cli/standalone/%,$(wildcard user/cli/*.c user/cli/*/*.c))
LIB_OBJECTS := $(LIB_SOURCES:%.c=$(O)/%.o)
SERVICE_OBJECTS := $(SERVICE_SOURCES:%.c=$(O)/%.o)
CLI_OBJECTS := $(CLI_SOURCES:%.c=$(O)/%.o)
SKELETONS := $(patsubst %.bpf.c,$(O)/skel/%.skel.h,$(notdir $(BPF_SOURCES)))

.PHONY: user
user: $(O)/ptwho

# The tests give O as a whole path, so an object's headers are listed under both of its names.
$(O)/%.o: %.c | $(SKELETONS)
	$(call step,CC)$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -MD -MP -c $< -o $@ \
		-MT '$(abspath $@) $(patsubst $(CURDIR)/%,%,$(abspath $@))'

# The assembler includes the HTML page's style and script, which the compiler's own list omits.
$(O)/user/cli/report/page.o $(O)/user/cli/common/page_text.o: $(wildcard user/cli/report/page/*)

# gcc pairs the stores of the hot loops here into vectors, which costs more than it saves.
$(O)/user/clock/clock.o $(O)/user/stats/totals.o $(O)/user/stats/losses.o $(O)/user/attrib/cpu_context.o: \
	 ALL_CFLAGS += -fno-tree-slp-vectorize
$(O)/user/flow/%.o: ALL_CFLAGS += -fno-tree-slp-vectorize

# Every symbol of the library and the service, private ones too, for the command and the tests.
$(O)/internal.a: $(LIB_OBJECTS) $(SERVICE_OBJECTS)
	$(call step,AR)rm -f $@ && $(AR) rcs $@ $^

$(O)/ptwho: $(CLI_OBJECTS) $(O)/internal.a
	$(call step,LD)$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ $(CLI_LIBS) $(LIB_LIBS) -o $@

# These state the version, which the Makefile has.
$(addprefix $(O)/user/cli/,check/check.o main.o report/page.o standalone/describe.o): Makefile
