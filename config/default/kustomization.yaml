# Quotient as the chart installs it by default. docs/tasks/install.md says how to set the images and flags.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../crd
- ../rbac
- ../admission
- workloads.yaml
