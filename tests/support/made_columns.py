# SPDX-License-Identifier: MIT
"""Joins a chunk's columns into records by docs/capture-format.md, with none of ptwho's code."""
import io
import struct

NAMES = ("forms verbatim bases times masks differences reasons host0 host1 host2 guest0 guest1 "
         "guest2 shapes wraps cyc_first cyc_second pip_slots new_pips literal_sizes "
         "literals").split()
SIZES = struct.Struct(f"<{len(NAMES)}I")
VERBATIM, PATCHED, NEXT_EXIT, TRACE = range(4)
LAST_HOST, LAST_GUEST, IN_SLOT, NEW, NO_PIP = range(5)
PADDED, LITERALS = 8, 16
EXIT_START = struct.pack("<IH", 40, 0x503)  # its size and type


def _time(record):
    return int.from_bytes(record[16:24], "little")


class _Joiner:
    def __init__(self, body):
        source = io.BytesIO(body)
        sizes = SIZES.unpack(source.read(SIZES.size))
        self.columns = {name: io.BytesIO(source.read(size)) for name, size in zip(NAMES, sizes)}
        self.small, self.last_exit, self.time = [], None, 0
        self.slots, self.new_pips, self.last_pips = {}, 0, {}

    def take(self, name, size):
        data = self.columns[name].read(size)
        assert len(data) == size
        return data

    def byte(self, name):
        return self.columns[name].read(1)[0]

    def varint(self, name):
        byte = self.byte(name)
        return byte if byte < 0x80 else byte & 0x7f | self.varint(name) << 7

    def signed(self, name):
        value = self.varint(name)
        return value >> 1 ^ -(value & 1)

    def verbatim(self):
        header = self.take("verbatim", 32)
        size = int.from_bytes(header[:4], "little")
        return header + self.take("verbatim", size + -size % 8)

    def patched(self):
        record = bytearray(self.small[-1 - self.byte("bases")])
        struct.pack_into("<Q", record, 16, (self.time + self.signed("times")) % 2**64)
        mask = int.from_bytes(self.take("masks", 4), "little")
        for at in range(0, len(record), 4):
            if mask >> at // 4 & 1:
                word, = struct.unpack_from("<I", record, at)
                struct.pack_into("<I", record, at, (word + self.signed("differences")) % 2**32)
        return record

    def next_exit(self):
        record = bytearray(self.last_exit)
        host, guest = (sum(self.byte(f"{side}{nth}") << 8 * nth for nth in range(3))
                       for side in ("host", "guest"))
        entered, sequence = _time(record) + host, struct.unpack_from("<I", record, 56)[0] + 1
        struct.pack_into("<Q", record, 16, (entered + guest) % 2**64)
        struct.pack_into("<Q", record, 40, entered % 2**64)
        struct.pack_into("<II", record, 52, self.byte("reasons"), sequence % 2**32)
        return record

    def pip(self, source):
        if source == NEW:
            payload = self.slots[self.new_pips % 256] = self.take("new_pips", 6)
            self.new_pips += 1
        elif source == IN_SLOT:
            payload = self.slots[self.byte("pip_slots")]
        else:
            payload = self.last_pips[source]
        self.last_pips[payload[0] & 1] = payload
        return b"\x02\x43" + payload

    def trace(self):
        header, payload = self.take("verbatim", 32), bytearray()
        size, offset = struct.unpack("<I20xQ", header)
        while len(payload) < size:
            shape, wraps, first, second = map(self.byte,
                                              ("shapes", "wraps", "cyc_first", "cyc_second"))
            if shape & LITERALS:
                payload += self.take("literals", self.varint("literal_sizes"))
            payload += b"\xff\xfe" * wraps
            if shape & 7 != NO_PIP:
                cyc = bytes([first, second] if first & 4 else [first] if first else [])
                pads = (6 - offset - len(payload) - len(cyc)) % 8 if shape & PADDED else 0
                payload += bytes(pads) + cyc + self.pip(shape & 7)
        assert len(payload) == size
        return header + payload + bytes(-size % 8)

    def records(self):
        for form in self.columns["forms"].read():
            record = (self.verbatim, self.patched, self.next_exit, self.trace)[form]()
            if form in (VERBATIM, PATCHED) and len(record) <= 128:
                self.small.append(record)
            if record.startswith(EXIT_START):
                self.last_exit = record
            self.time = _time(record)
            yield record


def join(body):
    """The records' bytes, as a chunk of kind 0 would hold them."""
    return b"".join(_Joiner(body).records())
