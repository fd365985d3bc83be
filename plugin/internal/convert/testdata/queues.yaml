apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: large
spec:
  nodeLabels:
    nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: small
spec:
  nodeLabels:
    cloud.google.com/gke-accelerator: nvidia-tesla-t4
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata:
  name: everyone
spec:
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: large
      resources:
      - name: nvidia.com/gpu
        nominalQuota: 10
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: research
spec:
  cohortName: everyone
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: large
      resources:
      - name: nvidia.com/gpu
        nominalQuota: 2
        borrowingLimit: 6
    - name: small
      resources:
      - name: nvidia.com/gpu
        nominalQuota: "16"
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: default
  namespace: team-a
spec:
  clusterQueue: research
---
apiVersion: scheduling.run.ai/v2
kind: Queue
metadata:
  name: serving
spec:
  resources:
    gpu:
      quota: 1.5
      limit: -1
      overQuotaWeight: 1
---
apiVersion: scheduling.run.ai/v2alpha2
kind: PodGroup
metadata:
  name: pg-serve
  namespace: team-b
spec:
  queue: serving
