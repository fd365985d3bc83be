# A twentieth of a card.
apiVersion: v1
kind: Pod
metadata:
  name: kai-pod
  namespace: team-a
  annotations:
    gpu-fraction: "0.05"
spec:
  schedulerName: kai-scheduler
  containers:
  - name: main
    image: nvidia/cuda:12.8.0-base-ubuntu24.04
    command: [sleep, "3600"]
---
# 2048 MiB, and the same share of the compute.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kai-deployment
  namespace: team-a
spec:
  selector:
    matchLabels: {app: kai-deployment}
  template:
    metadata:
      labels:
        app: kai-deployment
      annotations:
        gpu-memory: "2048"
    spec:
      schedulerName: kai-scheduler
      containers:
      - name: main
        image: nvidia/cuda:12.8.0-base-ubuntu24.04
        command: [sleep, "3600"]
---
# 1024 MiB on each of two cards.
apiVersion: batch/v1
kind: Job
metadata:
  name: kai-job
  namespace: team-a
spec:
  template:
    metadata:
      annotations:
        gpu-memory: "1024"
        gpu-fraction-num-devices: "2"
    spec:
      schedulerName: kai-scheduler
      restartPolicy: Never
      containers:
      - name: main
        image: nvidia/cuda:12.8.0-base-ubuntu24.04
        command: [sleep, "3600"]
