# SPDX-License-Identifier: MIT
"""`push` and `history --server` against real ClickHouse servers, and each host's own answers."""
import contextlib
import json
import os
import random
import re
import shutil
import sqlite3
import struct
import subprocess
import threading
import urllib.error
import urllib.request
from collections import Counter, namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import clickhouse
from harness import BUILD, ROOT, ptwho, ptwho_json
from histories import HOUR, MINUTE, ON_THE_HOUR, SECOND, at, fill, only_tiers, query, summed
from made_guests import VM
from made_machine import LOSSES, TICK, Machine

UUID = "0b5c1f6e-8f0a-4c57-9d55-6a1f0c3b7e21"
# What would end a string, a name or a comment, and what stands for a parameter, a pattern or null.
ODD_HOST = "c'); DROP TABLE ptwho.shard --\\ `é\" {x} %&=+"
ODD_VM = "' OR 1 /* \\N\t\n\r\n--\x1b[2J\udcff"
KINDS = ["host", "vm", "vcpu", "process", "cgroup", "holder"]


class Host(Machine):
    """Its first VM has the given name and UUID, and its second the odd name."""

    def __init__(self, seed, name, start, seconds, boot=1, first=None):
        """`start` is in seconds from ON_THE_HOUR."""
        self.first = first
        start = start * SECOND + SECOND // 3
        super().__init__(seed, LOSSES, ticks=4, slowness=seconds * SECOND // (4 * TICK), name=name,
                         boot=boot, date=ON_THE_HOUR + start, zero=24 * HOUR + start)

    def replace_vm(self, place):
        if place > 1:
            super().replace_vm(place)

    def send(self, kind, payload, *rest):
        number = struct.unpack_from("<Q", payload)[0]
        if kind == VM and number == 1 and self.first:
            payload = payload[:16] + struct.pack("64s40s", self.first.encode(), UUID.encode())
        if kind == VM and number == 2:
            payload = payload[:16] + struct.pack("64s40x", ODD_VM.encode(errors="surrogateescape"))
        super().send(kind, payload, *rest)


def history_of(folder, *hosts):
    """As a server will have it: without the seconds."""
    for host in hosts:
        (capture := folder.with_suffix(".ptwho")).write_bytes(host.data)
        fill(folder, capture)
    return only_tiers(folder, "minutes", "hours")


def edit(folder, tier, sql):
    for file in folder.glob(f"{tier}-*.db"):
        with contextlib.closing(sqlite3.connect(file)) as database:
            database.executescript(sql)


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """From 06:57 to 08:06. A VM starts on a, and goes on under another name on b."""
    folder = tmp_path_factory.mktemp("hosts")
    found = {
        "a": history_of(folder / "a", Host(1, "a", -180, 3900, first="web01")),
        # Its service restarts within a minute, and later the host reboots.
        "b": history_of(folder / "b", Host(2, "b", 3000, 130), Host(3, "b", 3150, 200),
                        Host(4, "b", 3760, 200, boot=2, first="web01-moved")),
        ODD_HOST: history_of(folder / "c", Host(5, ODD_HOST, -100, 230),
                             Host(6, ODD_HOST, 150, 200)),
    }
    # This one died before it had summed its last minutes.
    edit(found[ODD_HOST], "hours",
         "DELETE FROM intervals WHERE id = (SELECT max(id) FROM intervals)")
    return found


def push(url, *arguments, **options):
    return ptwho("push", "--server", url, *arguments, **options)


def stored(server, table="intervals"):
    return int(server.ask(f"SELECT count() FROM ptwho.{table}")[0][0])


def interval_count(*folders):
    return sum(query(file, "SELECT count(*) FROM intervals")[0][0]
               for folder in folders for file in folder.glob("*.db"))


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    with clickhouse.running(tmp_path_factory.mktemp("shards"), 2, tls=True) as servers:
        yield servers


@pytest.fixture(scope="module")
def current(tmp_path_factory):
    with clickhouse.running(tmp_path_factory.mktemp("chdb"), kind=clickhouse.CurrentEngine) as one:
        yield one


@pytest.fixture(params=["shards", pytest.param("current", marks=pytest.mark.slow)])
def servers(request):
    return request.getfixturevalue(request.param)


def cleared(servers):
    for server in servers:
        server.has_fleet = False
        server.ask("DROP DATABASE IF EXISTS ptwho")
        push(server.url, "--create")
    return servers


@pytest.fixture
def empty(servers):
    """Servers that have the tables and no rows."""
    return cleared(servers)


@pytest.fixture
def fleet(servers, hosts):
    """A server that has all hosts, for tests that only ask. They share its rows."""
    if not getattr(servers[0], "has_fleet", False):
        cleared(servers)
        for folder in hosts.values():
            push(servers[0].url, folder)
        servers[0].has_fleet = True
    return servers[-1]


Request = namedtuple("Request", "path headers body")


def forward(server, request):
    try:
        with clickhouse.without_proxy.open(urllib.request.Request(
                server.url + request.path, request.body, request.headers), timeout=300) as answer:
            return answer.status, answer.read()
    except urllib.error.HTTPError as error:
        return error.status, error.read()


@contextlib.contextmanager
def serving(respond):
    """Gives a URL. `respond` returns a status and a body, or None to hang up."""
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if answer := respond(Request(self.path, dict(self.headers), body)):
                self.send_response_only(answer[0])
                self.end_headers()
                self.wfile.write(answer[1])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def figures(answers):
    """The sums of several answers' rows. The VM that migrates has one name here."""
    sums = Counter()
    for answer in answers:
        sums["total"] += answer["total"]
        for row in answer["rows"]:
            name = tuple("migrant" if str(row.get(key)).startswith("web01") else row.get(key)
                         for key in ("what", "vm", "vm_id", "vcpu", "comm", "cgroup", "holder_vm"))
            place = None if row.get("vm_id") == UUID else row["host"]
            for field in "time", "steal", "throttled", "exits", "switches", "stalls", "vmm_time":
                sums[place, name, field] += row.get(field) or 0
    return +sums


def check_sums(server, hosts, kinds=KINDS):
    for kind in kinds:
        own = figures(ptwho_json("history", "--by", kind, folder) for folder in hosts.values())
        assert len(own) > 3
        assert figures([ptwho_json("history", "--by", kind, "--server", server.url)]) == own, kind


def in_order(stalls):
    """Two vCPUs may stall for the very same time. Only a host knows its captures."""
    return sorted((dict(row, capture=None) for row in stalls),
                  key=lambda row: (-row["time"], row["start"], row["host"], row["vcpu_tid"]))


def test_a_fleet_answers_with_the_sum_of_its_hosts(servers, fleet, hosts):
    assert stored(fleet) == interval_count(*hosts.values())
    check_sums(fleet, hosts)

    def stalls(*source):
        return in_order(ptwho_json("history", "--by", "stall", "--limit", 150, *source)["rows"])

    own = [row for folder in hosts.values() for row in stalls(folder)]
    assert len(own) > 150
    for server in servers:
        assert stalls("--server", server.url) == in_order(own)[:150]


def outcome(*arguments):
    done = subprocess.run([BUILD / "ptwho", "history", "--json", *map(str, arguments)], text=True,
                          capture_output=True)
    if done.returncode:
        assert "has no data for that time" in done.stderr
        return None
    answer = json.loads(done.stdout)
    if answer["by"] == "stall":
        answer["rows"] = in_order(answer["rows"])
    return answer, done.stderr


def random_question(dice, first, last):
    def moment():
        date = dice.choice([first, last, ON_THE_HOUR, ON_THE_HOUR + HOUR,
                            dice.randrange(first, last)])
        date += dice.randrange(-2, 3) * MINUTE
        return date - date % dice.choice([SECOND, MINUTE])

    start, end = sorted([moment(), moment()])
    kind = dice.choice([*KINDS, "stall"])
    trend = dice.choice([[], [], ["--step", "2m"], ["--step", "7m"], ["--step", "1h"],
                         ["--compare", "3m"]])
    selection = dice.choice([[], [], ["--vm", "web*"], ["--comm", "backup"], ["--pid", 21],
                             ["--cgroup", "/machine.slice/a.scope"]])
    return ["--by", kind, "--from", at(start), "--to", at(end + MINUTE), *selection,
            *dice.choice([[], ["--limit", 3]]), *(trend if kind != "stall" else [])]


@pytest.mark.parametrize("rounds", [2, pytest.param(40, marks=pytest.mark.slow)])
def test_any_question_about_a_host_gets_its_own_answer(fleet, hosts, rounds):
    dice, answered = random.Random(rounds), 0
    for name, folder in hosts.items():
        whole = ptwho_json("history", folder)
        for _ in range(rounds):
            question = random_question(dice, whole["start"], whole["end"])
            own = outcome(*question, folder)
            assert outcome(*question, "--host", name, "--server", fleet.url) == own, question
            answered += bool(own and own[0]["rows"])
    assert answered > rounds


def test_a_vm_is_followed_from_host_to_host(fleet, hosts):
    row, = ptwho_json("history", "--server", fleet.url, "--vm", UUID)["rows"]
    own = [row for name in "ab" for row in ptwho_json("history", hosts[name], "--vm", UUID)["rows"]]
    assert len(own) == 2 and summed(own, [], ["time", "steal"]) == summed([row], [],
                                                                          ["time", "steal"])
    assert (row["vm"], row["host"], row["hosts"]) == ("web01-moved", "b", "a,b")
    for kind in "vm", "vcpu", "process":
        by_id, by_old_name = ([(row["hosts"], row["time"]) for row in ptwho_json(
            "history", "--server", fleet.url, "--by", kind, "--vm", name)["rows"]
            if row["hosts"] != "b"] for name in (UUID, "web01"))
        assert by_id == by_old_name and "a,b" in dict(by_id)


def statements_under(heading):
    section = (ROOT / "docs/fleet.md").read_text().split(f"# {heading}\n")[1].split("\n#")[0]
    return re.findall(r"```sql\n(.*?)```", section, re.S)


def test_the_queries_of_the_manual_run(fleet, hosts):
    now = f"toDateTime({(ON_THE_HOUR + HOUR + 10 * MINUTE) // SECOND})"
    queries = statements_under("Queries for dashboards")
    answers = [fleet.ask(sql.replace("now()", now)) for sql in queries]
    assert len(answers) >= 4 and all(answers)
    own = figures(ptwho_json("history", only_tiers(folder, "hours")) for folder in hosts.values())
    steal = sum(float(row[-1]) for row in answers[0])
    assert steal * SECOND == pytest.approx(sum(own[key] for key in own if key[-1] == "steal"))


def test_a_shard_that_is_killed_midway_costs_nothing_and_doubles_nothing(shards, hosts):
    first, second = cleared(shards)
    inserts = []

    def respond(request):
        """The second insert finds the shard dead. The third is stored, but its answer is lost."""
        if "INSERT" in request.path:
            inserts.append(request)
            if len(inserts) == 2:
                second.kill()
        answer = forward(first, request)
        return None if "INSERT" in request.path and len(inserts) == 3 else answer

    for folder in hosts.values():
        push(first.url, only_tiers(folder, "hours"))
    assert stored(first, "shard") and stored(second, "shard")
    name = second.ask("SELECT any(hex(host)) FROM ptwho.shard")[0][0]
    cleared(shards)
    with serving(respond) as url:
        folder = hosts[bytes.fromhex(name).decode()]
        try:
            assert "sent" in push(url, folder, status=1).stderr
            assert "a shard does not answer" in ptwho("history", "--server", url, status=1).stderr
        finally:
            second.restart()
        assert 0 < stored(first) < interval_count(folder)
        assert "try again" in push(url, folder, status=1).stderr
        for folder in hosts.values():
            push(url, folder)
    assert stored(first) == interval_count(*hosts.values())
    check_sums(second, hosts, ["vm", "process"])


def test_an_insert_that_arrives_twice_counts_once(empty, hosts):
    """As when a push gives up on an insert, and the next sends it again before it is stored."""
    for server in empty:
        server.ask("SYSTEM STOP MERGES")

    def respond(request):
        if "INSERT" in request.path:
            forward(empty[0], request)
        return forward(empty[0], request)

    with serving(respond) as url:
        for folder in hosts.values():
            push(url, folder)
    assert stored(empty[0]) == 2 * interval_count(*hosts.values())
    check_sums(empty[-1], hosts, ["vm", "holder"])
    assert "no minute or hour that the server lacks" in push(empty[0].url, hosts["b"]).stderr
    for server in empty:
        server.ask("SYSTEM START MERGES")


def test_without_its_minutes_a_range_is_widened_to_hours(empty, hosts):
    push(empty[0].url, "--minutes", "1d", hosts["a"])
    hours = only_tiers(hosts["a"], "hours")
    assert stored(empty[0]) == interval_count(hours)
    question = "--from", at(ON_THE_HOUR + 10 * MINUTE), "--step", "5m"
    answer = outcome(*question, "--server", empty[0].url)
    assert answer == outcome(*question, hours) and "widened" in answer[1]


def test_minutes_that_are_summed_during_a_question_count_once(empty, hosts):
    """The plan takes the minutes, since there are no hours yet. Those come before the sums."""
    push(empty[0].url, minutes := only_tiers(hosts["a"], "minutes"))

    def respond(request):
        if "FINAL" in request.path:
            push(empty[0].url, hosts["a"])
        return forward(empty[0], request)

    with serving(respond) as url:
        assert outcome("--server", url) == outcome(minutes)
    assert stored(empty[0]) == interval_count(hosts["a"])


def test_names_and_options_stay_out_of_sql(empty, hosts):
    statements = []

    def respond(request):
        statements.append(request.path if "query=" in request.path else request.body)
        return forward(empty[0], request)

    def sql_of(*command):
        statements.clear()
        with serving(respond) as url:
            return ptwho(*command, "--server", url).stdout, set(statements)

    assert sql_of("push", hosts[ODD_HOST])[1] == sql_of("push", hosts["a"])[1]
    question = "history", "--json", "--by", "vcpu"
    text, odd = sql_of(*question, "--host", ODD_HOST, "--vm", ODD_VM, "--step", "1m", "--limit", 7)
    assert odd == sql_of(*question, "--host", "a", "--vm", "web01", "--step", "5m", "--limit", 2,
                         "--from", "-30m")[1]
    assert {(row["host"], row["vm"]) for row in json.loads(text)["rows"]} == {
        (ODD_HOST, ODD_VM.replace("\udcff", "\\xff"))}
    table = ptwho("history", "--server", empty[0].url).stdout
    assert "' OR 1" in table and "\x1b" not in table


@pytest.mark.slow
@pytest.mark.parametrize("date, status", [(MINUTE, 0), (150 * 365 * 24 * HOUR, 1)])
def test_a_clock_that_is_far_off(empty, tmp_path, date, status):
    """A host without a clock begins in 1970."""
    folder = history_of(tmp_path / "far", Machine(7, slowness=3000, date=date))
    said = push(empty[0].url, folder, status=status).stderr
    if status:
        assert "end with 2105" in said and not stored(empty[0])
    else:
        assert outcome("--server", empty[0].url, "--step", "1m") == outcome(folder, "--step", "1m")


@pytest.mark.slow
def test_the_manuals_retention_deletes_the_minutes(empty, hosts):
    drop, ttl = statements_under("Retention")
    is_current = isinstance(empty[0], clickhouse.CurrentEngine)
    for sql in [drop, ttl] if is_current else [drop]:
        assert "sent" in push(empty[0].url, hosts["b"]).stderr
        if is_current:
            sql = sql.replace("shard", "intervals").replace("420 DAY", "20000 DAY")
        for server in empty:
            server.ask(sql + " SETTINGS mutations_sync = 1" * is_current)
        assert stored(empty[0]) == interval_count(only_tiers(hosts["b"], "hours"))


def account(folder, name, password=clickhouse.PASSWORD, form="{}:{}\n"):
    (folder / "account").write_text(form.format(name, password), encoding="utf-8", newline="")
    return "--credentials", folder / "account"


def test_https_checks_the_certificate_and_the_account(shards, hosts, tmp_path):
    server, other = cleared(shards)
    url = f"https://127.0.0.1:{server.https}"
    trust = "--ca-file", server.folder / "certificate.pem"

    def refusal(*arguments):
        said = push(*arguments, hosts["b"], status=1).stderr
        assert "s3cret" not in said and not stored(server)
        return said

    assert "--ca-file" in refusal(url, *account(tmp_path, "writer"))
    assert "--ca-file" in refusal(url, "--ca-file", other.folder / "certificate.pem")
    assert "check the name" in refusal(url.replace("127.0.0.1", "localhost"), *trust)
    assert "in PEM" in refusal(url, "--ca-file", tmp_path / "account")
    assert "refuses the account" in refusal(url, *trust, *account(tmp_path, "writer", "s3cret"))
    assert "refuses the account" in refusal(url, *trust, *account(tmp_path, "nobody"))
    assert "may not do that" in refusal(url, *trust, *account(tmp_path, "reader"))

    push(url, *trust, *account(tmp_path, "writer", form="\ufeff{}:{}\r\n\r\n"), hosts["b"])
    assert outcome("--server", url, *trust, *account(tmp_path, "reader")) == outcome(hosts["b"])


@pytest.mark.parametrize("content, cause", [
    (b"s3cret\n", "USER:PASSWORD"), (b"a:s3cret\nb:c\n", "one line"), (b"", "USER:PASSWORD"),
    ("a:s3cret".encode("utf-16"), "UTF-8"), (b"a:s3cret" * 200, "longer than")])
def test_bad_credentials_are_explained_and_never_shown(tmp_path, content, cause):
    (tmp_path / "account").write_bytes(content)
    with serving(lambda request: None) as url:
        said = push(url, "--credentials", tmp_path / "account", tmp_path, status=1).stderr
    assert cause in said and "s3cret" not in said


@pytest.mark.parametrize("arguments, cause", [
    (["push"], "--server URL"), (["push", "--server", "127.0.0.1:{port}"], "such as https://"),
    (["push", "--server", "ftp://127.0.0.1:{port}"], "such as https://"),
    (["push", "--server", "http://a:s3cret@127.0.0.1:{port}"], "--credentials"),
    (["history", "--server", "{url}/?password=s3cret"], "--credentials"),
    (["history", "--server", "{url}", "."], "or --server"),
    (["history", "--credentials", "account"], "need --server")])
def test_usage_errors(arguments, cause):
    with serving(lambda request: None) as url:
        words = [word.format(url=url, port=url.split(":")[-1]) for word in arguments]
        said = ptwho(*words, status=2).stderr
    assert cause in said and "s3cret" not in said


@pytest.mark.parametrize("answer, cause", [
    ((200, b"<html>Welcome</html>"), "is this ClickHouse"), ((404, b"no"), "is this ClickHouse"),
    ((200, b"\xff" * 5000), "is this ClickHouse"), ((302, b""), "redirects"), (None, "try again")])
def test_another_kind_of_server_is_told_apart(hosts, answer, cause):
    with serving(lambda request: answer) as url:
        assert cause in push(url, hosts["b"], status=1).stderr
        assert cause in ptwho("history", "--server", url, status=1).stderr


def test_a_server_that_takes_all_or_hangs_has_not_stored_it(hosts):
    with serving(lambda request: (200, b"")) as url:
        assert "no answer" in push(url, hosts["b"], status=1).stderr
    done = threading.Event()
    with serving(lambda request: done.wait() and None) as url:
        try:
            assert "--timeout" in push(url, "--timeout", "100ms", hosts["b"], status=1).stderr
        finally:
            done.set()


def test_missing_tables_hosts_and_files_are_explained(shards, hosts, tmp_path):
    server, _ = cleared(shards)
    assert "no history" in ptwho("history", "--server", server.url, status=1).stderr
    assert "No such file" in push(server.url, tmp_path / "none", status=1).stderr
    assert "holds no history" in push(server.url, tmp_path, status=1).stderr
    folder = shutil.copytree(hosts["b"], tmp_path / "b")
    next(folder.glob("hours-*")).write_bytes(b"rubbish" * 1000)
    assert "is corrupt" in push(server.url, folder, status=1).stderr
    assert stored(server) == interval_count(only_tiers(folder, "minutes"))
    server.ask("DROP DATABASE ptwho")
    assert "push --create" in ptwho("history", "--server", server.url, status=1).stderr


def test_one_server_needs_no_set_up(hosts, tmp_path):
    with clickhouse.running(tmp_path) as (server,):
        for folder in hosts.values():
            push(server.url, folder)
        check_sums(server, hosts, ["vm"])


def test_a_member_of_the_group_pushes_while_a_file_is_being_written(shards, hosts):
    if os.geteuid():
        pytest.skip("only root can become another user")
    server, _ = cleared(shards)
    with TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        folder = shutil.copytree(hosts["b"], Path(name) / "history")
        folder.chmod(0o750)
        for path in folder, *folder.iterdir():
            os.chown(path, 0, 4242)
        command = ["setpriv", "--reuid=4241", "--regid=4241", shutil.copy(BUILD / "ptwho", name),
                   "push", "--server", server.url, folder]
        with contextlib.closing(sqlite3.connect(next(folder.glob("minutes-*")))) as writer:
            writer.executescript("PRAGMA journal_mode = WAL; DELETE FROM intervals WHERE id = 1;"
                                 "BEGIN; DELETE FROM intervals")
            assert subprocess.run([command[0], "--clear-groups", *command[1:]]).returncode == 5
            subprocess.run([command[0], "--groups=4242", *command[1:]], check=True)
    assert stored(server) == interval_count(hosts["b"]) - 1


def test_only_a_command_with_a_server_loads_libcurl(hosts, tmp_path):
    def loads_it(*arguments):
        return b"libcurl" in subprocess.run([BUILD / "ptwho", *arguments], capture_output=True,
                                            env=dict(os.environ, LD_DEBUG="files")).stderr

    assert not loads_it("history", hosts["b"])
    assert not loads_it("collect", "--replay", ROOT / "tests/data/format-1.ptwho", "--set",
                        f"history.directory={tmp_path}")
    with serving(lambda request: None) as url:
        assert loads_it("history", "--server", url)
