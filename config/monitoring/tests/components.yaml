rule_files: [../alerts.yaml]
evaluation_interval: 1m
tests:
- name: errors count against the requests of all replicas
  interval: 1m
  input_series:
  - {series: 'quotient_admission_requests_total{instance="a", webhook="validate", result="error"}', values: 0+10x15 150x14}
  - {series: 'quotient_admission_requests_total{instance="b", webhook="validate", result="allowed"}', values: 0+30x30}
  alert_rule_test:
  - {alertname: QuotientWebhookErrors, eval_time: 10m, exp_alerts: []}
  - alertname: QuotientWebhookErrors
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: critical, webhook: validate}
      exp_annotations:
        summary: A webhook fails requests that it should decide.
        runbook: docs/tasks/alerts.md#quotientwebhookerrors
        description: Webhook validate answers 25% of its requests with an error.
  - {alertname: QuotientWebhookErrors, eval_time: 21m, exp_alerts: []}

- name: denials and a few errors are no fault
  interval: 1m
  input_series:
  - {series: 'quotient_admission_requests_total{instance="a", webhook="validate", result="denied"}', values: 0+96x20}
  - {series: 'quotient_admission_requests_total{instance="a", webhook="validate", result="error"}', values: 0+4x20}
  alert_rule_test:
  - {alertname: QuotientWebhookErrors, eval_time: 20m, exp_alerts: []}

- name: an idle webhook is no fault
  interval: 1m
  input_series:
  - {series: 'quotient_admission_requests_total{instance="a", webhook="validate", result="allowed"}', values: 7x20}
  - {series: 'quotient_admission_requests_total{instance="a", webhook="validate", result="error"}', values: 7x20}
  alert_rule_test:
  - {alertname: QuotientWebhookErrors, eval_time: 20m, exp_alerts: []}

- name: the syncer is stalled after 5 minutes behind, across a failover, until it catches up
  interval: 1m
  input_series:
  - {series: 'quotient_syncer_lag_seconds{instance="a"}', values: 90x2 stale}
  - {series: 'quotient_syncer_lag_seconds{instance="b"}', values: _x4 120 180 240 0x3}
  alert_rule_test:
  - {alertname: QuotientSyncerStalled, eval_time: 4m, exp_alerts: []}
  - alertname: QuotientSyncerStalled
    eval_time: 5m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: The syncer does not keep up with the pods.
        runbook: docs/tasks/alerts.md#quotientsyncerstalled
        description: A change has waited 3m 0s to be counted, so pods that have ended may still hold quota.
  - {alertname: QuotientSyncerStalled, eval_time: 7m, exp_alerts: []}

- name: a busy syncer is not stalled
  interval: 1m
  input_series:
  - {series: 'quotient_syncer_lag_seconds{instance="a"}', values: 45x10}
  alert_rule_test:
  - {alertname: QuotientSyncerStalled, eval_time: 10m, exp_alerts: []}

- name: a component has no leader if its replicas stand by or are gone
  interval: 1m
  input_series:
  - {series: 'quotient_leader{instance="a", component="controller"}', values: 0x1 stale _x2 1x3}
  - {series: 'quotient_leader{instance="b", component="scheduler"}', values: 0x4 1x3}
  - {series: 'quotient_leader{instance="c", component="scheduler"}', values: 0x8}
  alert_rule_test:
  - {alertname: QuotientNoLeader, eval_time: 2m, exp_alerts: []}
  - alertname: QuotientNoLeader
    eval_time: 3m
    exp_alerts:
    - exp_labels: {severity: critical, component: controller}
      exp_annotations:
        <<: &NoLeader
          summary: A component has no leader.
          runbook: docs/tasks/alerts.md#quotientnoleader
        description: No replica of Quotient's controller has led for 3 minutes, or Prometheus cannot scrape the one that does.
    - exp_labels: {severity: critical, component: scheduler}
      exp_annotations:
        <<: *NoLeader
        description: No replica of Quotient's scheduler has led for 3 minutes, or Prometheus cannot scrape the one that does.
  - {alertname: QuotientNoLeader, eval_time: 5m, exp_alerts: []}

- name: a component that was never scraped has no leader
  interval: 1m
  input_series:
  - {series: 'quotient_leader{instance="a", component="controller"}', values: 1x5}
  alert_rule_test:
  - alertname: QuotientNoLeader
    eval_time: 3m
    exp_alerts:
    - exp_labels: {severity: critical, component: scheduler}
      exp_annotations:
        <<: *NoLeader
        description: No replica of Quotient's scheduler has led for 3 minutes, or Prometheus cannot scrape the one that does.

- name: a failover is no lack of a leader
  interval: 1m
  input_series:
  - {series: 'quotient_leader{instance="a", component="controller"}', values: 1x2 stale}
  - {series: 'quotient_leader{instance="b", component="controller"}', values: 0x3 1x4}
  - {series: 'quotient_leader{instance="c", component="scheduler"}', values: 1x8}
  alert_rule_test:
  - {alertname: QuotientNoLeader, eval_time: 4m, exp_alerts: []}
  - {alertname: QuotientNoLeader, eval_time: 6m, exp_alerts: []}

- name: one replica's certificate has less than a week left, until it is renewed
  interval: 1m
  input_series:
  - {series: 'quotient_certificate_expiry_timestamp_seconds{instance="a"}', values: 605400x29 7776000x9}
  - {series: 'quotient_certificate_expiry_timestamp_seconds{instance="b"}', values: 7776000x39}
  alert_rule_test:
  - {alertname: QuotientCertificateExpiring, eval_time: 25m, exp_alerts: []}
  - alertname: QuotientCertificateExpiring
    eval_time: 26m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: The webhooks' certificate has less than a week left.
        runbook: docs/tasks/alerts.md#quotientcertificateexpiring
        description: A replica serves a certificate that is valid until 1970-01-08 00:10:00 +0000 UTC.
  - {alertname: QuotientCertificateExpiring, eval_time: 30m, exp_alerts: []}

- name: one replica's certificate has less than a day left, until it is renewed
  interval: 1m
  input_series:
  - {series: 'quotient_certificate_expiry_timestamp_seconds{instance="a"}', values: 87000x19 7776000x9}
  - {series: 'quotient_certificate_expiry_timestamp_seconds{instance="b"}', values: 7776000x29}
  alert_rule_test:
  - {alertname: QuotientCertificateLastDay, eval_time: 15m, exp_alerts: []}
  - alertname: QuotientCertificateLastDay
    eval_time: 16m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        <<: &CertificateLastDay
          summary: The webhooks' certificate has less than a day left, or has expired.
          runbook: docs/tasks/alerts.md#quotientcertificatelastday
        description: A replica serves a certificate that is valid until 1970-01-02 00:10:00 +0000 UTC. After that it admits no GPU pod.
  - {alertname: QuotientCertificateLastDay, eval_time: 20m, exp_alerts: []}

- name: a certificate that has expired keeps the alert on
  interval: 1m
  input_series:
  - {series: 'quotient_certificate_expiry_timestamp_seconds{instance="a"}', values: 60x20}
  alert_rule_test:
  - alertname: QuotientCertificateLastDay
    eval_time: 20m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        <<: *CertificateLastDay
        description: A replica serves a certificate that is valid until 1970-01-01 00:01:00 +0000 UTC. After that it admits no GPU pod.

- name: usage records fail for long, and then work again
  interval: 1m
  input_series:
  - {series: 'quotient_usage_records_failing{instance="a"}', values: 1x16 0x5}
  alert_rule_test:
  - {alertname: QuotientUsageNotRecorded, eval_time: 14m, exp_alerts: []}
  - alertname: QuotientUsageNotRecorded
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: GPU-hours are not being recorded.
        description: For 15 minutes the controller has failed to read or write its GPUUsage records.
        runbook: docs/tasks/alerts.md#quotientusagenotrecorded
  - {alertname: QuotientUsageNotRecorded, eval_time: 18m, exp_alerts: []}
