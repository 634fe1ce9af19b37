# SPDX-License-Identifier: MIT
"""For made.py's captures: a small program, its branch packets, and records of images and code."""
import re
import struct
import subprocess

import made

IMAGE, IMAGE_COPY, CODE = 0x301, 0x304, 0x701
BRANCH_EN = 1 << 13
LOADED = 0x7f0000001000

SOURCE = """
.macro function name
.type \\name, @function
\\name:
.endm
function main;  call outer; call leaf; jnz main; ud2
function outer; call thunk; ret
function thunk; call 2f; 1: pause; jmp 1b; 2: mov %rax, (%rsp); ret
function leaf;  nop; ret
"""
ROUND_NS = 1000


def ip_packet(opcode, address):
    return bytes([opcode | 6 << 5]) + struct.pack("<Q", address)


def tnt(*bits):
    return bytes([int("1" + "".join(map(str, bits)) + "0", 2)])


class Program:
    """SOURCE as an ELF file, whose code is mapped at LOADED."""

    def __init__(self, path, build_id=bytes(range(20))):
        self.path, self.build_id = path, build_id
        subprocess.run(["cc", "-xassembler", "-", "-nostdlib", "-shared", "-o", path,
                        f"-Wl,--build-id=0x{build_id.hex()},-z,separate-code"],
                       input=SOURCE.encode(), check=True)
        self.starts = {name: int(address, 16) - 0x1000 for address, name in re.findall(
            r"(\w+) t (\w+)", subprocess.check_output(["nm", "-n", path], text=True))}
        self.code = path.read_bytes()[0x1000:0x1000 + self.starts["leaf"] + 2]

    def image(self, space_id, path="/bin/program"):
        return struct.pack("<QQQQQQIIiII20s", 0, space_id, LOADED, 0x1000, 0x1000, 0, 0, 0, 0, 0,
                           len(self.build_id), self.build_id) + path.encode() + b"\0"

    def binary(self, rename=str.encode):
        names, symbols, starts = b"/bin/program\0", b"", [*self.starts.values(), len(self.code)]
        for name, start, end in zip(self.starts, starts, starts[1:]):
            symbols += struct.pack("<III", start, end - start, len(names))
            names += rename(name) + b"\0"
        return struct.pack("<QQQIII20sIIII", 0x1000, 0x1000, 0, 0, 0, len(self.build_id),
                           self.build_id, 0, len(self.starts), len(names),
                           len(self.code)) + symbols + names + self.code

    def run(self, host, time, rounds):
        """The returns after the thunk's are compressed, as the manual allows. Gives the end."""
        main, leaf = (LOADED + self.starts[name] for name in ("main", "leaf"))
        host.put(time, b"\x99\x01" + ip_packet(0x11, main))
        for _ in range(rounds):
            host.put(time + ROUND_NS // 2, ip_packet(0x0d, leaf))
            time += ROUND_NS
            host.put(time, tnt(1, 1, 1, 1))
        host.put(time, ip_packet(0x1d, main) + b"\x01")
        return time


def start(thread):
    """A recorder whose one CPU traces branches."""
    host = made.Recorder()
    host.start(thread)
    host.records = [record._replace(payload=struct.pack("<Q", made.CONTEXT_MODE | BRANCH_EN) +
                                    record.payload[8:]) if record.type == made.CPU else record
                    for record in host.records]
    return host


def space_id(thread):
    return struct.unpack_from("<Q", thread.pack(), 32)[0]


def capture(program, rounds=10, binary=None, part_bytes=64):
    """The records of one process that runs `program`, with its code unless `binary` is empty."""
    thread = made.Thread(40, "job", 0x5000)
    host = start(thread)
    host.add(IMAGE, 1, program.image(space_id(thread)))
    end = program.run(host, 100, rounds) + 100
    host.tick(end, kind=made.STOP)
    binary = program.binary() if binary is None else binary
    for at in range(0, len(binary), part_bytes):
        host.add(CODE, end, struct.pack("<QQ", len(binary), at) + binary[at:at + part_bytes])
    host.add(made.END, end)
    return host.records
