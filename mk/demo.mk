# SPDX-License-Identifier: MIT
# `make demo` runs in the rig. It never loads the module on this machine.

.PHONY: demo
demo:
	@scripts/install-packages build rig
	@echo "This demo runs in the rig: a simulated KVM host with Intel PT. Nothing is loaded here."
	@echo "The first run builds the simulator and fetches a kernel, which takes a few minutes."
	@PTWHO_BUILD=$(abspath $(O)) tests/rig/run --with chrt --out $(O)/demo tests/rig/demo.sh
