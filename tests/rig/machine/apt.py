# SPDX-License-Identifier: MIT
"""Downloads from the Debian mirror that apt is set up to use, leaving apt's own state alone."""
import getpass
import re
from pathlib import Path

from .host import RigError, tool

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
NO_SANDBOX = f"-oAPT::Sandbox::User={getpass.getuser()}"
RETRIES = "-oAcquire::Retries=3"


def mirror(security: bool = False) -> str:
    """The address of Debian's main or security archive, ending in a slash."""
    listing = tool("apt-get", "indextargets", "--no-release-info", "--format",
                   "$(REPO_URI) $(RELEASE)", "Component: main").decode()
    sources = [line.split() for line in listing.splitlines()]
    # Other vendors name their suites after Debian's releases too, but have no -updates.
    for suffix in ("-security",) if security else ("-updates", ""):
        for address, suite in sources:
            if re.fullmatch(f"(bookworm|trixie|(old)*stable){suffix}", suite):
                return address
    raise RigError(f"apt's sources lack Debian's {'security' if security else 'main'} archive, "
                   "from which the rig takes its simulator and kernels")


def download_file(path: str, sha256: str, target: Path) -> None:
    tool("/usr/lib/apt/apt-helper", NO_SANDBOX, RETRIES, "download-file", mirror() + path, target,
         f"SHA256:{sha256}")


class Suites:
    """An apt of its own, in `folder`, that knows these suites and has nothing installed."""

    def __init__(self, folder: Path, *suites: str) -> None:
        self.folder = folder
        (folder / "lists/partial").mkdir(parents=True)
        (folder / "status").touch()
        (folder / "sources.list").write_text("".join(
            f"deb [arch=amd64 signed-by={KEYRING}] {mirror(suite.endswith('-security'))} "
            f"{suite} main\n" for suite in suites))
        self.options = [
            NO_SANDBOX, RETRIES, f"-oDir::Etc::SourceList={folder}/sources.list",
            "-oDir::Etc::SourceParts=/dev/null", f"-oDir::State::Lists={folder}/lists",
            "-oDir::Etc::Preferences=/dev/null", "-oDir::Etc::PreferencesParts=/dev/null",
            f"-oDir::State::Status={folder}/status", f"-oDir::Cache={folder}",
            "-oDir::Cache::pkgcache=pkgcache.bin", "-oAcquire::Languages=none"]
        # Backports are chosen only on request.
        self.options += [f"-oAPT::Default-Release={suite}" for suite in suites
                         if suite.endswith("-backports")]
        tool("apt-get", *self.options, "--error-on=any", "update")

    def depends(self, package: str, pattern: str) -> list[str]:
        """Those of the package's direct dependencies whose names start with the pattern."""
        listing = tool("apt-cache", *self.options, "--important", "depends", package).decode()
        return re.findall(rf"Depends: ((?:{pattern})\S*)", listing)

    def closure(self, *packages: str) -> list[str]:
        """The packages, and all that installing them would bring."""
        plan = tool("apt-get", *self.options, "--simulate", "--no-install-recommends", "install",
                    *packages).decode()
        return re.findall(r"^Inst (\S+)", plan, re.MULTILINE)

    def unpack(self, packages: list[str], target: Path) -> None:
        tool("apt-get", *self.options, "download", *packages, cwd=self.folder)
        for archive in self.folder.glob("*.deb"):
            tool("dpkg-deb", "--extract", archive, target)
            archive.unlink()
