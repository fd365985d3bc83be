{{- /* These mean nothing on other clusters. They are always there, so that what is rendered without a cluster works on OpenShift too. */ -}}
# For OpenShift, which checks every update of a pod against the security context constraints (SCCs) that the updater or the
# pod's account may use. Without this, Quotient could not lift the gate of a pod that was admitted by its creator's rights.
# Neither account may create pods, and their own pods each require one SCC.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quotient-scc
rules:
- {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: quotient-scc
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: quotient-scc}
subjects:
- {kind: ServiceAccount, name: quotient-controller, namespace: {{ quote .Release.Namespace }}}
- {kind: ServiceAccount, name: quotient-scheduler, namespace: {{ quote .Release.Namespace }}}
---
# For OpenShift: the pods on managed nodes are root, and have the host's processes and folders.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "quotient.metadata" (list . "quotient-privileged-scc" "agent") | nindent 2 }}
rules:
- {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "quotient.metadata" (list . "quotient-privileged-scc" "agent") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: quotient-privileged-scc}
subjects:
- {kind: ServiceAccount, name: quotient-agent, namespace: {{ quote .Release.Namespace }}}
- {kind: ServiceAccount, name: quotient-mps, namespace: {{ quote .Release.Namespace }}}
{{- if .Values.observer.enabled }}
- {kind: ServiceAccount, name: quotient-observer, namespace: {{ quote .Release.Namespace }}}
{{- end }}
