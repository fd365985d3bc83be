apiVersion: quotient.dev/v1alpha1
kind: GPUTeam
metadata: {name: frozen}
spec:
  parent: frozen-parent
  namespaceSelector:
    matchLabels: {team: frozen}
    matchExpressions: [{key: stage, operator: In, values: [dev, prod]}]
  guaranteed: {tflops: "7912", vram: 640Gi, gpus: {H100: "8", T4: 500m}}
  max: {tflops: 16k, vram: 2Ti, gpus: {H100: "16"}}
  weight: 3
  preemption: LowerPriority
  alertThresholdPercent: 90
status:
  used:
    requests: {tflops: "9890", vram: 800Gi}
    limits: {tflops: "9890", vram: 800Gi}
    workers: 5
    gpus: {NVIDIA H100 80GB HBM3: "10"}
  borrowed:
    requests: {tflops: "3956", vram: 320Gi}
    limits: {tflops: "3956", vram: 320Gi}
    workers: 2
    gpus: {NVIDIA H100 80GB HBM3: "4"}
  queued:
    requests: {tflops: "989", vram: 80Gi}
    limits: {tflops: "989", vram: 80Gi}
    workers: 1
    gpus: {NVIDIA H100 80GB HBM3: "1"}
    head: frozen-dev/notebook
    reason: Preempting
    message: The guarantee of team frozen has room for it. Borrowers are being evicted for it.
  queuedInGuarantee: 1
  namespaces: 2
  amounts:
  - {resource: gpus.H100, guaranteed: "8", max: "16", used: "10", borrowed: "4", lent: 1500m, queued: "1"}
  - {resource: requests.vram, guaranteed: 640Gi, max: 2Ti, used: 800Gi, borrowed: 320Gi, lent: "0", queued: 80Gi}
  summary: {used: "H100=10,vram=800Gi", guaranteed: "H100=8,vram=640Gi", borrowed: "H100=4,vram=320Gi", lent: H100=1.5, max: "H100=16,vram=2048Gi"}
  conditions:
  - {type: Ready, status: "True", reason: InForce, message: Usage is counted and the team is in force., observedGeneration: 1, lastTransitionTime: "2027-01-01T00:00:00Z"}
  - {type: GuaranteeBacked, status: "True", reason: EnoughGPUs, message: The cluster's healthy GPUs cover the guarantee., observedGeneration: 1, lastTransitionTime: "2027-01-01T00:00:00Z"}
