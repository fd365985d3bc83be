# A pod that takes the quota over its alert threshold.
apiVersion: v1
kind: Pod
metadata:
  name: large
  namespace: team-a
  annotations:
    quotient.dev/tflops-request: "100"
    quotient.dev/vram-request: 64Gi
spec:
  containers:
  - name: main
    image: nvidia/cuda:12.8.0-base-ubuntu24.04
    command: [sleep, "3600"]
