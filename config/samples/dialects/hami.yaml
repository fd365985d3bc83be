# 3000 MiB of one card, with no compute reserved.
apiVersion: v1
kind: Pod
metadata:
  name: hami-pod
  namespace: team-a
spec:
  containers:
  - name: main
    image: nvidia/cuda:12.8.0-base-ubuntu24.04
    command: [sleep, "3600"]
    resources:
      limits:
        nvidia.com/gpu: 1
        nvidia.com/gpumem: 3000
---
# 4096 MiB and a tenth of the compute.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hami-deployment
  namespace: team-a
spec:
  selector:
    matchLabels: {app: hami-deployment}
  template:
    metadata:
      labels:
        app: hami-deployment
    spec:
      containers:
      - name: main
        image: nvidia/cuda:12.8.0-base-ubuntu24.04
        command: [sleep, "3600"]
        resources:
          limits:
            nvidia.com/gpumem: 4096
            nvidia.com/gpucores: 10
---
# A quarter of a T4.
apiVersion: batch/v1
kind: Job
metadata:
  name: hami-job
  namespace: team-a
spec:
  template:
    metadata:
      annotations:
        nvidia.com/use-gputype: T4
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: nvidia/cuda:12.8.0-base-ubuntu24.04
        command: [sleep, "3600"]
        resources:
          limits:
            nvidia.com/gpumem-percentage: 25
            nvidia.com/gpucores: 25
