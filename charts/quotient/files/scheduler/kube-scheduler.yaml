# Generated from internal/manifests by `make generate`. Do not edit.
---
apiVersion: kubescheduler.config.k8s.io/v1
extenders:
- bindVerb: bind
  filterVerb: filter
  httpTimeout: 15s
  nodeCacheCapable: true
  preemptVerb: preempt
  prioritizeVerb: prioritize
  urlPrefix: http://127.0.0.1:9444
  weight: 1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: false
percentageOfNodesToScore: 100
podMaxBackoffSeconds: 2
profiles:
- pluginConfig:
  - args:
      ignoredResources:
      - nvidia.com/gpu
      - nvidia.com/gpucores
      - nvidia.com/gpumem
      - nvidia.com/gpumem-percentage
      - nvidia.com/priority
      - quotient.dev/tflops
      - quotient.dev/vram
      - volcano.sh/gpu-memory
      - volcano.sh/gpu-number
      - volcano.sh/vgpu-cores
      - volcano.sh/vgpu-memory
      - volcano.sh/vgpu-memory-percentage
      - volcano.sh/vgpu-number
    name: NodeResourcesFit
  plugins:
    score:
      disabled:
      - name: NodeResourcesFit
      - name: NodeResourcesBalancedAllocation
  schedulerName: quotient
