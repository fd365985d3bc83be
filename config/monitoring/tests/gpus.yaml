rule_files: [../alerts.yaml]
evaluation_interval: 1m
tests:
- name: a pod is idle after an hour, across its agent's restart, until it works
  interval: 1m
  input_series:
  - {series: 'quotient_container_requested_tflops{instance="a", namespace="ml", pod="p", container="main", gpu="g0"}', values: 40x30 stale}
  - {series: 'quotient_container_measured_tflops{instance="a", namespace="ml", pod="p", container="main", gpu="g0"}', values: 2x30 stale}
  - {series: 'quotient_container_requested_tflops{instance="b", namespace="ml", pod="p", container="main", gpu="g0"}', values: _x32 40x50}
  - {series: 'quotient_container_measured_tflops{instance="b", namespace="ml", pod="p", container="main", gpu="g0"}', values: _x32 2x30 40x19}
  alert_rule_test:
  - {alertname: QuotientGPUsIdle, eval_time: 59m, exp_alerts: []}
  - alertname: QuotientGPUsIdle
    eval_time: 60m
    exp_alerts:
    - exp_labels: {severity: info, namespace: ml, pod: p}
      exp_annotations:
        <<: &GPUsIdle
          summary: A pod holds GPUs that it does not use.
          runbook: docs/tasks/alerts.md#quotientgpusidle
        description: Pod ml/p has used at most 5% of its 40 TFlops for an hour.
  - {alertname: QuotientGPUsIdle, eval_time: 64m, exp_alerts: []}

- name: a pod that holds only VRAM is idle if it computes nothing
  interval: 1m
  input_series:
  - {series: 'quotient_container_requested_tflops{instance="a", namespace="ml", pod="asleep", container="main", gpu="g0"}', values: 0x60}
  - {series: 'quotient_container_measured_tflops{instance="a", namespace="ml", pod="asleep", container="main", gpu="g0"}', values: 0x60}
  - {series: 'quotient_container_requested_tflops{instance="a", namespace="ml", pod="working", container="main", gpu="g0"}', values: 0x60}
  - {series: 'quotient_container_measured_tflops{instance="a", namespace="ml", pod="working", container="main", gpu="g0"}', values: 1x60}
  alert_rule_test:
  - alertname: QuotientGPUsIdle
    eval_time: 60m
    exp_alerts:
    - exp_labels: {severity: info, namespace: ml, pod: asleep}
      exp_annotations:
        <<: *GPUsIdle
        description: Pod ml/asleep has held VRAM and computed nothing for an hour.

- name: unknown use is not idle, be it on every card, on one, or for most of the hour
  interval: 1m
  input_series:
  - {series: 'quotient_container_requested_tflops{instance="a", namespace="ml", pod="all", container="main", gpu="g0"}', values: 40x70}
  - {series: 'quotient_container_requested_tflops{instance="a", namespace="ml", pod="one", container="main", gpu="g0"}', values: 40x70}
  - {series: 'quotient_container_measured_tflops{instance="a", namespace="ml", pod="one", container="main", gpu="g0"}', values: 0x70}
  - {series: 'quotient_container_requested_tflops{instance="a", namespace="ml", pod="one", container="main", gpu="g1"}', values: 40x70}
  - {series: 'quotient_container_requested_tflops{instance="a", namespace="ml", pod="most", container="main", gpu="g0"}', values: 40x70}
  - {series: 'quotient_container_measured_tflops{instance="a", namespace="ml", pod="most", container="main", gpu="g0"}', values: 0x4 stale _x54 0x10}
  alert_rule_test:
  - {alertname: QuotientGPUsIdle, eval_time: 70m, exp_alerts: []}

- name: a share under MPS whose card rests every other minute is not idle
  interval: 1m
  input_series:
  - {series: 'quotient_container_requested_tflops{instance="a", namespace="ml", pod="share", container="main", gpu="g0"}', values: 40x70}
  - series: 'quotient_container_measured_tflops{instance="a", namespace="ml", pod="share", container="main", gpu="g0"}'
    values: >-
      0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale
      0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale
      0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale
  alert_rule_test:
  - {alertname: QuotientGPUsIdle, eval_time: 70m, exp_alerts: []}

- name: a pod is not idle if it works in bursts, or if another container uses the claim
  interval: 1m
  input_series:
  - {series: 'quotient_container_requested_tflops{instance="a", namespace="ml", pod="bursts", container="main", gpu="g0"}', values: 40x70}
  - {series: 'quotient_container_measured_tflops{instance="a", namespace="ml", pod="bursts", container="main", gpu="g0"}', values: 0x34 40 0x34}
  - {series: 'quotient_container_requested_tflops{instance="a", namespace="ml", pod="shared", container="main", gpu="g0"}', values: 40x70}
  - {series: 'quotient_container_measured_tflops{instance="a", namespace="ml", pod="shared", container="main", gpu="g0"}', values: 0x70}
  - {series: 'quotient_container_measured_tflops{instance="a", namespace="ml", pod="shared", container="sidecar", gpu="g0"}', values: 30x70}
  alert_rule_test:
  - {alertname: QuotientGPUsIdle, eval_time: 70m, exp_alerts: []}

- name: a failed card is unhealthy after 5 minutes, across its agent's restart, until it recovers
  interval: 1m
  input_series:
  - {series: 'quotient_gpu_healthy{instance="a", node="n1", gpu="g0", reason="Xid"}', values: 0x2 stale}
  - {series: 'quotient_gpu_healthy{instance="b", node="n1", gpu="g0", reason="Xid"}', values: _x4 0x3 stale}
  - {series: 'quotient_gpu_healthy{instance="b", node="n1", gpu="g0"}', values: _x8 1x9}
  alert_rule_test:
  - {alertname: QuotientGPUUnhealthy, eval_time: 4m, exp_alerts: []}
  - alertname: QuotientGPUUnhealthy
    eval_time: 5m
    exp_alerts:
    - exp_labels: {severity: warning, node: n1, gpu: g0, reason: Xid}
      exp_annotations:
        summary: A GPU takes no pods.
        runbook: docs/tasks/alerts.md#quotientgpuunhealthy
        description: g0 on node n1 takes no pods, for the reason Xid.
  - {alertname: QuotientGPUUnhealthy, eval_time: 10m, exp_alerts: []}

- name: MIG mode and another owner are no fault
  interval: 1m
  input_series:
  - {series: 'quotient_gpu_healthy{instance="a", node="n1", gpu="g0", reason="MIG"}', values: 0x9}
  - {series: 'quotient_gpu_healthy{instance="a", node="n1", gpu="g1", reason="OtherOwner"}', values: 0x9}
  - {series: 'quotient_gpu_healthy{instance="a", node="n1", gpu="g2"}', values: 1x9}
  alert_rule_test:
  - {alertname: QuotientGPUUnhealthy, eval_time: 9m, exp_alerts: []}

- name: an agent is silent after 5 minutes, across a failover, until it is heard
  interval: 1m
  input_series:
  - {series: 'quotient_agent_silent{instance="a", node="n1"}', values: 1x2 stale}
  - {series: 'quotient_agent_silent{instance="b", node="n1"}', values: _x4 1x3 0x3}
  - {series: 'quotient_agent_silent{instance="a", node="n2"}', values: 0x11}
  alert_rule_test:
  - {alertname: QuotientAgentSilent, eval_time: 4m, exp_alerts: []}
  - alertname: QuotientAgentSilent
    eval_time: 5m
    exp_alerts:
    - exp_labels: {severity: warning, node: n1}
      exp_annotations:
        summary: A node agent has stopped renewing its Lease.
        runbook: docs/tasks/alerts.md#quotientagentsilent
        description: The agent of node n1 has been silent for 5 minutes, so the node takes no GPU pods.
  - {alertname: QuotientAgentSilent, eval_time: 8m, exp_alerts: []}

- name: an agent is not ready after 10 minutes, across its restart, until it is
  interval: 1m
  input_series:
  - {series: 'quotient_agent_ready{instance="a", node="n1"}', values: 0x4 stale}
  - {series: 'quotient_agent_ready{instance="b", node="n1"}', values: _x6 0x5 1x3}
  - {series: 'quotient_agent_ready{instance="a", node="n2"}', values: 1x15}
  alert_rule_test:
  - {alertname: QuotientAgentNotReady, eval_time: 9m, exp_alerts: []}
  - alertname: QuotientAgentNotReady
    eval_time: 10m
    exp_alerts:
    - exp_labels: {severity: warning, node: n1}
      exp_annotations:
        summary: A node agent runs but cannot hand out GPUs.
        runbook: docs/tasks/alerts.md#quotientagentnotready
        description: The agent of node n1 has not been ready for 10 minutes, so the node takes no GPU pods.
  - {alertname: QuotientAgentNotReady, eval_time: 12m, exp_alerts: []}

- name: MPS is down after 10 minutes, and not for a recovery that takes less
  interval: 1m
  input_series:
  - {series: 'quotient_agent_mps_ready{instance="a", node="n1"}', values: 0x11 1x3}
  - {series: 'quotient_agent_mps_ready{instance="b", node="n2"}', values: 0x3 1x11}
  alert_rule_test:
  - {alertname: QuotientMPSDown, eval_time: 9m, exp_alerts: []}
  - alertname: QuotientMPSDown
    eval_time: 10m
    exp_alerts:
    - exp_labels: {severity: warning, node: n1}
      exp_annotations:
        summary: An MPS server takes no clients.
        runbook: docs/tasks/alerts.md#quotientmpsdown
        description: MPS on node n1 has not been ready for 10 minutes on at least one GPU, so no share can start on that GPU.
  - {alertname: QuotientMPSDown, eval_time: 12m, exp_alerts: []}
