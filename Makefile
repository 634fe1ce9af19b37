# SPDX-License-Identifier: MIT

VERSION := 0.2.0
O ?= build
JOBS ?= $(shell nproc)
MAKEFLAGS += --no-print-directory --no-builtin-rules

# Starts a recipe: makes the target's folder, and prints a short line in place of the command
# unless V=1.
step = $(if $(V),,@printf '  %-8s%s\n' $(1) $@;) mkdir -p $(@D) &&

.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all deps clean

all: user kmod

include mk/user.mk mk/test.mk
include $(filter-out mk/user.mk mk/test.mk,$(wildcard mk/*.mk))

deps:
	@scripts/install-packages $(FOR)

clean:
	rm -rf $(O)

-include $(shell find $(O)/user $(O)/tests $(O)/skel -name '*.d' 2>/dev/null)
