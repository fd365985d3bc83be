# A Job that asks for four times its team's guarantee. A Job's pods can borrow, because it replaces those that are evicted.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  namespace: speech
spec:
  parallelism: 16
  completions: 16
  template:
    metadata:
      annotations:
        quotient.dev/gpu-model: H100
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: nvidia/cuda:12.8.0-base-ubuntu24.04
        command: [sleep, "3600"]
        resources:
          limits: {nvidia.com/gpu: 1}
