# SPDX-License-Identifier: MIT
"""What `make kmod` hands to Kbuild, here a stand-in that goes by dates as the real one does."""
import os
import shutil
import subprocess

from harness import ROOT

KBUILD = """
modules: $(M)/ptwho.ko
$(M)/ptwho.ko: $(M)/kmod/main.c ; cp $< $@
"""


def test_the_module_is_rebuilt_when_a_source_changes_whatever_its_date(tmp_path):
    for name in ("Kbuild", "Makefile"):
        shutil.copy(ROOT / name, tmp_path)
    for name in ("kmod", "include", "mk"):
        shutil.copytree(ROOT / name, tmp_path / name)
    headers = tmp_path / "headers"
    headers.mkdir()
    (headers / "Makefile").write_text(KBUILD)
    source, module = tmp_path / "kmod/main.c", tmp_path / "out/ptwho.ko"

    def make():
        subprocess.run(["make", "kmod", f"KDIR={headers}", "KMOD_OUT=out"], cwd=tmp_path,
                       env={"PATH": os.environ["PATH"]}, check=True)
        return module.stat().st_mtime_ns

    built = make()
    assert make() == built
    source.write_text("an older release")
    os.utime(source, (0, 0))
    make()
    assert module.read_text() == "an older release"
