apiVersion: quotient.dev/v1alpha1
kind: GPUResourceQuota
metadata: {name: frozen-team}
spec:
  enforcement: Queue
  total: {alertThresholdPercent: 95}
status:
  queued:
    requests: {tflops: "989", vram: 80Gi}
    limits: {tflops: "989", vram: 80Gi}
    workers: 1
    waits:
    - {pod: notebook, reason: Preempting, message: Borrowers are being evicted for it., guarantor: vision}
  teams:
  - name: vision
    amounts: [{resource: gpus.H100, guaranteed: "8", max: "16", used: "10", borrowed: "4", lent: 1500m, queued: "1"}]
    queuedPods: 1
    notReady: AncestorNotReady
    notBacked: true
  - {name: research, notReady: ParentMissing}
