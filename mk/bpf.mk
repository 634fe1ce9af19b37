# SPDX-License-Identifier: MIT
# The BPF programs, each embedded in a skeleton header. They need no kernel headers: the types they
# read are declared beside them and relocated at load time.

CLANG ?= clang
LLVM_STRIP ?= llvm-strip
BPFTOOL ?= $(firstword $(shell command -v bpftool) /usr/sbin/bpftool)

# With -target bpf, clang does not look where Debian keeps <asm/types.h>.
BPF_CFLAGS = -target bpf -mcpu=v3 -std=gnu11 -O2 -g -D__TARGET_ARCH_x86 -Wall -Wextra \
	-Wno-unused-parameter $(WERROR) -Iinclude -Iuser -fdebug-prefix-map=$(CURDIR)=. \
	-idirafter /usr/include/$(shell $(CC) -print-multiarch)

vpath %.bpf.c $(sort $(dir $(BPF_SOURCES)))

# Stripping drops the DWARF and keeps the BTF.
$(O)/skel/%.bpf.o: %.bpf.c
	$(call step,BPF)$(CLANG) $(BPF_CFLAGS) -MD -MP -c $< -o $@ && $(LLVM_STRIP) -g $@

# clang-tidy cannot tell that libbpf frees a skeleton, and reports a leak in bpftool's code.
$(O)/skel/%.skel.h: $(O)/skel/%.bpf.o
	$(call step,SKEL){ echo '/* NOLINTBEGIN */' && $(BPFTOOL) gen skeleton $< name $*_bpf && \
		echo '/* NOLINTEND */'; } > $@
