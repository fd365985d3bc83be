{{- if .Values.monitoring.serviceMonitors.enabled }}
# Prometheus cannot verify the metrics' certificates, so it sends a token that can read metrics and nothing else.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "quotient.metadata" (list . "quotient-metrics-reader" "monitoring") | nindent 2 }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  {{- include "quotient.metadata" (list . "quotient-metrics-reader" "monitoring") | nindent 2 }}
  annotations: {kubernetes.io/service-account.name: quotient-metrics-reader}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: quotient-metrics-reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: quotient-metrics-reader}
subjects:
- {kind: ServiceAccount, name: quotient-metrics-reader, namespace: {{ quote .Release.Namespace }}}
{{- range $component := list "controller" "scheduler" "agent" (.Values.observer.enabled | ternary "observer" "") | compact }}
---
apiVersion: v1
kind: Service
metadata: {{- include "quotient.metadata" (list $ (print "quotient-" $component) $component) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "quotient.selector" $component | nindent 4 }}
  ports:
  - {name: metrics, port: 8443, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: quotient-{{ $component }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- merge (include "quotient.selector" $component | fromYaml) ($.Values.monitoring.serviceMonitors.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "quotient.selector" $component | nindent 6 }}
  endpoints:
  - port: metrics
    scheme: https
    interval: {{ $.Values.monitoring.serviceMonitors.interval }}
    # The labels namespace, pod and node are about the teams' objects, not Quotient's own.
    honorLabels: true
    tlsConfig: {insecureSkipVerify: true}
    authorization:
      credentials: {name: quotient-metrics-reader, key: token}
{{- end }}
{{- end }}
