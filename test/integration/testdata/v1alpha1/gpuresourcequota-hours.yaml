apiVersion: quotient.dev/v1alpha1
kind: GPUResourceQuota
metadata: {name: frozen-hours}
spec:
  enforcement: Enforce
  total:
    alertThresholdPercent: 95
    hours: {period: Week, gpus: {H100: "200", T4: 500m}}
status:
  hours: {period: Week, start: "2026-11-02T00:00:00Z", end: "2026-11-09T00:00:00Z", countedAt: "2026-11-04T10:00:00Z", gpus: [{key: H100, allowed: "200", used: 120500m, runsOutAt: "2026-11-05T08:00:00Z"}]}
