# SPDX-License-Identifier: MIT
# Read after Bochs's own Makefile: everything that goes into `bochs` but the instrumentation.

core: $(BX_OBJS) iodev/libiodev.a iodev/display/libdisplay.a iodev/hdimage/libhdimage.a \
		cpu/libcpu.a cpu/avx/libavx.a cpu/cpudb/libcpudb.a cpu/fpu/libfpu.a \
		cpu/softfloat3e/libsoftfloat.a memory/libmemory.a gui/libgui.a
	mkdir $@ && cp $^ $@
