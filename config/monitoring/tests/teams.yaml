rule_files: [../alerts.yaml]
evaluation_interval: 1m
tests:
- name: a guarantee is not backed for a quarter of an hour, across a failover
  interval: 1m
  input_series:
  - {series: 'quotient_team_guarantee_backed{instance="a", team="vision"}', values: 0x7 stale}
  - {series: 'quotient_team_guarantee_backed{instance="b", team="vision"}', values: _x9 0x7 1x9}
  - {series: 'quotient_team_guarantee_backed{instance="a", team="rebooted"}', values: 0x9 1x19}
  alert_rule_test:
  - {alertname: QuotientTeamGuaranteeNotBacked, eval_time: 14m, exp_alerts: []}
  - alertname: QuotientTeamGuaranteeNotBacked
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, team: vision}
      exp_annotations:
        summary: The cluster has too few GPUs for its teams' guarantees.
        description: For 15 minutes the healthy GPUs have been too few for all guarantees in an amount that team vision names.
        runbook: docs/tasks/alerts.md#quotientteamguaranteenotbacked
  - {alertname: QuotientTeamGuaranteeNotBacked, eval_time: 18m, exp_alerts: []}

- name: one long wait for a guarantee raises the alert, and many short ones do not
  interval: 1m
  input_series:
  - {series: 'quotient_team_guarantee_wait_seconds{instance="a", team="vision"}', values: 0+60x12 0x5}
  - {series: 'quotient_team_guarantee_wait_seconds{instance="b", team="vision"}', values: _x11 5 stale}
  - {series: 'quotient_team_guarantee_wait_seconds{instance="a", team="busy"}', values: 45x19}
  alert_rule_test:
  - {alertname: QuotientTeamGuaranteeNotMet, eval_time: 10m, exp_alerts: []}
  - alertname: QuotientTeamGuaranteeNotMet
    eval_time: 11m
    exp_alerts:
    - exp_labels: {severity: warning, team: vision}
      exp_annotations:
        summary: A team does not get the GPUs that it is guaranteed.
        description: A pod of team vision has waited 11m 0s, although the team's guarantee has room for it.
        runbook: docs/tasks/alerts.md#quotientteamguaranteenotmet
  - {alertname: QuotientTeamGuaranteeNotMet, eval_time: 13m, exp_alerts: []}

- name: a team stays not Ready, unlike one that is being counted
  interval: 1m
  input_series:
  - {series: 'quotient_team_ready{instance="a", team="orphan"}', values: 0x11 stale}
  - {series: 'quotient_team_ready{instance="b", team="orphan"}', values: _x9 0x2 stale}
  - {series: 'quotient_team_ready{instance="a", team="new"}', values: 0 0 1x19}
  alert_rule_test:
  - {alertname: QuotientTeamNotReady, eval_time: 9m, exp_alerts: []}
  - alertname: QuotientTeamNotReady
    eval_time: 10m
    exp_alerts:
    - exp_labels: {severity: warning, team: orphan}
      exp_annotations:
        summary: A team does not work as its spec says.
        description: Team orphan has not been Ready for 10 minutes.
        runbook: docs/tasks/alerts.md#quotientteamnotready
  - {alertname: QuotientTeamNotReady, eval_time: 14m, exp_alerts: []}

- name: the threshold is the team's own, and is of its max and not its guarantee
  interval: 1m
  input_series:
  - {series: 'quotient_team{instance="a", team="vision", resource="gpus.H100", type="max"}', values: 10x9}
  - {series: 'quotient_team{instance="a", team="vision", resource="gpus.H100", type="threshold"}', values: 8x9}
  - {series: 'quotient_team{instance="a", team="vision", resource="gpus.H100", type="guaranteed"}', values: 4x9}
  - {series: 'quotient_team{instance="a", team="vision", resource="gpus.H100", type="used"}', values: 7 7 7 8 8 8 7 7}
  - {series: 'quotient_team{instance="a", team="vision", resource="gpus.other", type="max"}', values: 0x9}
  - {series: 'quotient_team{instance="a", team="vision", resource="gpus.other", type="threshold"}', values: 0x9}
  - {series: 'quotient_team{instance="a", team="vision", resource="gpus.other", type="used"}', values: 0x6 1x2}
  - {series: 'quotient_team{instance="a", team="uncapped", resource="gpus.any", type="used"}', values: 500x9}
  alert_rule_test:
  - {alertname: QuotientTeamAtThreshold, eval_time: 3m, exp_alerts: []}
  - alertname: QuotientTeamAtThreshold
    eval_time: 4m
    exp_alerts:
    - exp_labels: {severity: warning, team: vision, resource: gpus.H100}
      exp_annotations:
        <<: &TeamAtThreshold
          summary: A team is near its max.
          runbook: docs/tasks/alerts.md#quotientteamatthreshold
        description: Team vision is at 80% of its max on gpus.H100.
  - {alertname: QuotientTeamAtThreshold, eval_time: 6m, exp_alerts: []}
  - alertname: QuotientTeamAtThreshold
    eval_time: 8m
    exp_alerts:
    - exp_labels: {severity: warning, team: vision, resource: gpus.other}
      exp_annotations:
        <<: *TeamAtThreshold
        description: Team vision is over its max of 0 on gpus.other.

- name: the quota of a team has no cap, so a namespace gets only the alerts of its own quota
  interval: 1m
  input_series:
  - {series: 'quotient_quota{instance="a", namespace="ml", quota="team.quotient.dev", resource="workers", type="used"}', values: 1+1x420}
  - {series: 'quotient_quota{instance="a", namespace="ml", quota="q", resource="workers", type="used"}', values: 1+1x420}
  - {series: 'quotient_quota{instance="a", namespace="ml", quota="q", resource="workers", type="cap"}', values: 500x420}
  - {series: 'quotient_quota{instance="a", namespace="ml", quota="q", resource="workers", type="threshold"}', values: 400x420}
  promql_expr_test:
  - expr: count by (quota) (ALERTS{alertname=~"QuotientQuota.+"})
    eval_time: 7h
    exp_samples: [{labels: '{quota="q"}', value: 2}]
