# SPDX-License-Identifier: MIT
# `make lint` checks every file, and `make lint FILES=...` some. `make format` mends the layout.

FILES ?= $(shell git ls-files --cached --others --exclude-standard 2>/dev/null)
LINTED = $(wildcard $(FILES))
starting_with = $(if $(LINTED),$(shell awk 'FNR == 1 && /$(1)/ { print FILENAME } { nextfile }' $(LINTED)))

LINT_C = $(filter %.c %.h %.cc,$(LINTED))
LINT_PYTHON = $(sort $(filter %.py,$(LINTED)) $(call starting_with,^\#!.*python))
PRODUCT_PYTHON = $(filter-out $(CURDIR)/tests/%,$(abspath $(LINT_PYTHON)))
LINT_SHELL = $(sort $(filter %.sh %.bash,$(LINTED)) $(call starting_with,^\#!.*sh$$))
# Kernel code goes to sparse instead, with the kernel's own flags.
KERNEL_C = $(shell grep -ls '<linux/module.h>' $(filter %.c,$(LINTED)) /dev/null) kmod/%
LINT_TIDY = $(filter-out $(KERNEL_C),$(filter %.c,$(LINTED)))

TIDY_FLAGS = -std=gnu11 $(ALL_CPPFLAGS) -Itests -Ikmod
tidy/%.bpf.c: TIDY_FLAGS += -target bpf -D__TARGET_ARCH_x86 -I/usr/include/x86_64-linux-gnu

.PHONY: lint lint-layout lint-scripts lint-licences lint-tidy format
lint: lint-layout lint-scripts lint-licences
	@$(MAKE) -k -j$(JOBS) lint-tidy $(if $(filter kmod/%,$(LINTED)),lint-kmod)

lint-layout:
	@$(if $(LINT_C),clang-format --dry-run --Werror $(LINT_C))

lint-scripts:
	@$(if $(LINT_SHELL),shellcheck -x $(LINT_SHELL))
	@$(if $(LINT_PYTHON),$(PYTHON) -m flake8 $(LINT_PYTHON))
	@$(if $(PRODUCT_PYTHON),printf '%s: only tests/ may hold Python; move it there or write it in C or shell\n' $(PRODUCT_PYTHON); exit 1)

lint-licences:
	@! grep -L SPDX-License-Identifier $(LINT_C) $(LINT_PYTHON) $(LINT_SHELL) \
		$(filter %.mk,$(LINTED)) Makefile | sed 's/$$/: no SPDX line/' | grep .

lint-tidy: $(LINT_TIDY:%=tidy/%)

# Its count of the warnings that it hid in system headers is no news.
tidy/%: $(SKELETONS)
	@output=$$(clang-tidy --quiet $* -- $(TIDY_FLAGS) 2>&1) || { echo "$$output"; exit 1; }

format:
	@$(if $(LINT_C),clang-format -i $(LINT_C))
