apiVersion: quotient.dev/v1alpha1
kind: GPUResourceQuota
metadata: {name: frozen}
spec:
  enforcement: Warn
  total:
    requests: {tflops: "500", vram: 160Gi}
    limits: {tflops: 1k, vram: 320Gi}
    maxWorkers: 20
    alertThresholdPercent: 80
  single:
    maxRequests: {tflops: "100", vram: 40Gi}
    maxLimits: {tflops: "200", vram: 80Gi}
    defaultRequests: {tflops: 62500m, vram: 4Gi}
    defaultLimits: {tflops: "100", vram: 8Gi}
    maxGPUCount: 2
status:
  used: {requests: {tflops: "40", vram: 8Gi}, limits: {tflops: "80", vram: 16Gi}, workers: 1}
  reserved: {requests: {tflops: 500m, vram: 6G}, limits: {tflops: "1", vram: "8501434778"}, workers: 2}
  measured: {tflops: "12", vram: 3000Mi}
  availablePercent: {requests.tflops: "92.00", requests.vram: "95.00", limits.tflops: "92.00", limits.vram: "95.00", workers: "95.00"}
  summary: {requestsTFlops: 40/500, requestsVRAM: 8Gi/160Gi, limitsTFlops: 80/1000, limitsVRAM: 16Gi/320Gi, workers: 1/20}
  conditions:
  - {type: Ready, status: "True", reason: InForce, message: In force., observedGeneration: 1, lastTransitionTime: "2026-12-25T12:00:00Z"}
  - {type: AlertThresholdReached, status: "False", reason: BelowAlertThreshold, message: Below., observedGeneration: 1, lastTransitionTime: "2026-12-25T12:00:00Z"}
