{{- $own := .Values.controller -}}
{{- $secret := include "quotient.certificateSecret" . -}}
{{- $flags := dict
  "whole-gpus" $own.wholeGPUs "peer-shares" $own.peerShares "gpu-resources" $own.gpuResources "device-classes" $own.deviceClasses
  "replace-schedulers" $own.replaceSchedulers "disable-dialects" $own.disableDialects
  "vgpu-memory-factor" (int64 $own.vgpuMemoryFactor) "reference-model" $own.referenceModel "pool-models" $own.poolModels
  "take-back-after" (toString $own.takeBackAfter) "scale-up-pods" (toString $own.scaleUpPods) "usage-user-keys" $own.usageUserKeys
  "webhook-bind-address" (print ":" $own.ports.webhook) "health-probe-bind-address" (print ":" $own.ports.health)
  "metrics-bind-address" (print ":" $own.ports.metrics) "shutdown-delay" "5s" -}}
{{- if eq .Values.certificates.source "built-in" -}}
{{- $_ := set $flags "self-signed-secret" $secret -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "quotient.metadata" (list . "quotient-controller" "controller") | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "quotient.selector" "controller" | nindent 6 }}
  template:
    metadata: {{- include "quotient.podMetadata" (list . "controller" (dict "openshift.io/required-scc" ($own.hostNetwork | ternary "hostnetwork-v2" "restricted-v2"))) | nindent 6 }}
    spec:
      serviceAccountName: quotient-controller
      priorityClassName: {{ $own.priorityClassName | quote }}
      {{- if $own.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- include "quotient.placement" (list . $own dict) | nindent 6 }}
      {{- include "quotient.spread" "controller" | nindent 6 }}
      containers:
      - name: controller
        {{- include "quotient.image" (list . "quotient") | nindent 8 }}
        {{- include "quotient.args" (list . (list "controller") $flags $own.extraArgs) | nindent 8 }}
        ports:
        {{- range $name, $port := $own.ports }}
        - {name: {{ $name }}, containerPort: {{ $port }}}
        {{- end }}
        readinessProbe:
          httpGet: {port: health, path: /readyz}
          periodSeconds: 2
          timeoutSeconds: 2
        livenessProbe:
          httpGet: {port: health, path: /healthz}
          timeoutSeconds: 5
          failureThreshold: 6
        resources: {{- $own.resources | default dict | toYaml | nindent 10 }}
        {{- include "quotient.restricted" . | nindent 8 }}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: certificate, mountPath: /etc/quotient/tls, readOnly: true}
      volumes:
      - name: certificate
        secret: {secretName: {{ $secret | quote }}}
---
apiVersion: v1
kind: Service
metadata: {{- include "quotient.metadata" (list . "quotient-webhook" "controller") | nindent 2 }}
spec:
  selector: {{- include "quotient.selector" "controller" | nindent 4 }}
  ports:
  - {name: https, port: 443, targetPort: webhook}
---
{{ include "quotient.disruptionBudget" (list . "controller") }}
