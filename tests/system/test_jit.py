# SPDX-License-Identifier: MIT
"""Generated code in made captures: which copy of a page serves, and which name."""
import struct

import pytest

import made_flow
from harness import ptwho, ptwho_json
from made_flow import JOB, LOADED

CODE_PAGE, JIT_FUNCTION = 0x702, 0x703
SEALED, LOST, FREED = 1, 2, 4
WRITABLE = 4
ROUNDS = 10
BEFORE, AFTER = 50, 200 + ROUNDS * made_flow.ROUND_NS
ALL = 12 * ROUNDS
CALLS = {"main": 0, "outer": ROUNDS, "thunk": ROUNDS, "leaf": 2 * ROUNDS}
SPACE = made_flow.space_id(JOB)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return made_flow.Program(tmp_path_factory.mktemp("jit") / "program")


def image(address, path="", flags=0):
    return struct.pack("<QQQQQQIIiII20x", 0, SPACE, address, 0x1000, 0, bool(path), 0, 0, 0, flags,
                       0) + path.encode() + b"\0"


def capture(program, pages=(), functions=(), flags=0):
    """A page is (time, flags, code), and a function (address, size, name, since, code)."""
    host = made_flow.start(JOB)
    host.add(made_flow.IMAGE, 1, image(LOADED, flags=flags))
    host.add(made_flow.IMAGE, 1, image(0x10000, "/jit-40.dump"))
    for time, page_flags, code in pages:
        host.add(CODE_PAGE, time, struct.pack("<QQII", SPACE, LOADED, page_flags, 0) +
                 (code and code.ljust(4096, b"\0")))
    program.run(host, 100, ROUNDS)
    for address, size, name, since, code in functions:
        host.add(JIT_FUNCTION, AFTER, struct.pack(
            "<QQQQ", SPACE, address, size, since and host.zero + since) + name.encode() + b"\0" +
            code)
    return host.finish(AFTER + 100)


def listed(program, prefix="", since=0, with_code=False):
    starts = [*program.starts.values(), len(program.code)]
    return [(LOADED + start, end - start, prefix + name, since,
             program.code[start:end] if with_code else b"")
            for name, start, end in zip(program.starts, starts, starts[1:])]


def report(data, *options):
    return ptwho_json("report", "--by", "function", *options, "-", stdin=data)


def calls(data, *options):
    return {row["function"]: row["calls"] for row in report(data, *options)["rows"]
            if row["instructions"]}


RIGHT, WRONG = object(), b"\xc3"


@pytest.mark.parametrize("pages, flags, instructions", [
    ([], 0, 0),
    ([(BEFORE, SEALED, RIGHT), (AFTER, SEALED, WRONG)], 0, ALL),
    ([(BEFORE - 1, SEALED, WRONG), (BEFORE, SEALED, RIGHT), (AFTER, 0, WRONG)], 0, ALL),
    ([(BEFORE, 0, WRONG), (AFTER, 0, RIGHT), (AFTER + 1, 0, WRONG)], 0, ALL),
    ([(BEFORE, SEALED, WRONG), (AFTER, 0, RIGHT)], WRITABLE, ALL),
    ([(AFTER, SEALED, WRONG)], 0, 0),
    ([(BEFORE - 1, SEALED, WRONG), (BEFORE, LOST, b"")], 0, 0),
    ([(BEFORE - 1, LOST, b""), (BEFORE, SEALED, RIGHT), (AFTER, LOST, b"")], 0, ALL),
    ([(AFTER, LOST, b""), (AFTER + 1, 0, WRONG)], 0, 0)])
def test_only_a_copy_that_shows_what_ran_is_used(program, pages, flags, instructions):
    found = report(capture(program, [(time, kind, program.code if code is RIGHT else code)
                                     for time, kind, code in pages], flags=flags))
    assert (found["instructions"], found["mismatches"]) == (instructions, 0)


def test_a_perf_map_names_the_code_of_the_pages(program):
    pages = [(AFTER, 0, program.code)]
    assert calls(capture(program, pages)).keys() == {"[anonymous]"}
    assert calls(capture(program, pages, listed(program))) == CALLS
    assert calls(capture(program, pages, listed(program) * 2)) == CALLS


def test_an_address_with_two_names_gets_neither(program):
    functions = listed(program) + listed(program, "other ")
    assert calls(capture(program, [(BEFORE, SEALED, program.code)], functions)).keys() == {
        "[anonymous]"}
    assert not calls(capture(program, [(AFTER, 0, program.code)], functions))


@pytest.mark.parametrize("later, names", [
    ([], CALLS.keys()), ([(AFTER + 1, 0, WRONG)], {"[anonymous]"}),
    ([(AFTER + 1, LOST, b"")], {"[anonymous]"})])
def test_a_perf_map_names_nothing_in_a_page_that_may_have_been_used_again(program, later, names):
    pages = [(AFTER, FREED, program.code), *later]
    assert calls(capture(program, pages, listed(program))).keys() == names


def test_of_dated_functions_the_one_of_the_time_ran(program):
    functions = [function for prefix, since in (("later ", AFTER), ("", BEFORE), ("older ", 10))
                 for function in listed(program, prefix, since, with_code=True)]
    assert calls(capture(program, functions=functions)) == CALLS


def test_strict_fails_without_the_code_and_passes_with_it(program):
    command = "report", "--by", "function", "--strict", "-"
    assert "calls may be missing" in ptwho(*command, stdin=capture(program), status=1).stderr
    ptwho(*command, stdin=capture(program, [(AFTER, 0, program.code)]))


def test_a_jitdump_file_under_a_root_serves_up_to_its_damage(program, tmp_path):
    data, whole = capture(program), made_flow.jitdump(listed(program, with_code=True))
    for content, expected in ((whole, CALLS), (whole + bytes(16), CALLS),
                              (whole + whole[40:70], CALLS), (b"J" + whole[1:], {}), (b"", {})):
        (tmp_path / "jit-40.dump").write_bytes(content)
        assert calls(data, "--root", tmp_path) == expected


def test_a_jitdump_file_over_the_limit_is_not_read(program, tmp_path):
    with open(tmp_path / "jit-40.dump", "wb") as file:
        file.write(made_flow.jitdump(listed(program, with_code=True)))
        file.truncate((256 << 20) + 1)
    assert not calls(capture(program), "--root", tmp_path)


def test_records_of_code_are_no_events(program):
    data = capture(program, [(AFTER, 0, program.code)], listed(program))
    assert ptwho("events", "-", stdin=data).stdout == ptwho(
        "events", "-", stdin=capture(program)).stdout
