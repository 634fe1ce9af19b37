# SPDX-License-Identifier: MIT
"""Two readers of `export --format pprof`: protoc with pprof's schema, and Google's pprof itself."""
import ast
import collections
import functools
import gzip
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import ptwho
from rig.machine import apt, cache

GOPATH = Path("/usr/share/gocode")
SOURCE = GOPATH / "src/github.com/google/pprof"

Frame = collections.namedtuple("Frame", "name source line symbol")
Location = collections.namedtuple("Location", "file frames")  # the innermost frame first
Sample = collections.namedtuple("Sample", "locations values labels")


def parse(lines):
    """Protobuf's text format, as lists of values by field."""
    fields = collections.defaultdict(list)
    for line in lines:
        name, _, value = line.strip().partition(" ")
        if name == "}":
            break
        if value == "{":
            fields[name].append(parse(lines))
        elif value.startswith('"'):
            fields[name[:-1]].append(ast.literal_eval("b" + value).decode())
        else:
            fields[name[:-1]].append(value == "true" or int(value))
    return fields


def one(message, field):
    return (message[field] or [0])[0]


class Profile:
    def __init__(self, path):
        if not (shutil.which("protoc") and SOURCE.exists()):
            pytest.skip("protoc or pprof's source is not installed; run make deps")
        text = subprocess.check_output(
            ["protoc", "--decode=perftools.profiles.Profile", f"-I{SOURCE}/proto", "profile.proto"],
            input=gzip.decompress(path.read_bytes())).decode()
        self.fields = fields = parse(iter(text.splitlines()))
        assert fields["string_table"][0] == ""

        def string(message, field):
            return fields["string_table"][one(message, field)]

        def by_id(field, read):
            table = {one(message, "id"): read(message) for message in fields[field]}
            assert len(table) == len(fields[field]) and 0 not in table
            return table

        files = by_id("mapping", lambda it: string(it, "filename"))
        functions = by_id("function", lambda it: Frame(string(it, "name"), string(it, "filename"),
                                                       0, string(it, "system_name")))
        locations = by_id("location", lambda it: Location(files[one(it, "mapping_id")], tuple(
            functions[one(line, "function_id")]._replace(line=one(line, "line"))
            for line in it["line"])))
        self.units = {string(it, "type"): string(it, "unit") for it in fields["sample_type"]}
        self.samples = [Sample([locations[number] for number in it["location_id"]],
                               dict(zip(self.units, it["value"], strict=True)),
                               {string(tag, "key"): string(tag, "str") for tag in it["label"]})
                        for it in fields["sample"]]

    def sums(self, value, key):
        """Of one sample type, by key(sample). Sums of 0 are left out."""
        sums = collections.Counter()
        for sample in self.samples:
            sums[key(sample)] += sample.values[value]
        return +sums


def names(sample):
    """From the outermost frame inwards."""
    return [frame.name for location in sample.locations for frame in location.frames][::-1]


def export(folder, *arguments, **options):
    ptwho("export", "--format", "pprof", "-o", folder / "profile.pb.gz", *arguments, **options)
    return folder / "profile.pb.gz"


def build(folder):
    """Go takes 450 MB, so it is not installed, and stays only for this."""
    tools = folder / "tools"
    apt.Suites(tools, "bookworm").unpack(["golang-1.19-go", "golang-1.19-src"], tools)
    subprocess.run([tools / "usr/lib/go-1.19/bin/go", "build", "-o", folder / "pprof", "."],
                   cwd=SOURCE, check=True,
                   env=dict(os.environ, GO111MODULE="off", GOPATH=GOPATH, CGO_ENABLED="0",
                            GOROOT=tools / "usr/lib/go-1.19", GOCACHE=tools / "cache"))
    shutil.rmtree(tools)


@functools.cache
def program():
    if not SOURCE.exists():
        pytest.skip("pprof's source is not installed; run make deps")
    return cache.entry("pprof", cache.digest(*sorted(SOURCE.rglob("*.go"))), build, 1) / "pprof"


def pprof(*arguments):
    """Its output. It must have nothing to complain of."""
    done = subprocess.run([program(), *arguments], capture_output=True, text=True, check=True)
    assert done.stderr == ""
    return done.stdout


def top(path, *options):
    """The total, and each line's flat and cumulative values by its name."""
    text = pprof("-top", "-nodefraction=0", "-nodecount=1000000", "-unit=ns", *options, path)
    rows = re.findall(r"^ *(\d+)(?:ns)? +\S+% +\S+% +(\d+)(?:ns)? +\S+% +(.*)", text, re.M)
    return (int(re.search(r"accounting for (\d+)", text)[1]),
            {name: (int(flat), int(cumulative)) for flat, cumulative, name in rows})
