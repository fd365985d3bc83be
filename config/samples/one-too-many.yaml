# A pod that has no room while the large one is there.
apiVersion: v1
kind: Pod
metadata:
  name: one-too-many
  namespace: team-a
  annotations:
    quotient.dev/tflops-request: "100"
    quotient.dev/vram-request: 20Gi
spec:
  containers:
  - name: main
    image: nvidia/cuda:12.8.0-base-ubuntu24.04
    command: [sleep, "3600"]
