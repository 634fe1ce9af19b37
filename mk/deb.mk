# SPDX-License-Identifier: MIT
# `make deb` leaves the packages in $(O)/deb. debhelper writes beside the sources, so it is given a
# copy of them. The objects in that copy serve the next `make deb` too.

DEB_TREE := $(O)/deb/ptwho-$(VERSION)
DEB_SOURCES := $(wildcard Kbuild Makefile README.md dkms.conf data debian docs examples include \
	kmod man mk user)

.PHONY: deb
deb:
	@mkdir -p $(DEB_TREE) && rm -rf $(O)/deb/*.deb $(addprefix $(DEB_TREE)/,$(DEB_SOURCES))
	@cp -a $(DEB_SOURCES) $(DEB_TREE)
	cd $(DEB_TREE) && env -u MAKEFLAGS -u MAKELEVEL -u MAKEOVERRIDES -u O \
		dpkg-buildpackage --build=binary --no-sign --no-pre-clean --check-builddeps --jobs=$(JOBS)
	@ls $(O)/deb/*.deb
