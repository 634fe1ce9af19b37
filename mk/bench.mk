# SPDX-License-Identifier: MIT
# `make bench` measures every case; `make bench CASES='report/*' MIB=32` some, on less data.

BENCH_PROGRAMS := $(patsubst %.c,$(O)/%,$(wildcard tests/bench/*.c))

$(BENCH_PROGRAMS): %: %.o $(O)/tests/support.a $(O)/internal.a
	$(call step,LD)$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ $(TEST_LIBS) $(LIB_LIBS) -o $@

# A test runs each case once on little data, so that none rots.
test-programs: $(BENCH_PROGRAMS)

.PHONY: bench
bench: user $(BENCH_PROGRAMS)
	@set -f; PTWHO_BUILD=$(abspath $(O)) PYTHONPATH=tests:tests/support $(PYTHON) -B -m bench.run \
		$(if $(MIB),--mib $(MIB)) $(if $(ROUNDS),--rounds $(ROUNDS)) $(CASES)
