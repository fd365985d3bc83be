# One GPU, asked for as the docs of EKS Auto Mode do. It costs an L4.
apiVersion: v1
kind: Pod
metadata:
  name: eks
  namespace: team-a
spec:
  nodeSelector:
    eks.amazonaws.com/compute-type: auto
    eks.amazonaws.com/instance-gpu-name: l4
  tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  containers:
  - name: main
    image: nvidia/cuda:12.8.0-base-ubuntu24.04
    command: [sleep, "3600"]
    resources:
      requests:
        nvidia.com/gpu: 1
      limits:
        nvidia.com/gpu: 1
