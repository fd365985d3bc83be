{{/* The labels that select a component's pods. */}}
{{- define "quotient.selector" -}}
app.kubernetes.io/name: quotient
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* The name, namespace and labels of a component's object. Takes (list $ NAME COMPONENT). */}}
{{- define "quotient.metadata" -}}
name: {{ index . 1 }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "quotient.selector" (last .) | nindent 2 }}
{{- end }}

{{/* A pod template's metadata. Takes (list $ COMPONENT ANNOTATIONS). */}}
{{- define "quotient.podMetadata" -}}
{{- $own := get (first .).Values (index . 1) -}}
labels: {{- merge (include "quotient.selector" (index . 1) | fromYaml) ($own.podLabels | default dict) | toYaml | nindent 2 }}
{{- with merge (last .) ($own.podAnnotations | default dict) }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Where a component's pods may run. Takes (list $ VALUES NODE-LABELS). */}}
{{- define "quotient.placement" -}}
{{- $own := index . 1 -}}
nodeSelector: {{- merge (last .) (dict "kubernetes.io/os" "linux") ($own.nodeSelector | default dict) | toYaml | nindent 2 }}
{{- with $own.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $own.affinity }}
affinity: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
{{- range . }}
- name: {{ kindIs "string" . | ternary (dict "name" .) . | pluck "name" | first | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* Keeps a component's replicas apart where the cluster allows it. */}}
{{- define "quotient.spread" -}}
topologySpreadConstraints:
{{- range $key := list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
- topologyKey: {{ $key }}
  maxSkew: 1
  whenUnsatisfiable: ScheduleAnyway
  matchLabelKeys: [pod-template-hash]
  labelSelector:
    matchLabels: {{- include "quotient.selector" $ | nindent 6 }}
{{- end }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "quotient.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "quotient.metadata" (list (first .) (print "quotient-" (last .)) (last .)) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "quotient.selector" (last .) | nindent 6 }}
{{- end }}

{{/* A container's security context that meets the Pod Security Standard "restricted". It names no user, so the container
runs as its image's, or as the one that OpenShift assigns. */}}
{{- define "quotient.restricted" -}}
securityContext:
  runAsNonRoot: true
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* A container's arguments. Takes (list $ FIRST FLAGS EXTRA); the value of a flag may be a list. */}}
{{- define "quotient.args" -}}
{{- $ := first . -}}
{{- $args := index . 1 -}}
{{- range $name, $value := merge (index . 2) (dict "namespace" $.Release.Namespace "v" (int64 $.Values.logVerbosity)) -}}
{{- $args = printf "--%s=%v" $name (kindIs "slice" $value | ternary (join "," $value) $value) | append $args -}}
{{- end -}}
args: {{- concat $args (last . | default list) | toYaml | nindent 0 }}
{{- end }}

{{/* The objects in a folder under files/, moved to the release's namespace, as a JSON list. Takes (list $ FOLDER). */}}
{{- define "quotient.objects" -}}
{{- $ := first . -}}
{{- $objects := list -}}
{{- range $_, $file := $.Files.Glob (printf "files/%s/*.yaml" (last .)) -}}
{{- range regexSplit "(?m)^---\\s*$" (toString $file) -1 -}}
{{- $object := fromYaml . -}}
{{- if and $object (ne $object.kind "Namespace") -}}
{{- $objects = append $objects $object -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- toJson $objects | replace "quotient-system" $.Release.Namespace -}}
{{- end }}

{{/* The Secret with the webhooks' certificate. Each source has its own, so that none finds another's. */}}
{{- define "quotient.certificateSecret" -}}
{{- get (dict "built-in" "quotient-self-signed" "cert-manager" "quotient-webhook-tls" "secret" .Values.certificates.secretName) .Values.certificates.source -}}
{{- end }}

{{/* The CA of the admin's own Secret, in base64. */}}
{{- define "quotient.caBundle" -}}
{{- $given := .Values.certificates.caBundle -}}
{{- if contains "-----BEGIN" $given -}}
{{- b64enc $given -}}
{{- else if $given -}}
{{- regexReplaceAll "\\s" $given "" -}}
{{- else if .Values.certificates.secretName -}}
{{- lookup "v1" "Secret" .Release.Namespace .Values.certificates.secretName | dig "data" "ca.crt" "" -}}
{{- end -}}
{{- end }}
