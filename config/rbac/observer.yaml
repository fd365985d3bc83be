# The agents of observed nodes, which can change no Node and no pod. The admission policy quotient-agents keeps each one's
# writes to its own node.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: quotient-observer
  namespace: quotient-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quotient-observer
rules:
- {apiGroups: [""], resources: [namespaces, nodes, pods], verbs: [list, watch]}
- {apiGroups: [quotient.dev], resources: [gpunodes], verbs: [create, get, list, watch]}
- {apiGroups: [quotient.dev], resources: [gpunodes/status], verbs: [update]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: quotient-observer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: quotient-observer}
subjects:
- {kind: ServiceAccount, name: quotient-observer, namespace: quotient-system}
---
# Heartbeats.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: quotient-observer
  namespace: quotient-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: quotient-agent}
subjects:
- {kind: ServiceAccount, name: quotient-observer, namespace: quotient-system}
