# SPDX-License-Identifier: MIT
# `make manual`: the manual pages and the completion, in $(O)/man. Commands and options come from
# the commands' own tables, settings from data/ptwho.conf, and functions from the library's map.

COMMANDS := $(shell sed -n 's/^\tX(\(.*\)).*/\1/p' user/cli/common/commands.h)
MANUAL_PAGES := ptwho.1 $(COMMANDS:%=ptwho-%.1) ptwho.conf.5 libptwho.3
DESCRIBE := $(O)/man/describe

# Writes $< with standard input in place of its line that ends in @GENERATED@.
fill_in = sed -e 's/@VERSION@/$(VERSION)/' -e '/@GENERATED@$$/{r /dev/stdin' -e 'd}' $< >$@

# `make && sudo make install` should leave root nothing to compile.
all test-programs: manual

.PHONY: manual
manual: $(addprefix $(O)/man/,$(MANUAL_PAGES) ptwho.bash)

$(DESCRIBE): $(O)/user/cli/standalone/describe.o $(filter-out %/main.o,$(CLI_OBJECTS)) \
		$(O)/internal.a
	$(call step,LD)$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ $(CLI_LIBS) $(LIB_LIBS) -o $@

$(O)/man/ptwho-%.1: $(DESCRIBE)
	$(call step,GEN)$(DESCRIBE) page $* >$@

describe_all = text=$$(for name in $(COMMANDS); do $(DESCRIBE) $(1) $$name || exit; done) && \
	printf '%s\n' "$$text"

$(O)/man/ptwho.1: man/ptwho.1.in $(DESCRIBE)
	$(call step,GEN)$(call describe_all,entry) | $(fill_in)

$(O)/man/ptwho.bash: man/ptwho.bash $(DESCRIBE)
	$(call step,GEN)$(call describe_all,completion) | $(fill_in) && \
		sed -i 's/@COMMANDS@/$(COMMANDS)/' $@

$(O)/man/ptwho.conf.5: man/ptwho.conf.5.in man/settings.awk data/ptwho.conf Makefile
	$(call step,GEN)awk -f man/settings.awk data/ptwho.conf | $(fill_in)

$(O)/man/libptwho.3: man/libptwho.3.in man/functions.awk user/libptwho.map Makefile
	$(call step,GEN)awk -f man/functions.awk user/libptwho.map | $(fill_in)
