# 40 TFlops and 8Gi of one card.
apiVersion: v1
kind: Pod
metadata:
  name: quotient-pod
  namespace: team-a
  annotations:
    quotient.dev/tflops-request: "40"
    quotient.dev/vram-request: 8Gi
spec:
  containers:
  - name: main
    image: nvidia/cuda:12.8.0-base-ubuntu24.04
    command: [sleep, "3600"]
---
# A tenth of an H100, which may use up to half of its compute.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: quotient-deployment
  namespace: team-a
spec:
  selector:
    matchLabels: {app: quotient-deployment}
  template:
    metadata:
      labels:
        app: quotient-deployment
      annotations:
        quotient.dev/vram-request: 10%
        quotient.dev/tflops-limit: 50%
        quotient.dev/tflops-request: 10%
        quotient.dev/gpu-model: H100
    spec:
      containers:
      - name: main
        image: nvidia/cuda:12.8.0-base-ubuntu24.04
        command: [sleep, "3600"]
---
# The same kind of request as resources, for tools that only know those.
apiVersion: batch/v1
kind: Job
metadata:
  name: quotient-job
  namespace: team-a
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: nvidia/cuda:12.8.0-base-ubuntu24.04
        command: [sleep, "3600"]
        resources:
          limits:
            quotient.dev/tflops: "10"
            quotient.dev/vram: 4Gi
