{{- with $policies := .Values.networkPolicies }}
{{- if .enabled }}
{{- range $component := list "controller" "scheduler" "agent" "mps" ($.Values.observer.enabled | ternary "observer" "") | compact }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "quotient.metadata" (list $ (print "quotient-" $component) $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "quotient.selector" $component | nindent 6 }}
  policyTypes: [Ingress]
  {{- if ne $component "mps" }}
  ingress:
  - ports: [{port: {{ eq $component "controller" | ternary $.Values.controller.ports.metrics 8443 }}}]
    {{- with $policies.metricsFrom }}
    from: {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- end }}
  {{- if eq $component "controller" }}
  - ports: [{port: {{ $.Values.controller.ports.webhook }}}]
    {{- with $policies.webhookFrom }}
    from: {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
