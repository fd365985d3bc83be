apiVersion: quotient.dev/v1alpha1
kind: GPUUsage
metadata:
  name: frozen.2026-11
  labels: {quotient.dev/namespace: frozen, quotient.dev/month: "2026-11"}
spec:
  namespace: frozen
  month: "2026-11"
  countedUntil: "2026-11-30T12:00:00.25Z"
  gpuHours: "3.00"
  series:
  - {model: Tesla T4, days: "1 3600000 234000000 55296000"}
  - teams: [vision, research]
    model: NVIDIA H100 80GB HBM3
    user: ada@example.com
    days: "2 3600000 3560400000 294912000;30 3600000 3560400000 294912000 3600000 1800000 900000 890100000 147456000"
  versions: {0b5c5d0e-6f0a-4d53-9b52-6f1f3c2a7e11: 2-1a2b3c4d, 7d1e0a52-3f6b-4a8e-8a55-0c9e2b7f4d20: "48213"}
