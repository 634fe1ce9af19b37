# SPDX-License-Identifier: MIT
"""ptwho-push.service under real systemd, beside the collector and a real ClickHouse server."""
import shutil

import pytest

import clickhouse
from rig import service

SCRIPT = service.BOOT + """
set -e
await() { for _ in $(seq 40); do eval "$1" && return; sleep 0.5; done; journalctl; return 1; }
systemd-sysusers
systemd-tmpfiles --create
(cd /server && exec ./clickhouse-server --config-file=/server/config.xml) >out/server 2>&1 &
await 'curl -s $url >/dev/null'

printf '[capture]\\nkeep-free = 0\\n' >/etc/ptwho/ptwho.conf
date -s '2026-02-25 07:00:57' >/dev/null
systemctl start ptwho
vmm -name guest=web01 --duration 30 --cpuid 1 >/dev/null
await '[ -s /var/lib/ptwho/history/minutes-*-wal ]'
sleep 1
stat -c '%a %G %n' /var/lib/ptwho/history/minutes-* >out/files

units=/etc/systemd/system
mkdir -p $units/ptwho-push.service.d $units/ptwho-push.timer.d
printf '[Timer]\\nRandomizedDelaySec=0\\n' >$units/ptwho-push.timer.d/soon.conf
cat >$units/ptwho-push.service.d/look.conf <<'END'
[Service]
ExecStartPre=/bin/sh -c 'echo "sees $$(ls /var/lib/ptwho | xargs) as $$(id -u) with" \\
    $$(grep CapEff /proc/self/status)'
END
systemctl daemon-reload
echo "OPTIONS=\\"--server $url\\"" >/etc/ptwho/push.env
(umask 077; echo writer:wrong >/etc/ptwho/push.credentials)
systemctl start ptwho-push || echo failed >out/refused
cat account >/etc/ptwho/push.credentials
systemctl start ptwho-push
ptwho history --server $url --json >out/remote
ptwho history --to '2026-02-25 07:01:00' --json >out/local

# The stop sums the hour, which the timer then sends with the default account.
systemctl stop ptwho
rm /etc/ptwho/push.credentials
date -s '2026-02-25 07:04:59' >/dev/null
systemctl enable --now ptwho-push.timer
await 'journalctl -u ptwho-push | grep -q "sent 1 intervals of hours"'
journalctl -u ptwho-push -o cat >out/push
"""


@pytest.mark.slow
def test_the_unit_sends_what_the_collector_is_writing(tmp_path):
    service.install(root := tmp_path / "root")
    server = clickhouse.Server(root / "server")
    server.configure()
    settings = server.folder / "config.xml"
    settings.write_text(settings.read_text().replace(str(root), ""))
    program = shutil.copy(clickhouse.debians_program(), server.folder)
    result = service.run(
        f"url={server.url}\n{SCRIPT}", tmp_path, root, memory=2048, timeout=900,
        files={"account": f"writer:{clickhouse.PASSWORD}\n"},
        programs=["curl", "systemd-sysusers", "systemd-tmpfiles", program],
        copy=["/usr/share/zoneinfo/UTC", f"/usr/share/zoneinfo/{clickhouse.ZONE}"])

    files = [line.split() for line in result.text("files").splitlines()]
    assert len(files) == 3 and all(file[:2] == ["640", "ptwho-history"] for file in files)
    said = result.text("push")
    sight = next(line.split() for line in said.splitlines() if line.startswith("sees "))
    assert sight[:3] == ["sees", "history", "as"] and int(sight[3]) and not int(sight[-1], 16)
    assert result.text("refused") and "refuses the account" in said
    assert "web01" in [row["vm"] for row in result.json("local")["rows"]]
    assert result.json("remote")["rows"] == result.json("local")["rows"]
