# SPDX-License-Identifier: MIT
# `make agent`: the agent as one static file, for guests. A package has it linked with the
# guest's own libraries instead, so that their fixes reach it; `make install-agent` installs that.

AGENT_OBJECTS := $(patsubst %,$(O)/user/cli/%.o,standalone/agent_main agent common/message \
	common/options common/control)

.PHONY: agent
agent: $(O)/ptwho-agent

$(O)/ptwho-agent: $(AGENT_OBJECTS) $(O)/internal.a
	$(call step,LD)$(CC) $(ALL_CFLAGS) $(LDFLAGS) -static -s $^ \
		$(shell pkg-config --static --libs libbpf) -o $@

$(O)/ptwho-agent-shared: $(AGENT_OBJECTS) $(O)/internal.a
	$(call step,LD)$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ -Wl,--as-needed \
		$(shell pkg-config --libs libbpf libelf zlib) -o $@

$(O)/man/ptwho-agent.8: $(O)/man/ptwho-agent.1
	$(call step,GEN)sed -e '/^\.TH/s/ 1 / 8 /' -e 's/ptwho agent/ptwho\\-agent/' $< >$@

SBINDIR ?= $(PREFIX)/sbin
AGENT_OPTIONS = $(SYSCONFDIR)/default/ptwho-agent

.PHONY: agent-package install-agent uninstall-agent
agent-package: $(O)/ptwho-agent-shared $(O)/man/ptwho-agent.8

install-agent: agent-package
	install -D $(O)/ptwho-agent-shared '$(DESTDIR)$(SBINDIR)/ptwho-agent'
	install -D -m 644 -t '$(DESTDIR)$(MANDIR)/man8' $(O)/man/ptwho-agent.8
	sed -e 's|=/usr/sbin/|=$(SBINDIR)/|' -e 's|=-/etc/default/ptwho-agent|=-$(AGENT_OPTIONS)|' \
		data/ptwho-agent.service | \
		install -D -m 644 /dev/stdin '$(DESTDIR)$(UNITDIR)/ptwho-agent.service'
	test -e '$(DESTDIR)$(AGENT_OPTIONS)' || \
		install -D -m 644 data/ptwho-agent.default '$(DESTDIR)$(AGENT_OPTIONS)'

uninstall-agent:
	rm -f '$(DESTDIR)$(SBINDIR)/ptwho-agent' '$(DESTDIR)$(MANDIR)/man8/ptwho-agent.8' \
		'$(DESTDIR)$(UNITDIR)/ptwho-agent.service'
	! cmp -s data/ptwho-agent.default '$(DESTDIR)$(AGENT_OPTIONS)' || rm '$(DESTDIR)$(AGENT_OPTIONS)'
