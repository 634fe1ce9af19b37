# SPDX-License-Identifier: MIT
"""The INI file, as people write it."""
import re

import pytest

from collecting import read_metrics, simulate
from harness import ROOT, ptwho

SHIPPED = ROOT / "data/ptwho.conf"


def check(tmp_path, text, status):
    file = tmp_path / "ptwho.conf"
    file.write_bytes(text.encode() if isinstance(text, str) else text)
    return ptwho("collect", "--check", "--config", file, status=status).stderr


def test_the_shipped_file_is_sound_with_its_defaults_switched_on(tmp_path):
    ptwho("collect", "--check", "--config", SHIPPED)
    check(tmp_path, re.sub(r"^#(?=\w)", "", SHIPPED.read_text(), flags=re.M), 0)


@pytest.mark.parametrize("text", [
    "[capture]\nbacklog = 2GiB\n",
    "\ufeff[capture]\r\nbacklog = 2G\r\n",
    "\ufeff# made on Windows\r\n[capture]\r\nbacklog = 2048M",
    "# old Mac\r[capture]\rbacklog = 2 GB\r",
    "  [Capture]\n\tFile_Age = 1h30m\n\tBACKLOG=2g\n",
    "[TRACE]\nMODE = CONTEXT\n[CAPTURE]\nENABLED = NO\nBACKLOG = 2GIB\n",
    "[ capture ]\nbacklog: 2G ; why not\n",
    "[capture] # disk\nbacklog = 2G  # why not\n",
    "[capture]\nbacklog = \"2G\" # quoted\n",
    "#" + "long " * 100 + "\n[capture]\nbacklog = 2147483648\n",
    "\ufeff;" + "long " * 100 + "\r\n[capture]\r\n\t#" + "x" * 198 + "\r\nbacklog = 2G",
    "[capture] ;".ljust(199, "x") + "\n" + " " * 300 + "backlog = 2G #".ljust(199, "x") + "\n",
])
def test_spellings_give_the_same_value(text, tmp_path):
    check(tmp_path, text, 0)
    simulate(tmp_path / "short", ticks=1)
    ptwho("collect", "--config", tmp_path / "ptwho.conf", "--replay", tmp_path / "short",
          "--set", f"metrics.file={tmp_path}/prom")
    assert read_metrics(tmp_path / "prom")["backlog_limit_bytes", "capture"] == 2 << 30


@pytest.mark.parametrize("text, line, words", [
    ("[capture]\n\nbudget = 10", 3, "expected a size of 64K or more"),
    ("[capture]\r\nbudget = 1,5G\r\n", 2, "budget = 1,5G: expected a size"),
    ("[capture]\nbudgit = 1G", 2, "no setting 'budgit'"),
    ("budget = 1G", 1, "put it under [capture]"),
    ("[metrics]\nbudget = 1G", 2, "put it under [capture]"),
    ("[captures]\nbudget = 1G", 2, "no section [captures]"),
    ("[capture]\nbudget = 1G\nbudget = 2G", 3, "set on line 2 too"),
    ("[capture]\nbudget", 2, "name = value"),
    ("[capture\n", 1, "expected [section]"),
    ("[capture]\nbudget = 1G\nfile-size = 1G", 3, "does not hold two files"),
    ("[capture]\ndirectory = here", 2, "begins with /"),
    ("[capture]\ndirectory =", 2, "a directory's path"),
    ("[capture]\ndirectory = /" + "x" * 200, 2, "longer than 199 bytes"),
    ("[control]\nsocket = /" + "x" * 110, 2, "at most 107 bytes"),
    ("[metrics]\ninterval = 0", 2, "1s or more"),
    ("[trace]\nmode = \u00a0context", 2, "a no-break space"),
    ("[trace]\nring-size = 3M", 2, "a power of two"),
    ("[trace]\noverwrite = yes", 2, "[recorder]"),
    ("[trace]\nagent = vsock:1\nagent = nowhere", 3, "connect:PATH"),
    ("[capture]\nbudget = 1G\n".encode("utf-16"), 1, "UTF-8"),
])
def test_each_error_names_its_line(text, line, words, tmp_path):
    said, = check(tmp_path, text, 2).splitlines()
    assert f"ptwho.conf:{line}: " in said and words in said


def test_every_bad_setting_is_named_at_once(tmp_path):
    said = check(tmp_path, "[capture]\nbudget = x\nenabled\nbacklog\n[trace]\nmode = all\n", 2)
    assert re.findall(r"conf:(\d+)", said) == ["2", "3", "4", "6"]
    assert len(check(tmp_path, "another kind of file\n" * 1000, 2).splitlines()) == 10


def test_bad_files_and_overrides(tmp_path):
    def said(*words):
        return ptwho("collect", "--check", "--config", *words, status=2).stderr

    assert "No such file" in said(tmp_path / "missing")
    assert "Is a directory" in said(tmp_path)
    assert "is it the right one?" in said("/dev/zero")
    assert "SECTION.NAME=VALUE" in said(SHIPPED, "--set", "budget=1G")
    assert "--set: budget = x" in said(SHIPPED, "--set", "capture.budget=x")


def advice(*settings, replay=()):
    said = ptwho("collect", "--check", "--config", SHIPPED, *replay,
                 *(f"--set={setting}" for setting in settings)).stderr
    warnings = [line for line in said.splitlines() if "warning:" in line]
    assert ("are sound" in said) == (not warnings)
    return warnings, said


@pytest.mark.parametrize("settings, words", [
    (["metrics.file={}/ptwho.prom", "capture.directory={}/new/er", "trigger.stall=5ms"], None),
    (["metrics.file={}/ptwho.txt"], "ends in .prom"),
    (["metrics.file={}/missing/ptwho.prom"], "there is no {}/missing"),
    (["metrics.file={}/file/ptwho.prom"], "{}/file is not a directory"),
    (["capture.directory={}/file/below"], "[capture]: {}/file is not a directory"),
    (["capture.directory={}/file", "capture.enabled=no"], None),
    (["history.directory={}/file"], "[history]: {}/file is not a directory"),
    (["control.socket={}/file/socket"], "[control]: {}/file is not a directory"),
    (["capture.directory={}", "capture.keep-free=1000000T"], "lower keep-free"),
    (["trigger.vm=web01"], "vm has no effect"),
    (["trigger.stall=5ms", "trigger.before=59s"], "raise time under [recorder]"),
])
def test_what_is_unlikely_to_work_gets_a_warning(settings, words, tmp_path):
    (tmp_path / "file").touch()
    warnings, _ = advice(f"recorder.directory={tmp_path}", "capture.keep-free=0",
                         *(setting.format(tmp_path) for setting in settings),
                         replay=["--replay", "unread"])
    assert [words.format(tmp_path) in line for line in warnings] == [True] * bool(words)


def test_the_check_knows_where_the_unit_lets_the_service_write():
    unit = (ROOT / "data/ptwho.service").read_text()
    for pattern, above in [("StateDirectory=", "/var/lib/"), ("RuntimeDirectory=", "/run/"),
                           ("ReadWritePaths=-", "")]:
        place = above + re.search(f"^{pattern}(.*)", unit, re.M)[1]
        assert "ptwho.service" not in advice(f"history.directory={place}/below")[1]
        assert "ReadWritePaths=" in advice(f"history.directory={place}-beside")[1]
    for place in "/tmp/ptwho", "/home/me/ptwho":
        assert f"warning: [history]: ptwho.service cannot see {place}" in advice(
            f"history.directory={place}")[1]
