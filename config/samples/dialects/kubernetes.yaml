# A whole card. It costs what a T4 is worth, since it can land on nothing else.
apiVersion: v1
kind: Pod
metadata:
  name: kubernetes-pod
  namespace: team-a
spec:
  nodeSelector:
    nvidia.com/gpu.product: Tesla-T4
  containers:
  - name: main
    image: nvidia/cuda:12.8.0-base-ubuntu24.04
    command: [sleep, "3600"]
    resources:
      limits:
        nvidia.com/gpu: 1
---
# The same, with Quotient's key for the model.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kubernetes-deployment
  namespace: team-a
spec:
  selector:
    matchLabels: {app: kubernetes-deployment}
  template:
    metadata:
      labels:
        app: kubernetes-deployment
      annotations:
        quotient.dev/gpu-model: T4
    spec:
      containers:
      - name: main
        image: nvidia/cuda:12.8.0-base-ubuntu24.04
        command: [sleep, "3600"]
        resources:
          limits:
            nvidia.com/gpu: 1
---
# Beside an amount, nvidia.com/gpu is the number of cards: 2Gi on each of two.
apiVersion: batch/v1
kind: Job
metadata:
  name: kubernetes-job
  namespace: team-a
spec:
  template:
    metadata:
      annotations:
        quotient.dev/vram-request: 2Gi
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: nvidia/cuda:12.8.0-base-ubuntu24.04
        command: [sleep, "3600"]
        resources:
          limits:
            nvidia.com/gpu: 2
