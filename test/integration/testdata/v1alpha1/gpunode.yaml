apiVersion: quotient.dev/v1alpha1
kind: GPUNode
metadata: {name: frozen}
spec:
  excludedGPUs: [GPU-b]
status:
  gpus:
  - {uuid: GPU-a, model: NVIDIA H100 80GB HBM3, tflops: "989", vram: 81079Mi, healthy: true, numaNode: 0, nvlinkPeers: [GPU-b], measured: {tflops: "12", vram: 3000Mi}}
  - {uuid: GPU-b, model: NVIDIA H100 80GB HBM3, tflops: "989", vram: 81079Mi, healthy: false}
  nics:
  - {name: mlx5_0, numaNode: 0}
  sockets:
  - id: 0
    numaNodes:
    - id: 0
      capacity: {cpu: "48", memory: 384Gi, hugepages-1Gi: 8Gi}
      allocatable: {cpu: "46", memory: 370Gi, hugepages-1Gi: 8Gi}
      allocations:
      - {namespace: frozen, pod: trainer-0, container: main, resources: {cpu: "4", memory: 16Gi}}
  pods:
  - {uid: 7c1f0e52-9d0a-4d6b-a3c4-55e0b7d2c8f3, namespace: frozen, name: trainer-0, measured: {tflops: "12", vram: 3000Mi}}
  conditions:
  - {type: Ready, status: "True", reason: Serving, message: Serving., lastTransitionTime: "2026-12-25T12:00:00Z"}
