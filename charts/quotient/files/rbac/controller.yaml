---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quotient-controller
rules:
- apiGroups:
  - ""
  resourceNames:
  - cluster-autoscaler-status
  resources:
  - configmaps
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - namespaces
  - nodes
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - persistentvolumeclaims
  - persistentvolumes
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - get
  - list
  - patch
  - watch
- apiGroups:
  - ""
  resources:
  - pods/eviction
  verbs:
  - create
- apiGroups:
  - apps
  resources:
  - deployments
  - replicasets
  - statefulsets
  verbs:
  - get
- apiGroups:
  - authentication.k8s.io
  resources:
  - tokenreviews
  verbs:
  - create
- apiGroups:
  - authorization.k8s.io
  resources:
  - subjectaccessreviews
  verbs:
  - create
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - kubeflow.org
  resources:
  - pytorchjobs
  verbs:
  - get
- apiGroups:
  - leaderworkerset.x-k8s.io
  resources:
  - leaderworkersets
  verbs:
  - get
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - list
  - watch
- apiGroups:
  - quotient.dev
  resources:
  - gpuledgers
  verbs:
  - create
  - delete
  - get
  - list
  - update
  - watch
- apiGroups:
  - quotient.dev
  resources:
  - gpunodes
  verbs:
  - list
  - watch
- apiGroups:
  - quotient.dev
  resources:
  - gpuresourcequotas
  verbs:
  - create
  - list
  - watch
- apiGroups:
  - quotient.dev
  resourceNames:
  - team.quotient.dev
  resources:
  - gpuresourcequotas
  verbs:
  - delete
- apiGroups:
  - quotient.dev
  resources:
  - gpuresourcequotas/status
  verbs:
  - patch
  - update
- apiGroups:
  - quotient.dev
  resources:
  - gputeams
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - quotient.dev
  resources:
  - gputeams/status
  verbs:
  - update
- apiGroups:
  - quotient.dev
  resources:
  - gpuusages
  verbs:
  - create
  - delete
  - get
  - list
  - update
- apiGroups:
  - resource.k8s.io
  resources:
  - deviceclasses
  - resourceclaims
  - resourceslices
  verbs:
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaimtemplates
  verbs:
  - list
- apiGroups:
  - scheduling.k8s.io
  - scheduling.run.ai
  - scheduling.sigs.k8s.io
  - scheduling.volcano.sh
  - scheduling.x-k8s.io
  resources:
  - podgroups
  verbs:
  - get
- apiGroups:
  - storage.k8s.io
  resources:
  - storageclasses
  verbs:
  - get
