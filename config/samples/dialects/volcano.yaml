# 3000 MiB of one card.
apiVersion: v1
kind: Pod
metadata:
  name: volcano-pod
  namespace: team-a
spec:
  schedulerName: volcano
  containers:
  - name: main
    image: nvidia/cuda:12.8.0-base-ubuntu24.04
    command: [sleep, "3600"]
    resources:
      limits:
        volcano.sh/vgpu-number: 1
        volcano.sh/vgpu-memory: 3000
---
# 4096 MiB and a tenth of the compute.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: volcano-deployment
  namespace: team-a
spec:
  selector:
    matchLabels: {app: volcano-deployment}
  template:
    metadata:
      labels:
        app: volcano-deployment
    spec:
      schedulerName: volcano
      containers:
      - name: main
        image: nvidia/cuda:12.8.0-base-ubuntu24.04
        command: [sleep, "3600"]
        resources:
          limits:
            volcano.sh/vgpu-number: 1
            volcano.sh/vgpu-memory: 4096
            volcano.sh/vgpu-cores: 10
---
# A twentieth of a card's memory.
apiVersion: batch/v1
kind: Job
metadata:
  name: volcano-job
  namespace: team-a
spec:
  template:
    spec:
      schedulerName: volcano
      restartPolicy: Never
      containers:
      - name: main
        image: nvidia/cuda:12.8.0-base-ubuntu24.04
        command: [sleep, "3600"]
        resources:
          limits:
            volcano.sh/vgpu-number: 1
            volcano.sh/vgpu-memory-percentage: 5
