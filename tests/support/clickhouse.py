# SPDX-License-Identifier: MIT
"""Real ClickHouse servers on loopback: Debian's, and the current engine in npm's chdb."""
import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "ptwho-clickhouse"
CHDB = "@chdb/lib-linux-x64-gnu@26.7.3-stable.1"
ZONE = "Asia/Kathmandu"  # not whole hours from UTC, so that any use of it would show
PASSWORD = "s3cret: #;'\\ é"

SETTINGS = """<yandex>
<logger><level>warning</level><log>{folder}/log</log></logger>
<listen_host>127.0.0.1</listen_host>
<http_port>{http}</http_port><tcp_port>{tcp}</tcp_port>
<path>{folder}/</path><tmp_path>{folder}/tmp/</tmp_path>
<mark_cache_size>268435456</mark_cache_size>
<timezone>{zone}</timezone>
<query_log><database>system</database><table>query_log</table></query_log>
<users_config>{folder}/users.xml</users_config>
{more}
</yandex>"""

ACCOUNT = """<{0}><password>{1}</password><profile>{2}</profile><quota>default</quota>
<networks><ip>127.0.0.1</ip></networks></{0}>"""

USERS = f"""<yandex>
<profiles><default><max_memory_usage>2000000000</max_memory_usage>
<log_queries>1</log_queries></default><reader><readonly>2</readonly></reader></profiles>
<quotas><default/></quotas>
<users>{ACCOUNT.format("default", "", "default")}{ACCOUNT.format("writer", PASSWORD, "default")}
{ACCOUNT.format("reader", PASSWORD, "reader")}</users>
</yandex>"""

TLS = """<https_port>{port}</https_port><openSSL><server>
<certificateFile>{folder}/certificate.pem</certificateFile>
<privateKeyFile>{folder}/key.pem</privateKeyFile><verificationMode>none</verificationMode>
</server></openSSL>"""

without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def cached(name, fetch):
    folder = CACHE / name
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            (Path(scratch) / name).mkdir()
            done = subprocess.run(fetch, shell=True, cwd=Path(scratch) / name, text=True,
                                  capture_output=True)
            if done.returncode:
                pytest.skip(f"cannot fetch {name}: {done.stderr[-300:]}")
            if not folder.exists():
                (Path(scratch) / name).rename(folder)
    return folder


def debians_program():
    """Installing clickhouse-server would start a server, so it is only unpacked."""
    version = subprocess.getoutput("dpkg-query -W -f '${Version}' clickhouse-common 2>/dev/null")
    if not version:
        pytest.skip("ClickHouse is not installed; run make deps")
    fetch = f"apt-get download clickhouse-server={version} && dpkg-deb -x *.deb ."
    return cached(f"server-{version}", fetch) / "usr/sbin/clickhouse-server"


def reserved_port():
    """A socket that keeps a port ours, also while its server is down. The server can share it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


class Server:
    def __init__(self, folder):
        self.folder, self.process = folder, None
        self.holders = [reserved_port() for _ in range(3)]
        self.http, self.https, self.tcp = (each.getsockname()[1] for each in self.holders)
        self.url = f"http://127.0.0.1:{self.http}"
        folder.mkdir()

    def configure(self, shards=(), tls=False):
        more = "".join(f"<shard><replica><host>127.0.0.1</host><port>{shard.tcp}</port></replica>"
                       "</shard>" for shard in shards)
        more = more and f"<remote_servers><ptwho>{more}</ptwho></remote_servers>"
        if tls:
            subprocess.run("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "
                           "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem "
                           "-out certificate.pem".split(), cwd=self.folder, check=True,
                           capture_output=True)
            more += TLS.format(port=self.https, folder=self.folder)
        (self.folder / "users.xml").write_text(USERS, encoding="utf-8")
        (self.folder / "config.xml").write_text(SETTINGS.format(more=more, zone=ZONE, **vars(self)))

    def command(self):
        return [debians_program(), f"--config-file={self.folder}/config.xml"]

    def start(self):
        with open(self.folder / "output", "w") as output:
            self.process = subprocess.Popen(["setpriv", "--pdeathsig", "KILL", *self.command()],
                                            cwd=self.folder, stdout=output, stderr=output)

    def wait(self):
        deadline = time.monotonic() + 180
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                return self.ask("SELECT 1")
            except OSError:
                time.sleep(0.05)
        raise AssertionError((self.folder / "output").read_text())

    def restart(self):
        self.kill()
        self.start()
        self.wait()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def ask(self, sql):
        """The rows of the answer, as lists of texts."""
        try:
            with without_proxy.open(self.url, sql.encode(), timeout=1200) as answer:
                return [line.split("\t") for line in answer.read().decode().split("\n")[:-1]]
        except urllib.error.HTTPError as error:
            raise AssertionError(error.read().decode()) from None


class CurrentEngine(Server):
    def command(self):
        if not shutil.which("npm"):
            pytest.skip("a current ClickHouse comes from npm, which is not installed")
        folder = cached(CHDB.replace("/", "-"), f"npm pack {CHDB} && tar xf *.tgz && rm *.tgz")
        return [sys.executable, Path(__file__).with_name("chdb_server.py"),
                folder / "package/libchdb.so", str(self.http)]


@contextlib.contextmanager
def running(folder, count=1, kind=Server, tls=False):
    """Several servers are the shards of one cluster."""
    servers = [kind(folder / f"server{nth}") for nth in range(count)]
    try:
        for server in servers:
            server.configure(servers if count > 1 else (), tls)
            server.start()
        for server in servers:
            server.wait()
        yield servers
    finally:
        for server in servers:
            server.kill()
            for holder in server.holders:
                holder.close()
