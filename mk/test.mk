# SPDX-License-Identifier: MIT
# The tests. pytest runs all of them, the cmocka programs too, so that one line counts them.

PYTHON ?= /usr/bin/python3
PYTEST = PTWHO_BUILD=$(abspath $(O)) $(PYTHON) -m pytest -n auto --dist loadfile $(PYTEST_FLAGS)

UNIT_TESTS := $(patsubst %.c,$(O)/%,$(wildcard tests/unit/*_test.c))
TEST_SUPPORT := $(patsubst %.c,$(O)/%.o,$(wildcard tests/support/*.c))
TEST_LIBS := -lcmocka -lipt -lsqlite3

$(O)/tests/%.o: ALL_CPPFLAGS += -Itests

$(O)/tests/support.a: $(TEST_SUPPORT)
	$(call step,AR)rm -f $@ && $(AR) rcs $@ $^

$(UNIT_TESTS): %: %.o $(O)/tests/support.a $(O)/internal.a
	$(call step,LD)$(CC) $(ALL_CFLAGS) $(LDFLAGS) $(filter %.o,$^) $(filter %.a,$^) \
		$(TEST_LIBS) $(LIB_LIBS) -o $@

.PHONY: test test-slow test-programs
test-programs: user $(UNIT_TESTS)

test: deps
	@$(MAKE) -j$(JOBS) test-programs
	@$(MAKE) -j$(JOBS) fuzzers
	@$(PYTEST) -m 'not slow'

test-slow:
	@$(MAKE) -j$(JOBS) test-programs tsan
	@$(PYTEST) -m slow
