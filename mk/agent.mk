# SPDX-License-Identifier: MIT
# `make agent`: the agent as one static file, for guests.

AGENT_OBJECTS := $(patsubst %,$(O)/user/cli/%.o,standalone/agent_main agent common/message \
	common/options common/control)

.PHONY: agent
agent: $(O)/ptwho-agent

$(O)/ptwho-agent: $(AGENT_OBJECTS) $(O)/internal.a
	$(call step,LD)$(CC) $(ALL_CFLAGS) $(LDFLAGS) -static -s $^ \
		$(shell pkg-config --static --libs libbpf) -o $@
