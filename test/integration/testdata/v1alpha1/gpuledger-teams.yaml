apiVersion: quotient.dev/v1alpha1
kind: GPULedger
metadata:
  name: frozen-teams
  labels: {quotient.dev/team: vision}
spec:
  state: Open
  teams: [vision, research]
  used:
    requests: {tflops: "1978", vram: 160Gi}
    limits: {tflops: "1978", vram: 160Gi}
    workers: 2
    gpus: {NVIDIA H100 80GB HBM3: "2"}
  borrowed:
    requests: {tflops: "989", vram: 80Gi}
    limits: {tflops: "989", vram: 80Gi}
    workers: 1
    gpus: {NVIDIA H100 80GB HBM3: "1"}
  watermark: "48211"
  stamp: 17
  reservations:
  - uid: 5c1d0e7a-9b42-4f63-8a15-3e7d2c9b6f04
    name: sweep-x7k2p
    requests: {tflops: "989", vram: 80Gi}
    limits: {tflops: "989", vram: 80Gi}
    gpus: {NVIDIA H100 80GB HBM3: "1"}
    borrowed: true
    update: {version: "48190", attempt: 7e2a4c91-0d58-4b37-9f61-a8c3e5d7b120}
  - uid: 0b6f5d1c-3c0e-4a57-8f43-0d9d6a1e7b20
    name: resourceclaim/notebook
    requests: {tflops: "65", vram: 16Gi}
    limits: {tflops: "65", vram: 16Gi}
    gpus: {Tesla T4: "1"}
    update: {version: "", attempt: 2f8b1e6a-7d34-4c95-a0e1-b5c6d7e8f901}
