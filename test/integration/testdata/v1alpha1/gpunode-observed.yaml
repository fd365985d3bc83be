apiVersion: quotient.dev/v1alpha1
kind: GPUNode
metadata: {name: frozen-observed}
status:
  observed: true
  gpus:
  - uuid: GPU-8f6c1d2e-5b0a-4c3d-9e7f-0a1b2c3d4e5f
    model: NVIDIA L4
    tflops: "121"
    vram: 22Gi
    healthy: true
    measured: {tflops: "12", vram: 5Gi}
  pods:
  - {uid: 0b0e7c52-6f4f-4b57-9a53-3d1c1f1d7a01, namespace: team-a, name: notebook, measured: {tflops: "0", vram: 4Gi}, idleSince: "2026-11-03T09:30:00Z"}
  - {uid: 0b0e7c52-6f4f-4b57-9a53-3d1c1f1d7a02, namespace: team-b, name: encoder, measured: {tflops: "12", vram: 1Gi}}
  uncharged:
  - {uid: 0b0e7c52-6f4f-4b57-9a53-3d1c1f1d7a02, namespace: team-b, name: encoder, container: main, gpus: [GPU-8f6c1d2e-5b0a-4c3d-9e7f-0a1b2c3d4e5f]}
