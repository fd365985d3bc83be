rule_files: [../alerts.yaml]
evaluation_interval: 1m
tests:
- name: a budget in hours is exhausted only once it is spent, and until its period ends
  interval: 1m
  input_series:
  - {series: 'quotient_quota{namespace="spent", quota="budget", resource="hours.H100", type="used"}', values: 1000x19 0x9}
  - {series: 'quotient_quota{namespace="spent", quota="budget", resource="hours.H100", type="cap"}', values: 1000x29}
  - {series: 'quotient_quota{namespace="spent", quota="budget", resource="hours.other", type="used"}', values: 0x29}
  - {series: 'quotient_quota{namespace="spent", quota="budget", resource="hours.other", type="cap"}', values: 0x29}
  - {series: 'quotient_quota{namespace="nearly", quota="budget", resource="hours.any", type="used"}', values: 99995x29}
  - {series: 'quotient_quota{namespace="nearly", quota="budget", resource="hours.any", type="cap"}', values: 100000x29}
  alert_rule_test:
  - alertname: QuotientQuotaExhausted
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, namespace: spent, quota: budget, resource: hours.H100}
      exp_annotations:
        summary: A GPU quota has nothing left.
        description: Quota spent/budget has had no hours.H100 left for 15 minutes.
        runbook: docs/tasks/alerts.md#quotientquotaexhausted
  - {alertname: QuotientQuotaExhausted, eval_time: 21m, exp_alerts: []}

- name: hours always grow and may start again before they run out, so they are not filling up
  interval: 1m
  input_series:
  - {series: 'quotient_quota{namespace="vision", quota="budget", resource="hours.H100", type="used"}', values: 900+0.1x420}
  - {series: 'quotient_quota{namespace="vision", quota="budget", resource="hours.H100", type="cap"}', values: 1000x420}
  alert_rule_test:
  - {alertname: QuotientQuotaFillingUp, eval_time: 7h, exp_alerts: []}

- name: the threshold of a quota and of a team applies to their hours
  interval: 1m
  input_series:
  - {series: 'quotient_quota{namespace="vision", quota="budget", resource="hours.H100", type="used"}', values: 800x4}
  - {series: 'quotient_quota{namespace="vision", quota="budget", resource="hours.H100", type="threshold"}', values: 800x4}
  - {series: 'quotient_quota{namespace="vision", quota="budget", resource="hours.H100", type="cap"}', values: 1000x4}
  - {series: 'quotient_team{team="research", resource="hours.any", type="used"}', values: 4800x4}
  - {series: 'quotient_team{team="research", resource="hours.any", type="threshold"}', values: 4750x4}
  - {series: 'quotient_team{team="research", resource="hours.any", type="max"}', values: 5000x4}
  alert_rule_test:
  - alertname: QuotientQuotaAtThreshold
    eval_time: 2m
    exp_alerts:
    - exp_labels: {severity: warning, namespace: vision, quota: budget, resource: hours.H100}
      exp_annotations:
        summary: A GPU quota is at its alert threshold.
        description: Quota vision/budget is at 80% of its cap on hours.H100.
        runbook: docs/tasks/alerts.md#quotientquotaatthreshold
  - alertname: QuotientTeamAtThreshold
    eval_time: 2m
    exp_alerts:
    - exp_labels: {severity: warning, team: research, resource: hours.any}
      exp_annotations:
        summary: A team is near its max.
        description: Team research is at 96% of its max on hours.any.
        runbook: docs/tasks/alerts.md#quotientteamatthreshold
