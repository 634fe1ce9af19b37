# SPDX-License-Identifier: MIT
# The module. Kbuild writes beside the sources, so it is given a copy of them.

RUNNING_KDIR := $(wildcard /lib/modules/$(shell uname -r)/build)
KDIR ?= $(or $(RUNNING_KDIR),$$(tests/rig/run --kdir))
KMOD_OUT ?= $(O)/kmod
KMOD_SOURCES := Kbuild $(wildcard kmod/*.[ch]) $(addprefix include/ptwho/,record.h uapi.h uapi_record.h)

# Copies to the folder $(1) what differs, and dates it now: a source that changed may be the older.
copy-kmod = for file in $(KMOD_SOURCES); do \
	cmp -s $$file $(1)/$$file || install -D -m 644 $$file $(1)/$$file || exit; done

# Runs Kbuild in the folder $(1) with the arguments $(2).
kbuild = $(call copy-kmod,$(1)) && kdir="$(KDIR)" && \
	$(MAKE) $(if $(V),,-s) -C "$${kdir:?no kernel headers; set KDIR}" M=$(abspath $(1)) \
	KCFLAGS=$(WERROR) $(2) modules

# To Kbuild, O is the folder of the configured kernel.
kmod lint-kmod: MAKEOVERRIDES := $(filter-out O=%,$(MAKEOVERRIDES))

.PHONY: kmod lint-kmod
kmod:
	+$(call step,KBUILD)$(call kbuild,$(KMOD_OUT))

lint-kmod:
	+$(call step,SPARSE)$(call kbuild,$(O)/kmod-lint,C=2 CF=-Wsparse-error)
