# SPDX-License-Identifier: MIT
"""Metrics, as promtool, node-exporter and Prometheus read them. The servers are on loopback."""
import contextlib
import json
import re
import shutil
import socket
import subprocess
import urllib.parse
import urllib.request

import pytest

from collecting import Collector, eventually, read_metrics, simulate
from harness import ROOT, ptwho
from made import Recorder, Thread

RULES = ROOT / "data/ptwho.rules.yml"
MS = 10**6
# As the kernel has them, and as Prometheus should.
NAMES = {'say "hi"': 'say "hi"', "two\nlines": "two\nlines", "back\\n": "back\\n",
         "bad\udcff": "bad\\xff", "a,b}{c=": "a,b}{c=", "größe": "größe", "cr\rtab\t": "cr\rtab\t"}


def need(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def metrics_of(folder, names, *settings):
    """Each (name, ms) runs in turn."""
    threads = [Thread(100 + nth, name, 0x10000 * (1 + nth)) for nth, (name, _) in enumerate(names)]
    host, time = Recorder(name='la"b'), 0
    host.start(threads[0])
    for thread, (_, ms) in zip(threads, names):
        if time:
            host.run(time, thread)
        time += ms * MS
    (folder / "names.ptwho").write_bytes(host.finish(time))
    ptwho("collect", "--replay", folder / "names.ptwho",
          *(f"--set=metrics.{setting}" for setting in (f"file={folder}/names.prom", *settings)))
    return folder / "names.prom"


def awkward_metrics(folder):
    """The last two would print like others, and one series twice spoils the whole file."""
    return metrics_of(folder, [(name, 1) for name in (*NAMES, "bad\\xff", "(others)")])


def test_promtool_accepts_awkward_names(tmp_path):
    file = awkward_metrics(tmp_path)
    subprocess.run([need("promtool"), "check", "metrics"], input=file.read_bytes(), check=True)
    assert file.stat().st_mode & 0o777 == 0o644
    assert sorted(path.name for path in tmp_path.iterdir()) == ["names.prom", "names.ptwho"]


def test_past_the_cap_the_busiest_keep_their_names(tmp_path):
    file = metrics_of(tmp_path, [("a", 1), ("b", 9), ("c", 2), ("d", 7), ("b", 1)],
                      "max-processes=2")
    assert {key[2]: value for key, value in read_metrics(file).items()
            if key[0] == "process_seconds_total"} == {"b": 10 * MS, "d": 7 * MS, "(others)": 3 * MS}


def test_a_missing_directory_is_logged_once_and_outlived(tmp_path):
    simulate(tmp_path / "host", ticks=600, tick_ms=500)
    file = tmp_path / "later/ptwho.prom"
    with Collector(tmp_path, tmp_path / "host", "--speed", 1, metrics={"file": file}) as collector:
        collector.says("cannot write metrics")
        file.parent.mkdir()
        collector.says("writing metrics")
        assert file.exists()


def series(name, values, **labels):
    labels = ",".join(f'{key}="{value}"' for key, value in {"instance": "a", **labels}.items())
    return {"series": f"ptwho_{name}{{{labels}}}", "values": values}


def fleet(bad):
    """Forty minutes, in which every alert has its cause or none has."""
    return [series("last_update_timestamp_seconds", "0+0x40" if bad else "0+60x40"),
            series("traced_seconds_total", "0+600x40"),
            series("lost_seconds_total", f"0+{12 if bad else 3}x40", cause="ring_full"),
            series("lost_seconds_total", "0+60x40", cause="offline"),
            series("dropped_seconds_total", f"0+{int(bad)}x40", stage="capture"),
            series("backlog_bytes", f"{60 if bad else 40}+0x40", stage="capture"),
            series("backlog_limit_bytes", "100+0x40", stage="capture"),
            series("vm_guest_seconds_total", "0+60x40", vm="web"),
            series("vm_steal_seconds_total", f"0+{20 if bad else 10}x40", vm="web")]


def test_each_alert_fires_for_its_cause_only(tmp_path):
    subprocess.run([need("promtool"), "check", "rules", RULES], check=True)
    alerts = re.findall(r"alert: (\w+)", RULES.read_text())
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [
        {"interval": "1m", "input_series": fleet(bad), "promql_expr_test": [
            {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "30m",
             "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1}
                             for name in alerts if bad]}]}
        for bad in (False, True)]}))
    subprocess.run(["promtool", "test", "rules", tmp_path / "test.yml"], check=True)
    written = awkward_metrics(tmp_path).read_text() + "ptwho_vm_steal_seconds_total"
    assert all(name in written for name in re.findall(r"ptwho_\w+", RULES.read_text()))


@contextlib.contextmanager
def server(*command):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with subprocess.Popen([*command, f"--web.listen-address={address}"],
                          stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("Listening on" in line for line in process.stderr)
            yield address
        finally:
            process.kill()


def node_exporter(folder):
    return server(need("prometheus-node-exporter"), "--collector.disable-defaults",
                  "--collector.textfile", f"--collector.textfile.directory={folder}")


@contextlib.contextmanager
def prometheus(folder, *targets):
    """Yields a function from a query to its (labels, value) pairs."""
    (folder / "prometheus.yml").write_text(json.dumps({
        "global": {"scrape_interval": "1s"}, "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "node", "static_configs": [{"targets": targets}]}]}))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def query(text):
        try:
            with opener.open(f"http://{address}/api/v1/query?"
                             + urllib.parse.urlencode({"query": text})) as answer:
                return [(row["metric"], float(row["value"][1]))
                        for row in json.load(answer)["data"]["result"]]
        except urllib.error.HTTPError as error:
            assert error.code == 503, error.read()  # it is still starting
            return []

    with server(need("prometheus"), f"--config.file={folder}/prometheus.yml",
                f"--storage.tsdb.path={folder}/data") as address:
        yield query


def test_prometheus_scrapes_two_hosts_and_answers_the_documented_queries(tmp_path):
    busy, odd = tmp_path / "busy", tmp_path / "odd"
    busy.mkdir()
    odd.mkdir()
    awkward_metrics(odd)
    truth = simulate(busy / "host", ticks=3000, tick_ms=100)
    block = re.search(r"```promql\n(.*?)```", (ROOT / "docs/metrics.md").read_text(), re.S)[1]
    queries = block.split("\n\n")

    with (Collector(busy, busy / "host", "--speed", 1), node_exporter(busy) as first,
          node_exporter(odd) as second, prometheus(tmp_path, first, second) as query):
        eventually(lambda: query("changes(ptwho_vm_exits_total[1m]) > 2"))
        assert [value for _, value in query("node_textfile_scrape_error")] == [0, 0]
        answers = [query(text) for text in queries]
        names = query(f'ptwho_process_seconds_total{{instance="{second}"}}')
        hosts = query("ptwho_info")

    assert len(answers) == 7 and all(answers)
    assert {labels["vm"] for labels, _ in answers[0]} == {"vm1", "vm2"}
    share, = (value for labels, value in answers[1] if labels["instance"] == first)
    assert share == pytest.approx(truth["guest"] / truth["total"], rel=0.1)
    assert {labels["process"]: value for labels, value in names} == {
        **dict.fromkeys(NAMES.values(), 0.001), "bad\\xff": 0.002, "(others)": 0.001}
    assert {labels["host"] for labels, _ in hosts} == {"simulated", 'la"b'}
