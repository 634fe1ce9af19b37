# SPDX-License-Identifier: MIT
# Alert rules for Prometheus: list this file under rule_files.
groups:
  - name: ptwho
    rules:
      - alert: PtwhoStopped
        expr: time() - ptwho_last_update_timestamp_seconds > 300
        labels:
          severity: warning
        annotations:
          summary: "ptwho on {{ $labels.instance }} has stopped updating its metrics"
          description: "See `systemctl status ptwho`."

      - alert: PtwhoLosingTrace
        expr: >
          sum without (cause) (rate(ptwho_lost_seconds_total{cause!="offline"}[5m]))
          / rate(ptwho_traced_seconds_total[5m]) > 0.01
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the time on {{ $labels.instance }} is not attributed"
          description: "The cause label of ptwho_lost_seconds_total says why."

      - alert: PtwhoNotStoring
        expr: rate(ptwho_dropped_seconds_total{stage="capture"}[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "ptwho on {{ $labels.instance }} cannot store all of its trace"
          description: "The disk is full, gone or too slow. See `journalctl -u ptwho`."

      - alert: PtwhoBacklog
        expr: ptwho_backlog_bytes / ptwho_backlog_limit_bytes > 0.5
        for: 5m
        labels:
          severity: info
        annotations:
          summary: "ptwho's {{ $labels.stage }} on {{ $labels.instance }} is falling behind"
          description: "It drops trace once its backlog is full."

      - alert: PtwhoVmStarved
        expr: >
          rate(ptwho_vm_steal_seconds_total[5m]) > 0.05 and
          rate(ptwho_vm_steal_seconds_total[5m])
          / (rate(ptwho_vm_steal_seconds_total[5m]) + rate(ptwho_vm_guest_seconds_total[5m])) > 0.2
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "VM {{ $labels.vm }} on {{ $labels.instance }} waits for a CPU over a fifth of the time that it wants one"
          description: "`ptwho top` on that host shows who has the CPUs."
