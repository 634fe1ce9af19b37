# SPDX-License-Identifier: MIT
# The rig. tests/rig/run fills its cache on first use; these targets do it ahead of time, or undo it.

RIG_CACHE = $(or $(PTWHO_RIG_CACHE),$(HOME)/.cache/ptwho-rig)

.PHONY: rig clean-rig
rig:
	@tests/rig/run --prepare

clean-rig:
	rm -rf $(addprefix $(RIG_CACHE)/,bochs debug-kernels guest kernels objects pprof simulators snapshots)
