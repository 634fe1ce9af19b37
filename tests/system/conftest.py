# SPDX-License-Identifier: MIT
"""A disk that stalls or fills when a test asks: see faulty_disk.c."""
import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def preload(tmp_path_factory):
    library = tmp_path_factory.mktemp("preload") / "faulty_disk.so"
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library,
                    Path(__file__).with_name("faulty_disk.c")], check=True)
    return library


@pytest.fixture
def faulty(preload, tmp_path):
    return dict(os.environ, LD_PRELOAD=str(preload), FAULTS=str(tmp_path),
                ASAN_OPTIONS="verify_asan_link_order=0")
