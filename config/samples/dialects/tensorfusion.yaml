# Requests and limits.
apiVersion: v1
kind: Pod
metadata:
  name: tensorfusion-pod
  namespace: team-a
  labels:
    tensor-fusion.ai/enabled: "true"
  annotations:
    tensor-fusion.ai/tflops-request: "10"
    tensor-fusion.ai/tflops-limit: "20"
    tensor-fusion.ai/vram-request: 4Gi
    tensor-fusion.ai/vram-limit: 6Gi
spec:
  containers:
  - name: main
    image: nvidia/cuda:12.8.0-base-ubuntu24.04
    command: [sleep, "3600"]
---
# Limits alone are also the requests.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensorfusion-deployment
  namespace: team-a
spec:
  selector:
    matchLabels: {app: tensorfusion-deployment}
  template:
    metadata:
      labels:
        app: tensorfusion-deployment
        tensor-fusion.ai/enabled: "true"
      annotations:
        tensor-fusion.ai/tflops-limit: "20"
        tensor-fusion.ai/vram-limit: 4Gi
    spec:
      containers:
      - name: main
        image: nvidia/cuda:12.8.0-base-ubuntu24.04
        command: [sleep, "3600"]
---
# Compute as a percentage of the card.
apiVersion: batch/v1
kind: Job
metadata:
  name: tensorfusion-job
  namespace: team-a
spec:
  template:
    metadata:
      labels:
        tensor-fusion.ai/enabled: "true"
      annotations:
        tensor-fusion.ai/compute-percent-limit: "5"
        tensor-fusion.ai/vram-limit: 2Gi
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: nvidia/cuda:12.8.0-base-ubuntu24.04
        command: [sleep, "3600"]
