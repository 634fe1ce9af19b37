# SPDX-License-Identifier: MIT
# `stacks`, the one dynamic program of the rig, and its libraries. Tests put those in /work.

STACKS_DIR := tests/rig/programs/stacks
STACKS_LIB := $(O)/rig/lib
STACKS_FLAGS := -fomit-frame-pointer -fcf-protection=none -fno-ipa-cp -fno-ipa-sra -Wl,--build-id

$(STACKS_LIB)/%: RIG_FLAGS = -shared -fPIC $(STACKS_FLAGS)

$(STACKS_LIB)/libstacks.so: $(STACKS_DIR)/lib/library.c $(STACKS_DIR)/stacks.h
	$(call rig_program) && $(OBJCOPY) --only-keep-debug $@ $@.debug && $(OBJCOPY) -S $@

# A build id does not cover the symbols, so each needs a soname to have an id of its own.
$(STACKS_LIB)/libstacks-%.so: $(STACKS_DIR)/lib/plugin.c $(STACKS_DIR)/stacks.h
	$(call rig_program,-DNAME='"_ZN3$*4stepEPFvvE"' -Xlinker -soname=$(@F))

$(O)/rig/bin/stacks: $(addprefix $(STACKS_LIB)/libstacks,.so -one.so -two.so)
$(O)/rig/bin/stacks: private RIG_FLAGS = -fPIE -pie -pthread $(STACKS_FLAGS)
$(O)/rig/bin/stacks: private RIG_LIBS = -L$(STACKS_LIB) -lstacks -Wl,-rpath,'$$ORIGIN/../lib:/work'

# `engine` is in C++. It is static, so that it runs in a guest too.
$(O)/rig/bin/engine: $(wildcard tests/rig/programs/engine/*) $(STACKS_DIR)/stacks.h
	$(call step,CXX)$(CXX) -O2 -g -Wall -Wextra -Werror -fPIE -static-pie $(STACKS_FLAGS) \
		$(filter %.cc,$^) -o $@
rig-programs: $(O)/rig/bin/engine

# Lists the branches that the flow decoder finds, to be held against perf's.
$(O)/tests/rig/branches: %: %.o $(O)/internal.a
	$(call step,LD)$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ $(LIB_LIBS) -o $@
test-programs: $(O)/tests/rig/branches
