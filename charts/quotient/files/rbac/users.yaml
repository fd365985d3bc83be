# Whoever may view, edit or administer a namespace may read its quotas. None of them may change one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quotient-quota-viewer
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- apiGroups: [quotient.dev]
  resources: [gpuresourcequotas, gpuresourcequotas/status]
  verbs: [get, list, watch]
---
# For those who set budgets without being cluster admins. Nobody is bound to it. Its rights on teams take a ClusterRoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quotient-quota-admin
rules:
- apiGroups: [quotient.dev]
  resources: [gpuresourcequotas, gputeams]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
# For those who report usage, such as finance. Nobody is bound to it, since the records name every namespace and user. It takes a ClusterRoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quotient-usage-viewer
rules:
- apiGroups: [quotient.dev]
  resources: [gpuusages]
  verbs: [get, list, watch]
