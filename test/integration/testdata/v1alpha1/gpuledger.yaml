apiVersion: quotient.dev/v1alpha1
kind: GPULedger
metadata: {name: frozen}
spec:
  state: Open
  quotas: [0b6d1c1e-63f5-4b0e-8f53-2f1f4f0c9a11]
  used: {requests: {tflops: "40", vram: 8Gi}, limits: {tflops: "80", vram: 16Gi}, workers: 1}
  watermark: "48211"
  reservations:
  - {uid: 7c1f0e52-9d0a-4d6b-a3c4-55e0b7d2c8f3, name: trainer-0, requests: {tflops: 500m, vram: 6G}, limits: {tflops: "1", vram: "8501434778"}}
