# SPDX-License-Identifier: MIT
# The unit tests of the rig's PT model link it without the simulator.

MODEL_OBJECTS := $(patsubst %.c,$(O)/%.o,$(wildcard tests/rig/model/*.c))

$(filter $(O)/tests/unit/model_%,$(UNIT_TESTS)): $(MODEL_OBJECTS)
