# SPDX-License-Identifier: MIT
"""A made-up guest kernel of a few kilobytes: page tables, kallsyms, BTF and three tasks."""
import struct

DIRECT, IMAGE, IMAGE_AT = 0xffff888000000000, 0xffffffff81000000, 0x200000
LSTAR, GETPID, MM_INIT = IMAGE + 0x80, IMAGE + 0x100, IMAGE + 0x200
RODATA, INIT_TASK, COUNTER, PER_CPU, ROOT = (
    IMAGE + offset for offset in (0x1000, 0x12000, 0x13000, 0x13100, 0x14000))
BTF_AT, CURRENT = RODATA + 0x3000, 0x40
RAM_BYTES = 4 << 20

TASK = dict(tasks=64, mm=96, active_mm=104, pid=128, tgid=132, real_parent=144, group_leader=192,
            nvcsw=208, nivcsw=216, start_time=224, comm=256, cgroups=272)
STRUCTS = {"task_struct": TASK, "context": dict(ctx_id=8), "mm_struct": dict(pgd=16, context=192),
           "css_set": dict(dfl_cgrp=8), "cgroup": dict(kn=16),
           "kernfs_node": dict(parent=24, name=32)}


def physical(address):
    return address - (IMAGE - IMAGE_AT if address >= IMAGE else DIRECT)


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def btf():
    """Every member is of the second struct's type, which only `context` needs."""
    strings, types = bytearray(b"\0"), b""

    def name(text):
        strings.extend(text.encode() + b"\0")
        return len(strings) - len(text) - 1

    for title, members in STRUCTS.items():
        types += struct.pack("<III", name(title), 4 << 24 | len(members), 512) + b"".join(
            struct.pack("<III", name(member), 2, 8 * offset) for member, offset in members.items())
    return struct.pack("<HBBIIIII", 0xeb9f, 1, 0, 24, 0, len(types), len(types),
                       len(strings)) + types + strings


def kallsyms(form="6.1", stated=True):
    """As it lies at RODATA. The forms are those of Linux 6.1, 6.12, 6.18 and 7.0."""
    symbols = {"_stext": IMAGE, "entry_SYSCALL_64": LSTAR, "__x64_sys_getpid": GETPID,
               "mm_init": MM_INIT}
    if stated:
        symbols |= {"__start_BTF": BTF_AT, "__stop_BTF": BTF_AT + len(btf()),
                    "init_task": INIT_TASK, "last_mm_ctx_id": COUNTER, "__per_cpu_offset": PER_CPU}
    listed = [*symbols.items(), *[("", IMAGE + 0x800)] * (900 - len(symbols))]
    names = [bytes([len(name) + 1]) + b"T" + name.encode() for name, _ in listed]

    def aligned(part):
        return part + bytes(-len(part) % (4 if form == "7.0" else 8))

    tables = b"".join(map(aligned, [
        struct.pack("<I", len(names)), b"".join(names),
        b"".join(struct.pack("<I", sum(map(len, names[:nth]))) for nth in range(0, 900, 256)),
        b"".join(bytes([token or 1, 0]) for token in range(256)),
        struct.pack("<256H", *range(0, 512, 2))]))
    offsets = aligned(b"".join(struct.pack("<i", {
        "7.0": address - (RODATA + 8 + len(tables) + 4 * nth), "6.18": address - IMAGE,
    }.get(form, IMAGE - 1 - address)) for nth, (_, address) in enumerate(listed)))
    offsets += b"" if form == "7.0" else words(IMAGE)
    return bytes(8) + (offsets + tables if form == "6.1" else tables + offsets)


def _task(address, pid, comm, before, after, mm=0):
    fields = dict(tasks=words(after + TASK["tasks"], before + TASK["tasks"]), mm=words(mm, mm),
                  pid=struct.pack("<II", pid, pid), real_parent=words(INIT_TASK, INIT_TASK),
                  group_leader=words(address), nvcsw=words(pid, 1, pid * 10**6, pid * 10**6),
                  comm=comm.encode(), cgroups=words(DIRECT + 0x105000))
    return [(physical(address) + TASK[name], value) for name, value in fields.items()]


def pieces(form="6.1", stated=True):
    """What is not zero in its memory, as pairs of a physical address and bytes."""
    init, kthreadd, mm, pgd, node = (DIRECT + 0x101000 + 0x1000 * nth for nth in range(5))
    root = physical(ROOT)
    upper, middle, table, direct = (root + 0x1000 * nth for nth in range(2, 6))
    rights = [1] + [1 << 63 | 1] * 4 + [1 << 63 | 3] * 43

    def relative(target, end):
        return struct.pack("<i", target - end)

    return [
        (root + 8 * 273, words(direct | 3)), (direct, words(0x83)),
        (root + 8 * 511, words(upper | 3)), (physical(pgd) + 8 * 511, words(upper | 3)),
        (upper + 8 * 510, words(middle | 3)), (middle + 8 * 8, words(table | 3)),
        (table, words(*(IMAGE_AT + 0x1000 * nth | bits for nth, bits in enumerate(rights)))),
        (physical(LSTAR), bytes.fromhex("f30f1efa 0f01f8")),
        (physical(GETPID), bytes.fromhex("65488b3c25") + struct.pack("<I", CURRENT)),
        (physical(MM_INIT), bytes.fromhex("f0480fc105") + relative(COUNTER, MM_INIT + 9)
         + bytes.fromhex("4883c001 488983c8000000 480304c5") + relative(PER_CPU, 1 << 64)),
        (physical(RODATA), kallsyms(form, stated)), (physical(BTF_AT), btf()),
        (physical(COUNTER), words(5)), (physical(PER_CPU), words(DIRECT + 0x110000)),
        (0x110000 + CURRENT, words(init)),
        (physical(mm) + 16, words(pgd)), (physical(mm) + 200, words(4)),
        # One page is the css_set, the cgroup and its node, and then the node's parent and name.
        (physical(node), words(0, node, node, node + 64, node + 128) + bytes(88) + b"init.scope"),
        *_task(INIT_TASK, 0, "swapper/0", kthreadd, init),
        *_task(init, 1, "systemd", INIT_TASK, kthreadd, mm),
        *_task(kthreadd, 2, "kthreadd", init, INIT_TASK),
    ]


def ram(parts):
    memory = bytearray(RAM_BYTES)
    for address, data in parts:
        memory[address:address + len(data)] = data
    return memory
