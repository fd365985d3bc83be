# Two teams that share the sandbox's sixteen H100s. Each always gets its guarantee, and borrows what the other leaves idle.
apiVersion: quotient.dev/v1alpha1
kind: GPUTeam
metadata:
  name: vision
spec:
  namespaceSelector:
    matchLabels: {team: vision}
  guaranteed:
    gpus: {H100: 12}
---
apiVersion: quotient.dev/v1alpha1
kind: GPUTeam
metadata:
  name: speech
spec:
  namespaceSelector:
    matchLabels: {team: speech}
  guaranteed:
    gpus: {H100: 4}
  max:
    gpus: {H100: 16}
---
apiVersion: v1
kind: Namespace
metadata:
  name: vision
  labels: {team: vision}
---
apiVersion: v1
kind: Namespace
metadata:
  name: speech
  labels: {team: speech}
