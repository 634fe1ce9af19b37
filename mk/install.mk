# SPDX-License-Identifier: MIT
# `make install` and `make uninstall`. PREFIX and `install-user` are in library.mk.

# The collector reads /etc/ptwho unless told otherwise. Any other prefix keeps to itself.
SYSCONFDIR ?= $(if $(filter /usr /usr/local,$(PREFIX)),,$(PREFIX))/etc
DATADIR ?= $(PREFIX)/share
MANDIR ?= $(DATADIR)/man
COMPLETIONDIR ?= $(DATADIR)/bash-completion/completions
UNITDIR ?= $(PREFIX)/lib/systemd/system
SYSUSERSDIR ?= $(PREFIX)/lib/sysusers.d
TMPFILESDIR ?= $(PREFIX)/lib/tmpfiles.d
DKMSDIR ?= $(PREFIX)/src/ptwho-$(VERSION)

SETTINGS = $(SYSCONFDIR)/ptwho/ptwho.conf
SETTINGS_OPTION = $(if $(filter /etc,$(SYSCONFDIR)),, --config $(SETTINGS))

.PHONY: install install-service install-manual install-dkms install-kmod uninstall uninstall-kmod
install: install-user install-service install-manual install-dkms
	@$(if $(DESTDIR),,echo "To trace, add the module: 'dkms install $(DKMSDIR)' or 'make install-kmod'.")

# Settings that are there already stay as they are.
install-service:
	sed 's|=/usr/bin/ptwho collect|=$(BINDIR)/ptwho collect$(SETTINGS_OPTION)|' data/ptwho.service | \
		install -D -m 644 /dev/stdin '$(DESTDIR)$(UNITDIR)/ptwho.service'
	sed -e 's|=/usr/bin/|=$(BINDIR)/|' -e 's|/etc/ptwho/|$(SYSCONFDIR)/ptwho/|' data/ptwho-push.service | \
		install -D -m 644 /dev/stdin '$(DESTDIR)$(UNITDIR)/ptwho-push.service'
	install -D -m 644 -t '$(DESTDIR)$(UNITDIR)' data/ptwho-push.timer
	install -D -m 644 data/ptwho.sysusers '$(DESTDIR)$(SYSUSERSDIR)/ptwho.conf'
	install -D -m 644 data/ptwho.tmpfiles '$(DESTDIR)$(TMPFILESDIR)/ptwho.conf'
	install -D -m 644 -t '$(DESTDIR)$(DATADIR)/ptwho' data/ptwho.rules.yml data/introspect.conf \
		data/code.conf
	test -e '$(DESTDIR)$(SETTINGS)' || install -D -m 644 data/ptwho.conf '$(DESTDIR)$(SETTINGS)'

install-manual: manual
	for page in $(MANUAL_PAGES); do \
		install -D -m 644 -t '$(DESTDIR)$(MANDIR)'/man$${page##*.} $(O)/man/$$page || exit; \
	done
	install -D -m 644 $(O)/man/ptwho.bash '$(DESTDIR)$(COMPLETIONDIR)/ptwho'

install-dkms:
	for file in dkms.conf $(KMOD_SOURCES); do \
		install -D -m 644 $$file '$(DESTDIR)$(DKMSDIR)'/$$file || exit; \
	done

uninstall:
	rm -f '$(DESTDIR)$(BINDIR)/ptwho' '$(DESTDIR)$(SYSUSERSDIR)/ptwho.conf' \
		'$(DESTDIR)$(TMPFILESDIR)/ptwho.conf'
	rm -f $(foreach unit,ptwho.service ptwho-push.service ptwho-push.timer,'$(DESTDIR)$(UNITDIR)/$(unit)')
	rm -f $(foreach file,$(SHARED_LIBRARY) $(SONAME) libptwho.so libptwho.a pkgconfig/libptwho.pc,\
		'$(DESTDIR)$(LIBDIR)/$(file)')
	rm -f '$(DESTDIR)$(COMPLETIONDIR)/ptwho' \
		$(foreach page,$(MANUAL_PAGES),'$(DESTDIR)$(MANDIR)/man$(subst .,,$(suffix $(page)))/$(page)')
	rm -rf '$(DESTDIR)$(INCLUDEDIR)/ptwho' '$(DESTDIR)$(DATADIR)/ptwho' '$(DESTDIR)$(DKMSDIR)'
	@if cmp -s data/ptwho.conf '$(DESTDIR)$(SETTINGS)'; then \
		rm '$(DESTDIR)$(SETTINGS)' && \
		rmdir --ignore-fail-on-non-empty '$(DESTDIR)$(SYSCONFDIR)/ptwho'; \
	elif test -e '$(DESTDIR)$(SETTINGS)'; then \
		echo 'Kept $(DESTDIR)$(SETTINGS), since it was edited.'; \
	fi

# Without DKMS: the module for one kernel, the one that KDIR belongs to.
set_release = release=$$(PATH=$$PATH:/usr/sbin:/sbin modinfo -F vermagic $(KMOD_OUT)/ptwho.ko) && \
	release=$${release%% *}
INSTALLED_KMOD = '$(DESTDIR)/lib/modules/'$$release/updates/ptwho.ko
depmod = $(if $(DESTDIR),,&& depmod $$release)

install-kmod: kmod
	$(set_release) && install -D -m 644 $(KMOD_OUT)/ptwho.ko $(INSTALLED_KMOD) $(depmod)

uninstall-kmod: kmod
	$(set_release) && rm -f $(INSTALLED_KMOD) $(depmod)
