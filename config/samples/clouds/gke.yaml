# One GPU, asked for as GKE's docs do. It costs a T4. GKE adds the toleration for its GPU nodes itself.
apiVersion: v1
kind: Pod
metadata:
  name: gke
  namespace: team-a
spec:
  nodeSelector:
    cloud.google.com/gke-accelerator: nvidia-tesla-t4
  containers:
  - name: main
    image: nvidia/cuda:12.8.0-base-ubuntu24.04
    command: [sleep, "3600"]
    resources:
      limits:
        nvidia.com/gpu: 1
