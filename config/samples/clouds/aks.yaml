# One GPU, asked for as AKS's docs do. It selects no card, so it costs the card of the node's size: a T4 on Standard_NC4as_T4_v3.
apiVersion: batch/v1
kind: Job
metadata:
  name: aks
  namespace: team-a
spec:
  template:
    spec:
      restartPolicy: OnFailure
      tolerations:
      - {key: sku, operator: Equal, value: gpu, effect: NoSchedule}
      containers:
      - name: main
        image: nvidia/cuda:12.8.0-base-ubuntu24.04
        command: [sleep, "3600"]
        resources:
          limits:
            nvidia.com/gpu: 1
