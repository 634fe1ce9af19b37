# SPDX-License-Identifier: MIT
# `make fuzz` runs every target for five minutes of CPU time; `make fuzz TARGETS=perf SECONDS=30`
# runs one. The sanitizers' builds have folders of their own.

FUZZERS := $(patsubst %.c,$(O)/%,$(wildcard tests/fuzz/*_fuzz.c))
SANITIZED = $(MAKE) CC=$(CLANG) WERROR= O=$(O)/$(1) CFLAGS='-O1 -gline-tables-only $(2)'

$(FUZZERS): %: %.o $(O)/tests/fuzz/fuzz.o $(filter-out %/main.o,$(CLI_OBJECTS)) $(O)/internal.a
	$(call step,LD)$(CC) $(ALL_CFLAGS) -fsanitize=fuzzer -Wl,--wrap=LLVMFuzzerTestOneInput \
		$(LDFLAGS) $^ $(CLI_LIBS) $(LIB_LIBS) -o $@

.PHONY: fuzz fuzzers fuzzers-here tsan
fuzzers-here: $(FUZZERS)

FUZZ_CFLAGS := -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all
fuzzers:
	+@$(call SANITIZED,fuzz,$(FUZZ_CFLAGS)) fuzzers-here

tsan:
	+@$(call SANITIZED,tsan,-fsanitize=thread) $(O)/tsan/ptwho \
		$(addprefix $(O)/tsan/tests/bench/,synthesize simulate long_capture ring) \
		$(addprefix $(O)/tsan/tests/unit/,capture_test collect_test)

fuzz: test-programs fuzzers
	@PTWHO_BUILD=$(abspath $(O)) PYTHONPATH=tests:tests/support $(PYTHON) -B -m fuzz.run \
		$(if $(SECONDS),--seconds $(SECONDS)) $(TARGETS)
