# SPDX-License-Identifier: MIT
"""Shared fixtures: a browser, and environments that preload faulty_disk.c or heap_log.c."""
import os
import subprocess
from pathlib import Path

import pytest

from viewers.browser import Browser


def preloading(name, folder):
    library = folder / f"{name}.so"
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-pthread", "-o", library,
                    Path(__file__).with_name(f"{name}.c")], check=True)
    return dict(os.environ, LD_PRELOAD=str(library), ASAN_OPTIONS="verify_asan_link_order=0")


@pytest.fixture(scope="session")
def preload(tmp_path_factory):
    return preloading("faulty_disk", tmp_path_factory.mktemp("preload"))


@pytest.fixture
def faulty(preload, tmp_path):
    return dict(preload, FAULTS=str(tmp_path))


@pytest.fixture
def heap_logged(tmp_path):
    (tmp_path / "heap").touch()
    return dict(preloading("heap_log", tmp_path), HEAP_LOG=str(tmp_path / "heap"))


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()
