# A pod inside its team's guarantee. Borrowers are evicted for it, and it is never reclaimed itself.
apiVersion: v1
kind: Pod
metadata:
  name: notebook
  namespace: vision
spec:
  containers:
  - name: main
    image: nvidia/cuda:12.8.0-base-ubuntu24.04
    command: [sleep, "3600"]
    resources:
      limits: {nvidia.com/gpu: 4}
