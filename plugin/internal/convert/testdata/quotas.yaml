apiVersion: v1
kind: ResourceQuota
metadata:
  name: compute
  namespace: team-a
spec:
  hard:
    requests.cpu: "64"
    requests.nvidia.com/gpu: "4"
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: vgpu
  namespace: team-b
spec:
  hard:
    limits.nvidia.com/gpumem: 30000
    limits.nvidia.com/gpucores: 150
---
apiVersion: tensor-fusion.ai/v1
kind: GPUResourceQuota
metadata:
  name: budget
  namespace: team-c
spec:
  total:
    requests:
      tflops: 62.5
      vram: 160Gi
    maxWorkers: 20
  single:
    maxRequests:
      tflops: "0"
      vram: 40Gi
