# SPDX-License-Identifier: MIT
"""What the collector's tests share."""
import json
import re
import signal
import subprocess
import time
from decimal import Decimal

from harness import BUILD

SAMPLE = re.compile(r"ptwho_(\w+)(?:\{(.*)\})? (\S+)")
IN_SECONDS = re.compile(r"_seconds(_total|_sum)?$")
LABEL = re.compile(r'\w+="((?:[^"\\]|\\.)*)"')


def read_metrics(path):
    """From a name without `ptwho_`, or (name, label values...), to its value. Seconds are in ns."""
    metrics = {}
    for line in path.read_text().split("\n")[:-1]:
        if not line.startswith("#"):
            name, labels, value = SAMPLE.fullmatch(line).groups()
            key = (name, *LABEL.findall(labels)) if labels else name
            assert key not in metrics
            metrics[key] = int(Decimal(value) * (10**9 if IN_SECONDS.search(name) else 1))
    return metrics


def simulate(path, exact=1, **plan):
    """Writes a made-up host's capture, and returns what really ran. See bench/simulate.c."""
    words = [f"{name}={value}" for name, value in dict(plan, exact=exact).items()]
    return json.loads(subprocess.check_output([BUILD / "tests/bench/simulate", path, *words]))


def eventually(condition, seconds=90):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.03)
    return value


class Collector:
    """`ptwho collect --replay`, with all its files in `folder`. Use it in a with statement."""

    def __init__(self, folder, replay, *options, env=None, **settings):
        self.folder, self.config, self.log = folder, folder / "ptwho.conf", folder / "log"
        self.captures, self.socket = folder / "captures", folder / "socket"
        self.metrics_file = folder / "ptwho.prom"
        self.settings = {
            "capture": {"directory": self.captures, "keep_free": 0},
            "recorder": {"directory": folder / "snapshots"},
            "metrics": {"file": self.metrics_file, "interval": "1s"},
            "control": {"socket": self.socket}}
        self.configure(**settings)
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [BUILD / "ptwho", "collect", "--config", self.config, "--replay", replay,
                 *map(str, options)], stderr=log, env=env)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def configure(self, **settings):
        for section, values in settings.items():
            self.settings.setdefault(section, {}).update(values)
        self.config.write_text("".join(
            f"[{section}]\n" + "".join(f"{name} = {value}\n" for name, value in values.items())
            for section, values in self.settings.items()))

    def reload(self, **settings):
        self.configure(**settings)
        self.process.send_signal(signal.SIGHUP)

    def until(self, condition):
        def holds():
            running, value = self.process.poll() is None, condition()
            assert value or running, self.log.read_text()
            return value
        return eventually(holds)

    def says(self, words):
        self.until(lambda: words in self.log.read_text())

    def metrics(self):
        self.until(self.metrics_file.exists)
        return read_metrics(self.metrics_file)

    def files(self):
        return sorted(self.captures.glob("capture-*.ptwho"))

    def wait(self, status=0):
        assert self.process.wait(120) == status, self.log.read_text()
        return self

    def stop(self):
        self.process.terminate()
        return self.wait()
