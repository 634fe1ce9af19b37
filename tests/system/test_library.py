# SPDX-License-Identifier: MIT
"""libptwho as another project meets it: installed, and found through pkg-config."""
import os
import re
import shutil
import subprocess
from collections import Counter

import pytest

from harness import BUILD, ROOT, real_trace

PREFIX = "/opt/ptwho"
HEADERS = sorted(path.name for path in (ROOT / "include/ptwho").glob("*.h"))
EXAMPLES = sorted(path.stem for path in (ROOT / "examples").glob("*.c"))
STRICT = ["-Wall", "-Wextra", "-Werror"]


def run(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


class Installed:
    def __init__(self, folder):
        self.folder = folder
        self.prefix = folder / "root" / PREFIX.lstrip("/")
        self.lib = self.prefix / "lib"
        run("make", "-C", ROOT, "install-user", f"O={os.path.relpath(BUILD, ROOT)}",
            f"PREFIX={PREFIX}", f"DESTDIR={folder / 'root'}")

    def pkg_config(self, *options):
        env = dict(os.environ, PKG_CONFIG_PATH=str(self.lib / "pkgconfig"),
                   PKG_CONFIG_SYSROOT_DIR=str(self.folder / "root"))
        return run("pkg-config", *options, "libptwho", env=env).split()

    def example(self, name, linking):
        """Builds a copy of the example, away from the checkout."""
        program = self.folder / f"{name}-{linking}"
        if linking == "shared":
            libs = [*self.pkg_config("--libs"), f"-Wl,-rpath,{self.lib}"]
        else:
            libs = [flag.replace("-lptwho", "-l:libptwho.a")
                    for flag in self.pkg_config("--libs", "--static")]
        shutil.copy(ROOT / "examples" / f"{name}.c", self.folder)
        run("cc", *STRICT, *self.pkg_config("--cflags"), f"{name}.c", *libs, "-o", program,
            cwd=self.folder)
        return program


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return Installed(tmp_path_factory.mktemp("installed"))


def symbols(*nm_arguments):
    """Names without their versions, leaving out the versions' own symbols."""
    lines = (line.split() for line in run("nm", *nm_arguments).splitlines())
    return {words[-1].split("@")[0] for words in lines if len(words) > 1 and words[-2] != "A"}


def test_the_command_and_the_version_are_installed(installed):
    version, = installed.pkg_config("--modversion")
    assert version in run(installed.prefix / "bin/ptwho", "--version")
    assert f"prefix={PREFIX}\n" in (installed.lib / "pkgconfig/libptwho.pc").read_text()


@pytest.mark.parametrize("language", ["c11", "c++11"])
@pytest.mark.parametrize("header", HEADERS)
def test_a_header_compiles_alone(installed, header, language):
    source = f"#include <ptwho/{header}>\n" * 2
    run("cc", *STRICT, f"-std={language}", "-x", language[:-2], "-fsyntax-only",
        *installed.pkg_config("--cflags"), "-", input=source.encode(), cwd=installed.folder)


def test_cxx_links_every_exported_function(installed):
    """This fails for a function that no header declares, or that one declares as C++."""
    names = sorted(symbols("-D", "--defined-only", installed.lib / "libptwho.so"))
    source = "".join(f"#include <ptwho/{header}>\n" for header in HEADERS)
    source += "".join(f"auto *use_{name} = &{name};\n" for name in names) + "int main() {}\n"
    run("c++", *installed.pkg_config("--cflags"), "-x", "c++", "-",
        *installed.pkg_config("--libs"), input=source.encode(), cwd=installed.folder)


def test_both_libraries_export_what_the_headers_declare_and_no_more(installed):
    source = "".join(f"#include <ptwho/{header}>\n" for header in HEADERS)
    prototypes = installed.folder / "prototypes"
    run("gcc", "-x", "c", "-fsyntax-only", "-aux-info", prototypes,
        *installed.pkg_config("--cflags"), "-", input=source.encode(), cwd=installed.folder)
    declared = set(re.findall(r"\*/ extern [^(]*\b(ptwho_\w+) \(", prototypes.read_text()))

    assert "ptwho_decode" in declared
    assert symbols("-D", "--defined-only", installed.lib / "libptwho.so") == declared
    assert symbols("-g", "--defined-only", installed.lib / "libptwho.a") == declared


def test_the_library_neither_prints_nor_exits(installed):
    """It may write to a stream that it opened or was given, but has no way to the standard ones."""
    forbidden = re.compile(r"(__)?(stdout|stderr|v?printf|puts|putchar(_unlocked)?|perror|psignal"
                           r"|v?(err|warn)x?|error(_at_line)?|v?syslog"
                           r"|_?exit|_Exit|quick_exit|abort|assert_fail)(_chk)?")
    imported = symbols("-D", "--undefined-only", installed.lib / "libptwho.so")
    assert "free" in imported
    assert not {name for name in imported if forbidden.fullmatch(name)}


@pytest.mark.parametrize("linking", ["shared", "static"])
@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_builds(installed, example, linking):
    assert "main" in symbols(installed.example(example, linking))


@pytest.mark.parametrize("linking", ["shared", "static"])
def test_the_packet_example_runs(installed, linking):
    program = installed.example("guest_entries", linking)
    assert ("libptwho.so.0" in run("readelf", "-d", program)) == (linking == "shared")
    trace = bytes.fromhex("0282" * 8 + "02c8 3412000000" + "0243 010500000000")
    assert run(program, input=trace) == "offset 23: vmcs 0x1234000 cr3 0x5000\n"


def test_the_packet_example_finds_the_guests_of_the_kvm_recording(installed):
    trace = real_trace("skl-host-kvm.pt").read_bytes()
    lines = run(installed.example("guest_entries", "shared"), input=trace).splitlines()
    assert Counter(line.split(": ")[1] for line in lines) == {
        "vmcs 0x3f9f98000 cr3 0x7bb61000": 22,
        "vmcs 0x45aff4000 cr3 0x79373000": 7,
        "vmcs 0x418c93000 cr3 0x79f9e000": 6,
        "vmcs 0x7c43d000 cr3 0x1c0b000": 6,
    }


def test_the_totals_example_names_who_ran_longest(installed, tmp_path):
    (tmp_path / "one.ptwho").write_bytes((ROOT / "tests/data/format-1.ptwho").read_bytes())
    lines = run(installed.example("who_ran", "shared"), tmp_path).splitlines()
    assert lines[:2] == [" 28.3% web01 CR3 0x20000", " 14.7% host backup"]
