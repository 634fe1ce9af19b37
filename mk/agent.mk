# SPDX-License-Identifier: MIT
# `make agent`: the agent as one static file, for guests.

AGENT_OBJECTS := $(patsubst %,$(O)/user/cli/%.o,standalone/agent_main agent message options \
	record_control)

.PHONY: agent
agent: $(O)/ptwho-agent

$(O)/ptwho-agent: $(AGENT_OBJECTS) $(O)/internal.a
	$(call step,LD)$(CC) $(ALL_CFLAGS) $(LDFLAGS) -static -s $^ \
		$(shell pkg-config --static --libs libbpf) -o $@

# The rig's stand-in for an agent.
$(O)/rig/bin/standin: user/guest/wire.c user/guest/wire.h user/util/array.c
$(O)/rig/bin/standin: RIG_LIBS = -Iuser -lz
