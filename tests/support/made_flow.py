# SPDX-License-Identifier: MIT
"""For made.py's captures: a small program, its branch packets, and records of images and code."""
import re
import struct
import subprocess

import made

IMAGE, IMAGE_COPY, CODE = 0x301, 0x304, 0x701
BRANCH_EN = 1 << 13
LOADED = 0x7f0000001000
JOB = made.Thread(40, "job", 0x5000)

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


def start_job(program):
    """A recorder on whose CPU JOB runs and has `program` mapped."""
    host = start(JOB)
    host.add(IMAGE, 1, program.image(space_id(JOB)))
    return host


def capture(program, rounds=10, binary=None, part_bytes=64):
    """The records of one process that runs `program`, with its code unless `binary` is empty."""
    host = start_job(program)
    end = program.run(host, 100, rounds) + 100
    host.tick(end, kind=made.STOP)
    binary = program.binary() if binary is None else binary
    for at in range(0, len(binary), part_bytes):
        host.add(CODE, end, struct.pack("<QQ", len(binary), at) + binary[at:at + part_bytes])
    host.add(made.END, end)
    return host.records


def kcore(ranges):
    """From pairs of an address and the bytes there."""
    offset, segments = 64 + 56 * len(ranges), b""
    for address, code in ranges:
        segments += struct.pack("<IIQQQQQQ", 1, 7, offset, address, 0, len(code), len(code), 1)
        offset += len(code)
    return struct.pack("<16sHHIQQQIHHHHHH", b"\x7fELF\2\1\1", 4, 62, 1, 0, 64, 0, 0, 64, 56,
                       len(ranges), 0, 0, 0) + segments + b"".join(code for _, code in ranges)


def binaries_of(data):
    binaries = []
    for record in (record for _, records in made.chunks(data) for record in records):
        if record.type == CODE:
            if not struct.unpack_from("<Q", record.payload, 8)[0]:
                binaries.append(bytearray())
            binaries[-1] += record.payload[16:]
    return binaries


def write_kernel(data, folder):
    """The kernel that a capture holds, as a folder for --kernel."""
    ranges, lines = [], []
    for binary in binaries_of(data):
        address, flags, count, name_bytes, size = struct.unpack_from("<Q48xIIII", binary)
        if not flags & 1:
            continue
        names = binary[72 + 12 * count:][:name_bytes].decode()
        module = "\t" + names[:names.index("\0")]
        if module == "\t[kernel]":
            module = ""
            lines += [f"{address:x} T _stext", f"{address + size:x} T _etext"]
        lines += [f"{address + offset:x} t {names[name:names.index(chr(0), name)]}{module}"
                  for offset, _, name in struct.iter_unpack("<III", binary[72:72 + 12 * count])]
        ranges.append((address, binary[-size:]))
    folder.mkdir()
    (folder / "kcore").write_bytes(kcore(ranges))
    (folder / "kallsyms").write_text("\n".join(lines) + "\n")


def jitdump(functions):
    """From tuples of an address, a size, a name, a time and the code."""
    data = struct.pack("<6I2Q", 0x4a695444, 1, 40, 62, 0, 0, 0, 0)
    for index, (address, size, name, time, code) in enumerate(functions):
        rest = name.encode() + b"\0" + code
        data += struct.pack("<IIQ8x4Q", 0, 56 + len(rest), time, address, address, size, index)
        data += rest
    return data
