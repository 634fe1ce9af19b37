# SPDX-License-Identifier: MIT
"""`make install` and `make deb` from a copy of the checkout, which is then removed.

Nothing is installed on this machine: files go to scratch roots, and modules are loaded in the rig.
"""
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from examples import COMMANDS
from harness import BUILD, ROOT, ptwho, ptwho_json
from rig import rig

CAPTURE = ROOT / "tests/data/format-1.ptwho"
PACKAGES = ["ptwho", "ptwho-agent", "ptwho-dkms", "libptwho0", "libptwho-dev"]
# What `make test` was told must not reach the builds here.
PLAIN = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C.UTF-8"}


def run(*command, **options):
    done = subprocess.run([str(word) for word in command], text=True, errors="replace", env=PLAIN,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
    assert done.returncode == 0, done.stdout[-6000:]
    return done.stdout


def files_in(root):
    return {str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir()}


@pytest.fixture(scope="module")
def version():
    return ptwho("--version").stdout.split()[1]


@pytest.fixture(scope="module")
def made(tmp_path_factory, version):
    """Has the packages, `unpacked` with their files, and `prefix` from `make install`."""
    folder = tmp_path_factory.mktemp("made")
    clone = folder / "clone"
    shutil.copytree(ROOT, clone, ignore=shutil.ignore_patterns(".git", "build", BUILD.name))
    sources = files_in(clone)
    run("make", "deb", cwd=clone)
    # The packages' objects spare a second compilation.
    run("make", "install", f"O=build/deb/ptwho-{version}/build", f"PREFIX={folder}/prefix",
        cwd=clone)
    for path in (clone / "build/deb").glob("*_*"):
        shutil.move(path, folder)
    shutil.rmtree(clone / "build")
    assert files_in(clone) == sources
    shutil.rmtree(clone)
    for name in PACKAGES:
        run("dpkg-deb", "--extract", *folder.glob(f"{name}_*.deb"), folder / "unpacked")
    # Debian 13 has the units in /usr/lib, and this link.
    if not (folder / "unpacked/lib").exists():
        (folder / "unpacked/lib").symlink_to("usr/lib")
    return folder


@pytest.mark.parametrize("prefix", ["prefix", "unpacked/usr"])
def test_report_and_man_work_with_the_checkout_gone(made, prefix):
    report = json.loads(run(made / prefix / "bin/ptwho", "report", "--json", CAPTURE, cwd=made))
    assert report["rows"] and report == ptwho_json("report", CAPTURE)
    pages = ["ptwho", "ptwho.conf", "libptwho", *(f"ptwho-{name}" for name in COMMANDS)]
    assert len(run("man", "-M", made / prefix / "share/man", "-w", *pages).split()) == len(pages)
    assert (made / prefix / "share/bash-completion/completions/ptwho").is_file()


def test_a_private_prefix_has_a_unit_that_finds_its_command_and_settings(made):
    unit = (made / "prefix/lib/systemd/system/ptwho.service").read_text()
    start = re.search(r"^ExecStart=(.*)", unit, re.M)[1].split()
    assert start == [f"{made}/prefix/bin/ptwho", "collect", "--config",
                     f"{made}/prefix/etc/ptwho/ptwho.conf"]
    run(*start, "--check")


def test_the_packages_hold_the_files_that_the_rig_runs_under_systemd(made):
    for name, folder in ("ptwho.service", "lib/systemd/system"), ("ptwho.conf", "etc/ptwho"):
        assert (made / "unpacked" / folder / name).read_text() == (ROOT / "data" / name).read_text()


def test_the_package_lets_push_read_the_history_and_does_not_start_it(made):
    script = run("dpkg-deb", "--info", *made.glob("ptwho_*.deb"), "postinst")
    assert script.index("systemd-sysusers") < script.index("systemd-tmpfiles")
    assert "ptwho-push.timer" in script and "ptwho-push.service" not in script
    units = made / "prefix/lib/systemd/system"
    assert f"ExecStart={made}/prefix/bin/ptwho push" in (units / "ptwho-push.service").read_text()
    assert run("systemd-analyze", "verify", "--man=no", units / "ptwho-push.timer",
               units / "ptwho-push.service") == ""


def test_the_agents_package_starts_it_and_needs_nothing_of_the_host(made):
    package, = made.glob("ptwho-agent_*.deb")
    unit = (made / "unpacked/lib/systemd/system/ptwho-agent.service").read_text()
    assert unit == (ROOT / "data/ptwho-agent.service").read_text()
    assert "--vsock" in run(made / "unpacked" / re.search(r"^ExecStart=/(\S+)", unit, re.M)[1],
                            "--help")
    assert "start 'ptwho-agent.service'" in run("dpkg-deb", "--info", package, "postinst").replace(
        "$_dh_action", "start")
    assert not re.search("ptwho|libipt", run("dpkg-deb", "--field", package, "Depends"))


def test_lintian_finds_nothing(made):
    said = run("lintian", "--fail-on", "error,warning", *made.glob("*.changes"))
    assert not re.search(r"^[EWO]:", said, re.M)


def test_a_program_builds_against_the_library_packages(made):
    lib = made / "unpacked/usr/lib/x86_64-linux-gnu"
    flags = run("env", f"PKG_CONFIG_PATH={lib}/pkgconfig",
                f"PKG_CONFIG_SYSROOT_DIR={made}/unpacked",
                "pkg-config", "--cflags", "--libs", "libptwho").split()
    run("cc", made / "unpacked/usr/share/doc/libptwho-dev/examples/guest_entries.c", *flags,
        f"-Wl,-rpath,{lib}", "-o", made / "example")
    (made / "raw").write_bytes(bytes.fromhex("0282" * 8 + "0243 010500000000"))
    with open(made / "raw") as trace:
        assert "cr3 0x5000" in run(made / "example", stdin=trace)


def test_the_settings_survive_upgrades_and_the_module_registers_itself(made):
    def control(name, file):
        return run("dpkg-deb", "--info", *made.glob(f"{name}_*.deb"), file)

    assert control("ptwho", "conffiles") == "/etc/ptwho/ptwho.conf\n"
    assert "dkms/common.postinst" in control("ptwho-dkms", "postinst")
    assert "dkms remove" in control("ptwho-dkms", "prerm")
    assert "remove_metrics" in control("ptwho", "postrm")


@pytest.mark.parametrize("line", ["file = /srv/a b.prom", " FILE: '/srv/a b.prom' # it's ours\r",
                                  "file=/srv/a b.prom ; why", "file = /srv/other.prom"])
def test_purge_takes_the_metrics_and_leaves_the_records(tmp_path, line):
    """dpkg's calls, in its order. test_debian_13.py has dpkg itself."""
    ours = {"var/lib/prometheus/node-exporter/ptwho.prom", "srv/a b.prom"}
    kept = {"srv/other.prom", "var/lib/ptwho/captures/a", "var/lib/ptwho/history/a"}
    settings = tmp_path / "etc/ptwho/ptwho.conf"
    for path in settings, *(tmp_path / name for name in ours | kept):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("node_load1 1\n")
    for name in ours:
        ptwho("collect", "--replay", CAPTURE, "--set", f"metrics.file={tmp_path / name}")
    settings.write_text(f"[capture]\nfile-size = 1G\n[metrics]\n{line}\n")
    ptwho("collect", "--check", "--config", settings)

    postrm = "env", f"DPKG_ROOT={tmp_path}", "sh", ROOT / "debian/ptwho.postrm"
    run(*postrm, "upgrade")
    assert files_in(tmp_path) > ours | kept
    run(*postrm, "remove")
    settings.unlink()
    run(*postrm, "purge")
    assert files_in(tmp_path) == kept | ({"srv/a b.prom"} if "other" in line else set())


@pytest.mark.slow
@pytest.mark.parametrize("kernel, prefix", [("6.1", "unpacked/usr"), ("6.12", "prefix")])
def test_dkms_builds_a_module_that_traces(made, version, tmp_path, kernel, prefix):
    said = subprocess.check_output([rig.RUN, "--kdir", "--kernel", kernel], text=True)
    headers = Path(said.strip())
    release = headers.name.removeprefix("linux-headers-")
    (tmp_path / "dkms").mkdir()
    run("dkms", "build", f"ptwho/{version}", "-k", release, "--kernelsourcedir", headers,
        "--sourcetree", made / prefix / "src", "--dkmstree", tmp_path / "dkms",
        "--installtree", tmp_path / "modules")
    module, = (tmp_path / "dkms").glob(f"ptwho/{version}/{release}/*/module/ptwho.ko*")
    program = made / prefix / "bin/ptwho"
    result = rig.run(f"insmod {module.name} && ptwho record -o trace.ptwho -- sleep 0.05 && "
                     "ptwho report --by process --json >out/report", tmp_path, bare=True,
                     kernel=kernel, programs=[program], files={module.name: module})
    assert "sleep" in {row["comm"] for row in result.json("report")["rows"]}


def test_versions_and_build_dependencies_agree(version):
    assert f'PACKAGE_VERSION="{version}"' in (ROOT / "dkms.conf").read_text()
    assert run("dpkg-parsechangelog", "-SVersion", cwd=ROOT).strip() == version
    to_build = (ROOT / "scripts/packages.txt").read_text().split("[build]")[1].split("[")[0]
    declared = re.findall(r"^ (\S+),$", (ROOT / "debian/control").read_text(), re.M)
    assert set(to_build.split()) - set(declared) == {"build-essential"}, "add to debian/control"


def test_check_and_dkms_refuse_the_same_kernels():
    allowed = re.search(r'EXCLUSIVE_KERNEL="(.*)"', (ROOT / "dkms.conf").read_text())[1]
    assert [release for release in ("5.14.0-503.el9.x86_64", "6.0.19", "6.1.0-9", "6.12.0", "7.0.1")
            if re.search(allowed, release)] == ["6.1.0-9", "6.12.0", "7.0.1"]
    # That personality is the only way to an older release without another kernel.
    said = subprocess.run(["setarch", "--uname-2.6", BUILD / "ptwho", "check", "--json"],
                          capture_output=True).stdout
    kernel, = (check for check in json.loads(said)["checks"] if check["name"] == "kernel")
    assert kernel["status"] == "warning"
    assert "6.1 or later; DKMS builds the module for no older kernel" in kernel["remedy"]


def make(*words):
    return subprocess.run(["make", "-s", f"O={os.path.relpath(BUILD, ROOT)}", *words], cwd=ROOT,
                          check=True, text=True, stdout=subprocess.PIPE).stdout


@pytest.mark.parametrize("prefix, settings", [
    ("/usr", "etc"), ("/usr/local", "etc"), ("/opt/ptwho", "opt/ptwho/etc")])
def test_uninstall_takes_back_what_install_put_and_no_more(tmp_path, prefix, settings):
    root = tmp_path / "a root"
    neighbour = f"{prefix[1:]}/share/man/man1/other.1"
    (root / neighbour).parent.mkdir(parents=True)
    (root / neighbour).touch()
    make("install", f"DESTDIR={root}", f"PREFIX={prefix}")
    assert {name for name in files_in(root) if not f"/{name}".startswith(prefix + "/")} | {
        f"{settings}/ptwho/ptwho.conf"} == {f"{settings}/ptwho/ptwho.conf"} <= files_in(root)
    unit = (root / prefix[1:] / "lib/systemd/system/ptwho.service").read_text()
    assert f"ExecStart={prefix}/bin/ptwho collect" in unit and str(root) not in unit
    make("uninstall", f"DESTDIR={root}", f"PREFIX={prefix}")
    assert files_in(root) == {neighbour}


def test_edited_settings_outlive_install_and_uninstall(tmp_path):
    settings = tmp_path / "etc/ptwho/ptwho.conf"
    settings.parent.mkdir(parents=True)
    settings.write_text("[capture]\nbudget = 1T\n")
    make("install", f"DESTDIR={tmp_path}")
    assert "Kept" in make("uninstall", f"DESTDIR={tmp_path}")
    assert settings.read_text() == "[capture]\nbudget = 1T\n"


@pytest.mark.slow
def test_the_module_installs_without_dkms(tmp_path):
    make("install-kmod", f"DESTDIR={tmp_path}")
    module, = tmp_path.glob("lib/modules/*/updates/ptwho.ko")
    assert run("modinfo", "-F", "vermagic", module).split()[0] == module.parent.parent.name
    make("uninstall-kmod", f"DESTDIR={tmp_path}")
    assert not files_in(tmp_path)
