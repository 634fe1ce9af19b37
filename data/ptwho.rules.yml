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

      # Steal less throttling. A host whose quotas ptwho cannot follow has no series of the latter.
      - alert: PtwhoVmStarved
        expr: >
          ((rate(ptwho_vm_steal_seconds_total[5m]) - rate(ptwho_vm_throttled_seconds_total[5m])
            or rate(ptwho_vm_steal_seconds_total[5m])) > 0.05)
          / (rate(ptwho_vm_steal_seconds_total[5m]) + rate(ptwho_vm_guest_seconds_total[5m])) > 0.2
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "VM {{ $labels.vm }} on {{ $labels.instance }} waits for a CPU over a fifth of the time that it wants one"
          description: "ptwho_vm_held_seconds_total and `ptwho top` on that host show who has the CPUs."

      - alert: PtwhoVmThrottled
        expr: >
          (rate(ptwho_vm_throttled_seconds_total[5m]) > 0.05)
          / (rate(ptwho_vm_steal_seconds_total[5m]) + rate(ptwho_vm_guest_seconds_total[5m])) > 0.2
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "A CPU quota holds VM {{ $labels.vm }} on {{ $labels.instance }} back for {{ $value | humanizePercentage }} of the time that it wants to run"
          description: "Moving a neighbour will not help. ptwho_vm_quota_seconds_total names the cgroup; see its cpu.max."

      # A stopped service leaves its last file behind, and the stall in it would never grow old.
      - alert: PtwhoVmStalled
        expr: >
          ptwho_vm_worst_stall_seconds > 0.1
          unless ignoring (vm, vm_id) time() - ptwho_last_update_timestamp_seconds > 300
        labels:
          severity: warning
        annotations:
          summary: "VM {{ $labels.vm }} on {{ $labels.instance }} stalled for {{ $value | humanizeDuration }}"
          description: "On that host, `ptwho report --by stall` on a capture or a snapshot names the culprit."
