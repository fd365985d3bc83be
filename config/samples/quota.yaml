apiVersion: v1
kind: Namespace
metadata:
  name: team-a
---
apiVersion: quotient.dev/v1alpha1
kind: GPUResourceQuota
metadata:
  name: budget
  namespace: team-a
spec:
  total:
    requests: {tflops: "1500", vram: 160Gi}
    maxWorkers: 30
    alertThresholdPercent: 90
  single:
    maxGPUCount: 2
