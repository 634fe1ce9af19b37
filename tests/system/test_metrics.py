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
from collections import Counter

import pytest

from collecting import Collector, eventually, read_metrics, simulate
from harness import ROOT, ptwho, ptwho_json
from made import IDLE, VCPU_END, Recorder, Thread
from made_guests import Vm
from made_machine import Machine

RULES = ROOT / "data/ptwho.rules.yml"
MS = 10**6
# As the kernel has them, and as Prometheus should.
NAMES = {'say "hi"': 'say "hi"', "two\nlines": "two\\x0alines", "back\\n": "back\\n",
         "bad\udcff": "bad\\xff", "a,b}{c=": "a,b}{c=", "größe": "größe",
         "cr\rtab\t": "cr\\x0dtab\\x09", "\x1b[2J": "\\x1b[2J"}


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
    return replay(folder, host.finish(time), *settings)


def replay(folder, data, *settings):
    (folder / "names.ptwho").write_bytes(data)
    ptwho("collect", "--replay", folder / "names.ptwho",
          *(f"--set=metrics.{setting}" for setting in (f"file={folder}/names.prom", *settings)))
    return folder / "names.prom"


def awkward_metrics(folder):
    """The last two would print like others, and one series twice spoils the whole file."""
    return metrics_of(folder, [(name, 1) for name in (*NAMES, "bad\\xff", "(others)")])


def test_promtool_accepts_awkward_names(tmp_path):
    file = awkward_metrics(tmp_path)
    subprocess.run([need("promtool"), "check", "metrics"], input=file.read_bytes(), check=True)
    assert not re.search(r"[\x00-\x09\x0b-\x1f]", file.read_bytes().decode())
    assert file.stat().st_mode & 0o777 == 0o644
    assert sorted(path.name for path in tmp_path.iterdir()) == ["names.prom", "names.ptwho"]


def test_past_the_cap_the_busiest_keep_their_names(tmp_path):
    file = metrics_of(tmp_path, [("a", 1), ("b", 9), ("c", 2), ("d", 7), ("b", 1)],
                      "max-processes=2")
    assert {key[2]: value for key, value in read_metrics(file).items()
            if key[0] == "process_seconds_total"} == {"b": 10 * MS, "d": 7 * MS, "(others)": 3 * MS}


def samples(file, name):
    """(labels, value) for each series. The made names need no escapes. Seconds are in ns."""
    lines = re.findall(rf"(?m)^ptwho_{name}{{(.*)}} (\S+)$", file.read_text())
    return [(dict(re.findall(r'(\w+)="(.*?)"', labels)), int(value.replace(".", "")))
            for labels, value in lines]


def summed(file, name, *by):
    sums = Counter()
    for labels, value in samples(file, name):
        sums[tuple(map(labels.get, by))] += value
    return +sums


@pytest.mark.parametrize("seed", range(3))
def test_costs_quotas_holders_and_cgroups_are_those_that_were_made(tmp_path, seed):
    host = Machine(seed)
    file = replay(tmp_path, host.data)
    subprocess.run([need("promtool"), "check", "metrics"], input=file.read_bytes(), check=True)
    comms = {20: "backup", 21: "cron", 22: "make", 0: "(idle)"}
    quotas, holders, throttled = Counter(), Counter(), Counter()
    for ((vm, _, _), cause), time in host.held.items():
        if isinstance(cause, str):
            quotas[vm, cause] += time
            throttled[vm,] += time
        else:
            holders[vm, cause[0], None if cause[0] else comms[cause[2]]] += time
    assert summed(file, "vm_quota_seconds_total", "vm", "cgroup") == quotas
    assert summed(file, "vm_throttled_seconds_total", "vm") == throttled
    assert summed(file, "vm_held_seconds_total", "vm", "holder_vm", "holder_process") == holders
    assert summed(file, "vm_vmm_seconds_total", "vm", "vm_id") == {
        (vm, "id-" + vm[2:]): time for (vm, part), time in host.times.items() if part == "vmm_time"}
    assert summed(file, "cgroup_seconds_total", "cgroup", "name") == {
        (path, path.rpartition("/")[2]): time for path, time in host.cgroup_times.items()}


def test_the_histogram_has_each_stall_of_the_report(tmp_path):
    file = replay(tmp_path, Machine(1).data)
    stalls = ptwho_json("report", "--by", "stall", "--min", "100us", "--limit", 20000,
                        tmp_path / "names.ptwho")["rows"]
    assert len(stalls) > 50

    def lengths(labels):
        return [stall["time"] for stall in stalls if stall["vm"] == labels["vm"]]

    for name, expected in (
            ("stall_seconds_bucket",
             lambda labels: sum(time <= float(labels["le"]) * 10**9 for time in lengths(labels))),
            ("stall_seconds_count", lambda labels: len(lengths(labels))),
            ("stall_seconds_sum", lambda labels: sum(lengths(labels))),
            ("worst_stall_seconds", lambda labels: max(lengths(labels), default=0))):
        found = samples(file, "vm_" + name)
        assert {labels["vm"] for labels, _ in found} >= {stall["vm"] for stall in stalls}
        assert [value for _, value in found] == [expected(labels) for labels, _ in found]


def test_caps_bound_the_series_and_lose_no_time(tmp_path):
    data, names = Machine(2).data, ["vm_held", "vm_quota", "vm_vmm", "cgroup"]
    file = replay(tmp_path, data)
    whole = [summed(file, f"{name}_seconds_total") for name in names]
    file = replay(tmp_path, data, "max-vms=2", "max-holders=2", "max-cgroups=2")
    assert [summed(file, f"{name}_seconds_total") for name in names] == whole
    assert [len(samples(file, f"{name}_seconds_total")) for name in names] == [2 + 1] * 4

    text = replay(tmp_path, data, "max-processes=0", "max-cgroups=0").read_text()
    assert "holder_vm" in text and not re.search("backup|cron|qemu|slice", text)


def namesakes(exits=False):
    """Two VMs called web run 2 and 1 ms each second. The second is restarted, and runs 4 ms."""
    threads = [Thread(pid, "qemu", pid << 16) for pid in (30, 40, 50)]
    host = Recorder(flags=0x20 * exits)
    host.start(threads[0])
    steady, restarted = Vm(host, threads[0], "web"), Vm(host, threads[1], "web")
    to_end = host.records[-1].payload
    for start in range(0, 4000 * MS, 1000 * MS):
        if start == 2000 * MS:
            host.add(VCPU_END, start + 1, to_end)
            at = len(host.records)
            restarted = Vm(host, threads[2], "web")
            host.records[at:] = [record._replace(time=host.zero + start + 2)
                                 for record in host.records[at:]]
        host.run(start + 5 * MS, steady.thread)
        steady.run(start + 10 * MS, start + 12 * MS, 0x1000, 30)
        host.run(start + 15 * MS, restarted.thread)
        restarted.run(start + 20 * MS, start + (21 if start < 2000 * MS else 24) * MS, 0x1000, 30)
        host.run(start + 30 * MS, IDLE)
        host.tick(start + 999 * MS)
    return host.finish(4000 * MS)


@pytest.mark.parametrize("pace", [[], ["--speed", 10]], ids=["in one view", "in several"])
def test_namesakes_are_kept_apart_and_a_restarted_one_keeps_its_series(tmp_path, pace):
    (tmp_path / "host").write_bytes(namesakes())
    with Collector(tmp_path, tmp_path / "host", *pace) as collector:
        file = collector.wait().metrics_file
    assert summed(file, "vm_guest_seconds_total", "vm", "vm_id") == {
        ("web", None): 8 * MS, ("web", "#2"): 10 * MS}


def test_what_is_not_known_is_not_exported_as_zero(tmp_path):
    text = replay(tmp_path, namesakes(exits=True)).read_text()
    assert "vm_steal_seconds_total{" in text and not re.search("throttled|_quota_|cgroup", text)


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
            series("vm_steal_seconds_total", f"0+{60 if bad else 20}x40", vm="web"),
            series("vm_throttled_seconds_total", f"0+{30 if bad else 10}x40", vm="web"),
            series("vm_worst_stall_seconds", f"{0.2 if bad else 0.05}+0x40", vm="db", instance="b")]


def run_rules(folder, cases):
    """Each case is the series, an expression, and its result's labels at some times."""
    (folder / "test.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [
        {"interval": "1m", "input_series": given, "promql_expr_test": [
            {"expr": expression, "eval_time": time,
             "exp_samples": [{"labels": labels, "value": 1} for labels in results]}
            for time, results in expected.items()]}
        for given, expression, expected in cases]}))
    subprocess.run([need("promtool"), "test", "rules", folder / "test.yml"], check=True)


def firing(given, expected):
    return given, 'count by (alertname, vm) (ALERTS{alertstate="firing", vm!=""})', {
        time: [f'{{alertname="PtwhoVm{name}", vm="web"}}' for name in names]
        for time, names in expected.items()}


def test_a_quota_is_not_taken_for_a_neighbour(tmp_path):
    def web(**rates):
        return [series(f"vm_{name}_seconds_total", f"0+{rate}x40", vm="web", vm_id="7")
                for name, rate in dict(rates, guest=15, steal=45).items()]

    run_rules(tmp_path, [firing(web(throttled=45), {"30m": ["Throttled"]}),
                         firing(web(throttled=40), {"30m": ["Throttled"]}),
                         firing(web(throttled=0), {"30m": ["Starved"]}),
                         firing(web(), {"30m": ["Starved"]})])


def test_one_long_stall_fires_even_in_a_vms_first_sample(tmp_path):
    def web(values, updates="0+60x40"):
        return [series("vm_worst_stall_seconds", values, vm="web", vm_id="7"),
                series("last_update_timestamp_seconds", updates)]

    once = {"9m": [], "10m": ["Stalled"], "20m": []}
    run_rules(tmp_path, [firing(web("0x9 0.117x5 0x20"), once),
                         firing(web("_x10 0.117x5 0x20"), once),
                         firing(web("0x9 0.117x30", "0+60x10 600x30"), once)])


def test_each_alert_fires_for_its_cause_only(tmp_path):
    subprocess.run([need("promtool"), "check", "rules", RULES], check=True)
    alerts = re.findall(r"alert: (\w+)", RULES.read_text())
    run_rules(tmp_path, [(fleet(bad), 'count by (alertname) (ALERTS{alertstate="firing"})',
                          {"30m": [f'{{alertname="{name}"}}' for name in alerts if bad]})
                         for bad in (False, True)])
    written = replay(tmp_path, Machine(0).data).read_text()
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


def test_prometheus_scrapes_three_hosts_and_answers_the_documented_queries(tmp_path):
    busy, odd, capped = folders = [tmp_path / name for name in ("busy", "odd", "capped")]
    for folder in folders:
        folder.mkdir()
    awkward_metrics(odd)
    replay(capped, Machine(0).data, "max-vms=3")
    truth = simulate(busy / "host", ticks=3000, tick_ms=100)
    block = re.search(r"```promql\n(.*?)```", (ROOT / "docs/metrics.md").read_text(), re.S)[1]
    queries = block.split("\n\n")

    with (Collector(busy, busy / "host", "--speed", 1), node_exporter(busy) as first,
          node_exporter(odd) as second, node_exporter(capped) as third,
          prometheus(tmp_path, first, second, third) as query):
        eventually(lambda: query("changes(ptwho_vm_exits_total[1m]) > 2") and
                   query("rate(ptwho_cgroup_seconds_total[1m])"))
        assert [value for _, value in query("node_textfile_scrape_error")] == [0, 0, 0]
        answers = [query(text) for text in queries]
        names = query(f'ptwho_process_seconds_total{{instance="{second}"}}')
        hosts = query("ptwho_info")

    assert len(answers) == 12 and all(answers)
    assert {labels["vm"] for labels, _ in answers[0]
            if labels["instance"] == first} == {"vm1", "vm2"}
    share, = (value for labels, value in answers[1] if labels["instance"] == first)
    assert share == pytest.approx(truth["guest"] / truth["total"], rel=0.1)
    assert {labels["process"]: value for labels, value in names} == {
        **dict.fromkeys(NAMES.values(), 0.001), "bad\\xff": 0.002, "(others)": 0.001}
    assert {labels["host"] for labels, _ in hosts} == {"simulated", 'la"b', "lab"}
