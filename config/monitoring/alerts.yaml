# Prometheus alert rules. docs/tasks/alerts.md has the runbook, and tests/ the unit tests.
#
# While a leader changes or an agent restarts, a series can come from two instances or from none. So rules take
# `max by`, which drops the instance, of `last_over_time`, which bridges the gap, and `for` keeps counting.
groups:
- name: quotient-quotas
  rules:
  - alert: QuotientQuotaAtThreshold
    expr: |
      (
        max by (namespace, quota, resource) (last_over_time(quotient_quota{type="used"}[2m])) > 0
        >= max by (namespace, quota, resource) (last_over_time(quotient_quota{type="threshold"}[2m]))
      )
      / max by (namespace, quota, resource) (last_over_time(quotient_quota{type="cap"}[2m]))
    for: 30s
    labels:
      severity: warning
    annotations:
      summary: A GPU quota is at its alert threshold.
      description: >-
        Quota {{ $labels.namespace }}/{{ $labels.quota }} is
        {{ if eq (print $value) "+Inf" }}over its cap of 0{{ else }}at {{ $value | humanizePercentage }} of its cap{{ end }}
        on {{ $labels.resource }}.
      runbook: docs/tasks/alerts.md#quotientquotaatthreshold

  # Shares round down, so those that fill a cap can add up to a hair less. Against a cap in GPUs they round to thousandths
  # of a card, so that seven sevenths are 0.994: such a cap is full once less than 1% of it and less than a tenth of a GPU are left.
  # Hours are spent only when all are used.
  - alert: QuotientQuotaExhausted
    expr: |
      sum by (namespace, quota, resource) (
        max by (namespace, quota, resource, type) (last_over_time(quotient_quota{resource!~"hours[.].+", type=~"used|reserved"}[2m]))
      )
      / max by (namespace, quota, resource) (last_over_time(quotient_quota{type="cap"}[2m]))
      > 0.9999
      or
      sum by (namespace, quota, resource) (
        max by (namespace, quota, resource, type) (last_over_time(quotient_quota{resource=~"gpus[.].+", type=~"used|reserved"}[2m]))
      )
      > 0.99 * max by (namespace, quota, resource) (last_over_time(quotient_quota{type="cap"}[2m]))
      > max by (namespace, quota, resource) (last_over_time(quotient_quota{type="cap"}[2m])) - 0.1
      or
      max by (namespace, quota, resource) (last_over_time(quotient_quota{resource=~"hours[.].+", type="used"}[2m])) > 0
      >= max by (namespace, quota, resource) (last_over_time(quotient_quota{type="cap"}[2m]))
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: A GPU quota has nothing left.
      description: Quota {{ $labels.namespace }}/{{ $labels.quota }} has had no {{ $labels.resource }} left for 15 minutes.
      runbook: docs/tasks/alerts.md#quotientquotaexhausted

  # The value is the hours left. One large job is no trend, so use must have grown in both halves of the six hours.
  # A budget in hours is left out: its use always grows, and its period may end first.
  - alert: QuotientQuotaFillingUp
    expr: |
      (
        max by (namespace, quota, resource) (last_over_time(quotient_quota{resource!~"hours[.].+", type="cap"}[2m]))
        - max by (namespace, quota, resource) (last_over_time(quotient_quota{type="used"}[2m]))
        > 0
      )
      / (deriv(max by (namespace, quota, resource) (last_over_time(quotient_quota{type="used"}[2m]))[6h:5m]) > 0)
      / 3600 < 24
      and deriv(max by (namespace, quota, resource) (last_over_time(quotient_quota{type="used"}[2m]))[3h:5m]) > 0
      and deriv(max by (namespace, quota, resource) (last_over_time(quotient_quota{type="used"}[2m]))[3h:5m] offset 3h) > 0
    for: 30m
    labels:
      severity: info
    annotations:
      summary: A GPU quota is on course to run out within a day.
      description: >-
        At the pace of the last 6 hours, quota {{ $labels.namespace }}/{{ $labels.quota }} runs out of {{ $labels.resource }}
        in {{ printf "%.1f" $value }} hours.
      runbook: docs/tasks/alerts.md#quotientquotafillingup

- name: quotient-teams
  rules:
  - alert: QuotientTeamAtThreshold
    expr: |
      (
        max by (team, resource) (last_over_time(quotient_team{type="used"}[2m])) > 0
        >= max by (team, resource) (last_over_time(quotient_team{type="threshold"}[2m]))
      )
      / max by (team, resource) (last_over_time(quotient_team{type="max"}[2m]))
    for: 30s
    labels:
      severity: warning
    annotations:
      summary: A team is near its max.
      description: >-
        Team {{ $labels.team }} is
        {{ if eq (print $value) "+Inf" }}over its max of 0{{ else }}at {{ $value | humanizePercentage }} of its max{{ end }}
        on {{ $labels.resource }}.
      runbook: docs/tasks/alerts.md#quotientteamatthreshold

  # The ten minutes are one pod's. In `for` they would also count a busy team's many short waits.
  - alert: QuotientTeamGuaranteeNotMet
    expr: max by (team) (last_over_time(quotient_team_guarantee_wait_seconds[2m])) >= 600
    for: 30s
    labels:
      severity: warning
    annotations:
      summary: A team does not get the GPUs that it is guaranteed.
      description: A pod of team {{ $labels.team }} has waited {{ $value | humanizeDuration }}, although the team's guarantee has room for it.
      runbook: docs/tasks/alerts.md#quotientteamguaranteenotmet

  # A node's restart takes its GPUs away for some minutes.
  - alert: QuotientTeamGuaranteeNotBacked
    expr: max by (team) (last_over_time(quotient_team_guarantee_backed[2m])) == 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: The cluster has too few GPUs for its teams' guarantees.
      description: For 15 minutes the healthy GPUs have been too few for all guarantees in an amount that team {{ $labels.team }} names.
      runbook: docs/tasks/alerts.md#quotientteamguaranteenotbacked

  - alert: QuotientTeamNotReady
    expr: max by (team) (last_over_time(quotient_team_ready[2m])) == 0
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: A team does not work as its spec says.
      description: Team {{ $labels.team }} has not been Ready for 10 minutes.
      runbook: docs/tasks/alerts.md#quotientteamnotready

- name: quotient-gpus
  rules:
  # Use that is not known has no series. The last clauses keep a part of a pod's use from passing for the whole, be it that of
  # some of its cards or of some of the time. A share under MPS is measured only while its card is idle.
  - alert: QuotientGPUsIdle
    expr: |
      sum by (namespace, pod) (
        max by (namespace, pod, container, gpu) (last_over_time(quotient_container_requested_tflops[2m]))
      )
      >= 20 * sum by (namespace, pod) (
        max by (namespace, pod, container, gpu) (avg_over_time(quotient_container_measured_tflops[5m]))
      )
      unless on (namespace, pod) (
        quotient_container_requested_tflops
        unless on (namespace, pod, container, gpu) last_over_time(quotient_container_measured_tflops[2m])
      )
      unless on (namespace, pod) (
        sum by (namespace, pod, container, gpu) (count_over_time(quotient_container_requested_tflops[5m]))
        > sum by (namespace, pod, container, gpu) (count_over_time(quotient_container_measured_tflops[5m]))
      )
    for: 1h
    labels:
      severity: info
    annotations:
      summary: A pod holds GPUs that it does not use.
      description: >-
        Pod {{ $labels.namespace }}/{{ $labels.pod }} has
        {{ if eq $value 0.0 }}held VRAM and computed nothing{{ else }}used at most 5% of its {{ printf "%.6g" $value }} TFlops{{ end }}
        for an hour.
      runbook: docs/tasks/alerts.md#quotientgpusidle

  # MIG mode and another owner are an admin's choice.
  - alert: QuotientGPUUnhealthy
    expr: max by (node, gpu, reason) (last_over_time(quotient_gpu_healthy{reason!~"MIG|OtherOwner"}[2m])) == 0
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: A GPU takes no pods.
      description: "{{ $labels.gpu }} on node {{ $labels.node }} takes no pods, for the reason {{ $labels.reason }}."
      runbook: docs/tasks/alerts.md#quotientgpuunhealthy

  - alert: QuotientAgentSilent
    expr: max by (node) (last_over_time(quotient_agent_silent[2m])) == 1
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: A node agent has stopped renewing its Lease.
      description: The agent of node {{ $labels.node }} has been silent for 5 minutes, so the node takes no GPU pods.
      runbook: docs/tasks/alerts.md#quotientagentsilent

  - alert: QuotientAgentNotReady
    expr: max by (node) (last_over_time(quotient_agent_ready[2m])) == 0
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: A node agent runs but cannot hand out GPUs.
      description: The agent of node {{ $labels.node }} has not been ready for 10 minutes, so the node takes no GPU pods.
      runbook: docs/tasks/alerts.md#quotientagentnotready

  - alert: QuotientMPSDown
    expr: max by (node) (last_over_time(quotient_agent_mps_ready[2m])) == 0
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: An MPS server takes no clients.
      description: MPS on node {{ $labels.node }} has not been ready for 10 minutes on at least one GPU, so no share can start on that GPU.
      runbook: docs/tasks/alerts.md#quotientmpsdown

- name: quotient-components
  rules:
  - alert: QuotientWebhookErrors
    expr: |
      sum by (webhook) (rate(quotient_admission_requests_total{result="error"}[5m]))
      / sum by (webhook) (rate(quotient_admission_requests_total[5m]))
      > 0.05
    for: 10m
    labels:
      severity: critical
    annotations:
      summary: A webhook fails requests that it should decide.
      description: Webhook {{ $labels.webhook }} answers {{ $value | humanizePercentage }} of its requests with an error.
      runbook: docs/tasks/alerts.md#quotientwebhookerrors

  - alert: QuotientSyncerStalled
    expr: max(last_over_time(quotient_syncer_lag_seconds[2m])) > 60
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: The syncer does not keep up with the pods.
      description: A change has waited {{ $value | humanizeDuration }} to be counted, so pods that have ended may still hold quota.
      runbook: docs/tasks/alerts.md#quotientsyncerstalled

  - alert: QuotientUsageNotRecorded
    expr: max(last_over_time(quotient_usage_records_failing[2m])) == 1
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: GPU-hours are not being recorded.
      description: For 15 minutes the controller has failed to read or write its GPUUsage records.
      runbook: docs/tasks/alerts.md#quotientusagenotrecorded

  - alert: QuotientNoLeader
    expr: |
      max by (component) (quotient_leader) == 0
      or absent(quotient_leader{component="controller"})
      or absent(quotient_leader{component="scheduler"})
    for: 3m
    labels:
      severity: critical
    annotations:
      summary: A component has no leader.
      description: No replica of Quotient's {{ $labels.component }} has led for 3 minutes, or Prometheus cannot scrape the one that does.
      runbook: docs/tasks/alerts.md#quotientnoleader

  - alert: QuotientCertificateExpiring
    expr: min(last_over_time(quotient_certificate_expiry_timestamp_seconds[2m])) < time() + 7 * 86400
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: The webhooks' certificate has less than a week left.
      description: A replica serves a certificate that is valid until {{ $value | humanizeTimestamp }}.
      runbook: docs/tasks/alerts.md#quotientcertificateexpiring

  - alert: QuotientCertificateLastDay
    expr: min(last_over_time(quotient_certificate_expiry_timestamp_seconds[2m])) < time() + 86400
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: The webhooks' certificate has less than a day left, or has expired.
      description: A replica serves a certificate that is valid until {{ $value | humanizeTimestamp }}. After that it admits no GPU pod.
      runbook: docs/tasks/alerts.md#quotientcertificatelastday
