# SPDX-License-Identifier: MIT
# The programs that run in the rig: one for each C file and each folder in tests/rig/programs.
# guest-*.c are guests for vmm, and have no C library.

RIG_PROGRAM_DIR := tests/rig/programs
RIG_BIN := $(O)/rig/bin
RIG_FILE_PROGRAMS := $(basename $(notdir $(wildcard $(RIG_PROGRAM_DIR)/*.c)))
RIG_FOLDER_PROGRAMS := $(sort $(notdir $(patsubst %/,%,$(dir $(wildcard $(RIG_PROGRAM_DIR)/*/*.c)))))
RIG_PROGRAMS := $(addprefix $(RIG_BIN)/,$(RIG_FILE_PROGRAMS) $(RIG_FOLDER_PROGRAMS) guest-spaces32)
RIG_HEADERS := $(wildcard $(RIG_PROGRAM_DIR)/*.h $(RIG_PROGRAM_DIR)/*/*.h include/ptwho/*.h) \
	tests/rig/model/control.h

# CFLAGS is left out, since sanitizers and coverage have no place in these. A program's own flags
# go in RIG_FLAGS and RIG_LIBS for its target. Static programs start much sooner in the simulator.
RIG_FLAGS = -static -pthread
$(RIG_BIN)/guest-%: RIG_FLAGS = -static -nostdlib -ffreestanding -fno-pie -no-pie -mno-red-zone \
	-mgeneral-regs-only -fno-stack-protector -fcf-protection=none -Wl,-e,guest_main \
	-Wl,-Ttext-segment=0x100000

rig_program = $(call step,CC)$(CC) -std=gnu11 -O2 -g -D_GNU_SOURCE -Iinclude -Itests $(WARNINGS) \
	$(RIG_FLAGS) $(1) $(filter %.c %.S,$^) $(RIG_LIBS) -o $@

.PHONY: rig-programs
rig-programs: $(RIG_PROGRAMS)

$(RIG_BIN)/%: $(RIG_PROGRAM_DIR)/%.c $(RIG_HEADERS)
	$(call rig_program)

$(RIG_BIN)/guest-%32: $(RIG_PROGRAM_DIR)/guest-%.c $(RIG_HEADERS)
	$(call rig_program,-m32)

$(foreach name,$(RIG_FOLDER_PROGRAMS),\
	$(eval $(RIG_BIN)/$(name): $(wildcard $(RIG_PROGRAM_DIR)/$(name)/*.[cS])))
$(addprefix $(RIG_BIN)/,$(RIG_FOLDER_PROGRAMS)): $(RIG_HEADERS)
	$(call rig_program)

# This one is the library in use, so it is built as the library is.
$(RIG_BIN)/livesource: $(O)/internal.a
$(RIG_BIN)/livesource: RIG_FLAGS = -Iuser -pthread $(CFLAGS) $(LDFLAGS)
$(RIG_BIN)/livesource: RIG_LIBS = $(O)/internal.a $(LIB_LIBS)

# The rig's test of the rings reads them as the collector does.
$(RIG_BIN)/ringsteps: user/live/device.c user/live/device.h user/util/heap.c user/util/array.c
$(RIG_BIN)/ringsteps: RIG_FLAGS += -Iuser

# The stand-in for an agent.
$(RIG_BIN)/standin: user/guest/wire.c user/guest/wire.h user/util/array.c
$(RIG_BIN)/standin: RIG_LIBS = -Iuser -lz
