# SPDX-License-Identifier: MIT
"""Runs each cmocka case as a test of its own, and ends the run with one line of counts."""
import functools
import os
import re
import subprocess

import pytest

from harness import BUILD, ROOT, TRACES

NOT_FOUND = "list each case on its own line, with cmocka_unit_test or a macro that ends in TEST"


@functools.cache
def run_cmocka(program):
    env = dict(os.environ, CMOCKA_MESSAGE_OUTPUT="stdout", PTWHO_TRACES=str(TRACES))
    return subprocess.run([program], cwd=ROOT, env=env, text=True, errors="replace", timeout=600,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


class CmockaCase(pytest.Item):
    def runtest(self):
        done = run_cmocka(BUILD / self.path.relative_to(ROOT).with_suffix(""))
        missed = set(re.findall(r"(?m)^\[ RUN +\] (\w+)$", done.stdout)) - set(self.parent.cases)
        if missed:
            pytest.fail(f"{NOT_FOUND}: {', '.join(sorted(missed))}", pytrace=False)
        if f"[  SKIPPED ] {self.name}\n" in done.stdout:
            pytest.skip(f"{self.name} lacks what it needs on this machine")
        # A crash or a sanitizer's report at exit belongs to no case, so it fails them all.
        unexplained = done.returncode != 0 and "[  FAILED  ]" not in done.stdout
        if unexplained or f"[       OK ] {self.name}\n" not in done.stdout:
            pytest.fail(done.stdout, pytrace=False)

    def reportinfo(self):
        return self.path, 0, self.name


class CmockaFile(pytest.File):
    def collect(self):
        self.cases = re.findall(r"\t(?:cmocka_unit_test\w*|[A-Z_]*TEST)\(\s*(\w+)",
                                re.sub(r"(?m)^#define.*", "", self.path.read_text()))
        if not self.cases:
            raise self.CollectError(NOT_FOUND)
        for name in self.cases:
            yield CmockaCase.from_parent(self, name=name)


def pytest_collect_file(file_path, parent):
    if file_path.name.endswith("_test.c"):
        return CmockaFile.from_parent(parent, path=file_path)
    return None


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is None or hasattr(config, "workerinput"):
        return
    passed, failed, errors, skipped = (
        len(reporter.stats.get(kind, [])) for kind in ("passed", "failed", "error", "skipped"))
    print(f"{passed} passed, {failed + errors} failed" + (f", {skipped} skipped" * bool(skipped)))
