# SPDX-License-Identifier: MIT
# libptwho for other programs, and `make install-user`.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
NM ?= nm
OBJCOPY ?= objcopy

SONAME := libptwho.so.0
SHARED_LIBRARY := libptwho.so.$(VERSION)

user: $(O)/libptwho.so $(O)/libptwho.a $(O)/libptwho.pc

$(O)/$(SHARED_LIBRARY): $(LIB_OBJECTS) user/libptwho.map
	$(call step,LD)$(CC) $(ALL_CFLAGS) $(LDFLAGS) -shared -Wl,-soname,$(SONAME) \
		-Wl,--version-script,user/libptwho.map -Wl,--no-undefined-version -Wl,--as-needed \
		$(LIB_OBJECTS) $(LIB_LIBS) -o $@

$(O)/libptwho.so: $(O)/$(SHARED_LIBRARY)
	$(call step,LN)ln -sf $(SHARED_LIBRARY) $(O)/$(SONAME) && ln -sf $(SONAME) $@

$(O)/libptwho.exports: $(O)/$(SHARED_LIBRARY)
	$(call step,NM)$(NM) -D --defined-only $< | sed -n 's/.* [A-Z] \(ptwho_[^@]*\).*/\1/p' >$@

# One object, so that every symbol that the shared library hides can be made local here too.
$(O)/libptwho.o: $(LIB_OBJECTS) $(O)/libptwho.exports
	$(call step,LD)$(CC) -r -nostdlib $(LIB_OBJECTS) -o $@ && \
		$(OBJCOPY) --keep-global-symbols=$(O)/libptwho.exports $@

$(O)/libptwho.a: $(O)/libptwho.o
	$(call step,AR)rm -f $@ && $(AR) rcs $@ $<

print_pkg_config = printf '%s\n' \
	'prefix=$(PREFIX)' \
	'libdir=$(LIBDIR:$(PREFIX)/%=$${prefix}/%)' \
	'includedir=$(INCLUDEDIR:$(PREFIX)/%=$${prefix}/%)' \
	'' \
	'Name: libptwho' \
	'Description: Who ran on each CPU, and Intel PT packets, events and tasks' \
	'Version: $(VERSION)' \
	'Cflags: -I$${includedir}' \
	'Libs: -L$${libdir} -lptwho' \
	'Libs.private: $(LIB_LIBS) $(shell pkg-config --static --libs-only-l libbpf) -pthread'

$(O)/libptwho.pc: Makefile mk/library.mk mk/user.mk
	$(call step,GEN)$(print_pkg_config) >$@

# The .pc file is written anew, since PREFIX may differ from the build's.
.PHONY: install-user
install-user: user
	install -D -m 755 -t '$(DESTDIR)$(BINDIR)' $(O)/ptwho
	install -D -m 644 -t '$(DESTDIR)$(INCLUDEDIR)/ptwho' $(wildcard include/ptwho/*.h)
	install -D -m 644 -t '$(DESTDIR)$(LIBDIR)' $(O)/$(SHARED_LIBRARY) $(O)/libptwho.a
	ln -sf $(SHARED_LIBRARY) '$(DESTDIR)$(LIBDIR)/$(SONAME)'
	ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/libptwho.so'
	@$(print_pkg_config) | install -D -m 644 /dev/stdin '$(DESTDIR)$(LIBDIR)/pkgconfig/libptwho.pc'
