# SPDX-License-Identifier: MIT
"""Headless Chromium, driven by the DevTools protocol over a pair of pipes."""
import base64
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

QUIET = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
         "--disable-background-networking", "--disable-component-update", "--hide-scrollbars"]


class Browser:
    """One tab. `requests` and `errors` hold what the page asked for and what it got wrong."""

    def __init__(self, profile):
        program = shutil.which(os.environ.get("PTWHO_CHROMIUM", "chromium"))
        if not program:
            pytest.skip("chromium is not installed; run make deps, or set PTWHO_CHROMIUM")
        sandbox = ["--no-sandbox"] * (os.geteuid() == 0)
        # Chromium wants its pipes as descriptors 3 and 4.
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh", program, *QUIET,
             *sandbox, f"--user-data-dir={profile}", "--remote-debugging-pipe", "about:blank"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.unread, self.calls, self.session, self.events = b"", 0, {}, []
        tab = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **tab)
        for domain in "Page", "Runtime", "Network", "Log":
            self.call(f"{domain}.enable")

    def receive(self):
        while b"\0" not in self.unread:
            more = self.process.stdout.read1()
            assert more, "Chromium has exited"
            self.unread += more
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **params):
        self.calls += 1
        request = {"id": self.calls, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while (reply := self.receive()).get("id") != self.calls:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def heard(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    @property
    def requests(self):
        return [event["request"]["url"] for event in self.heard("Network.requestWillBeSent")]

    @property
    def errors(self):
        return self.heard("Runtime.exceptionThrown", "Log.entryAdded")

    def open(self, path, width=1200, height=900):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height,
                  deviceScaleFactor=1, mobile=False)
        self.events = []
        assert "errorText" not in self.call("Page.navigate", url=Path(path).resolve().as_uri())
        while not (self.requests and self.heard("Page.loadEventFired")):
            self.receive()

    def value(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True,
                          awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def mouse(self, kind, x, y, **more):
        self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, **more)
        self.value("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def screenshot(self, **options):
        return base64.b64decode(self.call("Page.captureScreenshot", **options)["data"])

    def close(self):
        self.session = {}
        self.call("Browser.close")
        self.process.communicate(timeout=60)
