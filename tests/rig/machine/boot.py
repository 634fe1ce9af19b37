# SPDX-License-Identifier: MIT
"""Lays out a kernel in RAM, for bochs/loader.cc to load and guest/boot.S to enter."""
import struct
from typing import Iterator

from .host import RigError

# guest/boot.S reads its orders here, and needs the parameters within the first 64 KiB.
ORDERS = 0x7e00
PARAMETERS = 0x8000
COMMAND_LINE = 0x9000
MAX_COMMAND_LINE = 2047
BZIMAGE = 0x100000
INITRAMFS = 0x8000000

PT_LOAD, PT_NOTE = 1, 4
XEN_ELFNOTE_PHYS32_ENTRY = 18
XEN_HVM_START_MAGIC = 0x336ec578

Segment = tuple[int, bytes]


def _orders(entry: int, memory_map: int, stride: int, count: int) -> Segment:
    """The memory map and its count are offsets into the parameters."""
    return ORDERS, struct.pack("<5I", entry, PARAMETERS, PARAMETERS + memory_map, stride,
                               PARAMETERS + count)


def _program_headers(elf: bytes, wanted: int) -> Iterator[Segment]:
    table, = struct.unpack_from("<Q", elf, 32)
    stride, count = struct.unpack_from("<HH", elf, 54)
    for index in range(count):
        kind, _, offset, _, address, size = struct.unpack_from("<IIQQQQ", elf,
                                                               table + index * stride)
        if kind == wanted:
            yield address, elf[offset:offset + size]


def _pvh_entry(elf: bytes) -> int:
    for _, notes in _program_headers(elf, PT_NOTE):
        while notes:
            name_size, size, kind = struct.unpack_from("<III", notes)
            start = 12 + name_size + -name_size % 4
            if notes[12:12 + name_size] == b"Xen\0" and kind == XEN_ELFNOTE_PHYS32_ENTRY:
                return int.from_bytes(notes[start:start + 4], "little")
            notes = notes[start + size + -size % 4:]
    raise RigError("this kernel has no PVH entry point; use --bzimage")


def _pvh(elf: bytes, initramfs_size: int) -> list[Segment]:
    """Xen's hvm_start_info, followed by its one module and room for the memory map."""
    module, memory_map = 0x40, 0x80
    parameters = bytearray(4096)
    struct.pack_into("<4I4Q", parameters, 0, XEN_HVM_START_MAGIC, 1, 0, 1, PARAMETERS + module,
                     COMMAND_LINE, 0, PARAMETERS + memory_map)
    struct.pack_into("<QQ", parameters, module, INITRAMFS, initramfs_size)
    return [_orders(_pvh_entry(elf), memory_map, stride=24, count=48),
            (PARAMETERS, bytes(parameters)), *_program_headers(elf, PT_LOAD)]


def _bzimage(image: bytes, initramfs_size: int) -> list[Segment]:
    """The zero page of the 32-bit boot protocol (Linux's Documentation/arch/x86/boot.rst)."""
    setup_header = slice(0x1f1, 0x202 + image[0x201])
    parameters = bytearray(4096)
    parameters[setup_header] = image[setup_header]
    parameters[0x210] = 0xff  # type_of_loader: one without an assigned number
    struct.pack_into("<II", parameters, 0x218, INITRAMFS, initramfs_size)
    struct.pack_into("<I", parameters, 0x228, COMMAND_LINE)
    return [_orders(BZIMAGE, memory_map=0x2d0, stride=20, count=0x1e8),
            (PARAMETERS, bytes(parameters)), (BZIMAGE, image[(image[0x1f1] + 1) * 512:])]


def image(kernel: bytes, initramfs: bytes, command_line: str) -> bytes:
    """`kernel` is an ELF file or a bzImage."""
    arguments = command_line.encode()
    if len(arguments) > MAX_COMMAND_LINE:
        raise RigError(f"the kernel's command line is longer than {MAX_COMMAND_LINE} bytes")
    lay_out = _pvh if kernel.startswith(b"\x7fELF") else _bzimage
    segments = [*lay_out(kernel, len(initramfs)), (COMMAND_LINE, arguments + b"\0"),
                (INITRAMFS, initramfs)]
    return b"".join(struct.pack("<QQ", address, len(data)) + data for address, data in segments)
